package control

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// sweepInterval is about how long a server that has missed a removal goes on listing those that left.
const sweepInterval = 2 * time.Second

// departures is the stored record of the servers that have left, until all that stay have forgotten them. One that
// was away at the time still knows them, and tells the others once their minute of refusing to listen is over.
type departures struct {
	IDs []string `json:"ids"`
}

// editDepartures changes the record. The caller holds g.departing.
func (g *guard) editDepartures(ctx context.Context, edit func(ids []string) []string) error {
	old, version, err := coord.Read[departures](ctx, g.session, g.departedKey)
	if err != nil {
		return err
	}
	if ids := edit(slices.Clone(old.IDs)); !slices.Equal(ids, old.IDs) {
		_, err = coord.Write(ctx, g.session, g.departedKey, departures{IDs: ids}, version)
	}
	return err
}

// dismiss puts servers on record, and has the members that answer forget them.
func (r *run) dismiss(ctx context.Context, ids []string, staying []plan.Server) error {
	r.guard.departing.Lock()
	defer r.guard.departing.Unlock()
	if err := r.guard.editDepartures(ctx, func(old []string) []string {
		return slices.Compact(slices.Sorted(slices.Values(append(old, ids...))))
	}); err != nil {
		return err
	}
	_, err := r.erase(ctx, ids, staying)
	return err
}

// readmit takes servers that are to join off the record. One that was down when it was removed has kept its ID.
func (r *run) readmit(ctx context.Context, conns []*server.Conn) error {
	r.guard.departing.Lock()
	defer r.guard.departing.Unlock()
	var joining []string
	for _, conn := range conns {
		id, err := conn.Text(ctx, "CLUSTER", "MYID")
		if err != nil {
			return err
		}
		joining = append(joining, id)
	}
	return r.guard.editDepartures(ctx, func(ids []string) []string {
		return slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(joining, id) })
	})
}

// erase has the members that answer forget the IDs, and reports whether any of them knew one.
func (c *cluster) erase(ctx context.Context, ids []string, members []plan.Server) (known bool, err error) {
	for _, conn := range c.answering(members) {
		view, failure := conn.Nodes(ctx)
		for _, node := range view {
			if slices.Contains(ids, node.ID) {
				known, failure = true, errors.Join(failure, conn.Run(ctx, "CLUSTER", "FORGET", node.ID))
			}
		}
		err = errors.Join(err, failure)
	}
	return known, err
}

// sweep has the servers on record forgotten wherever they turn up, until ctx ends.
func (g *guard) sweep(ctx context.Context, target Grid, log *slog.Logger) error {
	for clock.Sleep(ctx, sweepInterval) {
		r := run{cluster: target.open(), guard: g}
		if err := r.sweepOnce(ctx); err != nil && ctx.Err() == nil {
			log.Debug("cannot check that removed servers are forgotten", "error", err)
		}
		r.close()
	}
	return ctx.Err()
}

func (r *run) sweepOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 4*answerTimeout)
	defer cancel()
	r.guard.departing.Lock()
	defer r.guard.departing.Unlock()
	record, _, err := coord.Read[departures](ctx, r.guard.session, r.guard.departedKey)
	if err != nil || len(record.IDs) == 0 {
		return err
	}
	state, err := r.observe(ctx)
	if err != nil || len(state.Groups) == 0 {
		return err
	}
	// Forgetting a server would also wipe out that it has a slot, or that one is on its way through it.
	ids := slices.DeleteFunc(slices.Clone(record.IDs), func(id string) bool {
		return slices.ContainsFunc(state.Groups, func(g plan.Group) bool { return g.Primary.ID == id && len(g.Slots) > 0 }) ||
			slices.ContainsFunc(state.Open, func(open plan.OpenSlot) bool { return open.To == id || open.Via == id })
	})
	staying := slices.DeleteFunc(state.Members(), func(s plan.Server) bool { return slices.Contains(ids, s.ID) })
	known, err := r.erase(ctx, ids, staying)
	if err != nil || known || len(r.answering(staying)) < len(staying) {
		return err
	}
	return r.guard.editDepartures(ctx, func(old []string) []string {
		return slices.DeleteFunc(old, func(id string) bool { return slices.Contains(ids, id) })
	})
}
