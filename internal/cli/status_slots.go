package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
	"github.com/sidingdb/siding/internal/mysqlurl"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/preflight"
)

// A slotReport is one follower's place in its source's log.
type slotReport struct {
	config.Follower
	database.Slot
	// Error says why the source cannot be asked.
	Error string `json:"error,omitempty"`
}

// askSlots asks all at once, so that a silent source holds up no other.
func askSlots(ctx context.Context, c *config.Config, status ops.Status) (reports []slotReport) {
	for _, f := range c.Followers(c.OwnCenters()) {
		if len(c.Views) > 0 && !streams(c, status, f) {
			reports = append(reports, slotReport{Follower: f})
		}
	}
	slices.SortStableFunc(reports, func(a, b slotReport) int { return strings.Compare(a.Source, b.Source) })
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for i := range reports {
		asking.Go(func() { reports[i].ask(ctx, c) })
	}
	asking.Wait()
	return reports
}

// streams reports whether a process speaks for a follower.
func streams(c *config.Config, status ops.Status, f config.Follower) bool {
	return slices.ContainsFunc(status.Captures, func(s rabbitmq.Status) bool { return s.Source == f.Source && s.Phase == mirror.Streaming }) ||
		slices.ContainsFunc(status.Mirrors, func(m mirror.Status) bool {
			return m.Source == f.Source && (m.Center == f.Center || c.Queued()) && m.Phase == mirror.Streaming
		})
}

func (r *slotReport) ask(ctx context.Context, c *config.Config) {
	source, err := node.Source(c, r.Follower, false, nil)
	if err == nil {
		r.Slot, err = source.Slot(ctx)
	}
	if err != nil {
		r.Error = err.Error()
	}
}

func isMySQL(c *config.Config, source string) bool { return mysqlurl.Is(string(c.Sources[source])) }

func (r slotReport) write(w io.Writer, c *config.Config) {
	text := r.ofPostgres()
	if isMySQL(c, r.Source) {
		text = r.ofMySQL()
	}
	fmt.Fprintf(w, "\n%s\n", preflight.Title(preflight.Findings{{Name: text}}.About(c, r.Source, r.Center)[0]))
}

func (r slotReport) ofPostgres() string {
	switch {
	case r.Error != "":
		return "The WAL that the source holds for Siding is unknown: " + oneLine(r.Error)
	case r.Slot.Name == "":
		return "The source has no replication slot of Siding's, and holds no WAL for it."
	case r.Lost:
		return fmt.Sprintf("The source has invalidated the slot %s. The mirror will make a new one and read the views again.", r.Slot.Name)
	case r.Active:
		return fmt.Sprintf("The slot %s is in use and holds %s of WAL.", r.Slot.Name, size(r.HeldBytes))
	default:
		return fmt.Sprintf("The slot %s is idle and holds %s of WAL.\nThat grows until the mirror streams again, or `siding mirror drop` removes the slot.",
			r.Slot.Name, size(r.HeldBytes))
	}
}

func (r slotReport) ofMySQL() string {
	switch {
	case r.Error != "":
		return "Siding's place in the binlog is unknown: " + oneLine(r.Error)
	case r.Slot.Name == "":
		return "The source has no bookmark of Siding's."
	case r.Lost:
		return fmt.Sprintf("The source no longer has the binlog of the bookmark %s. The mirror will read the views again.", r.Slot.Name)
	case r.Active:
		return fmt.Sprintf("The bookmark %s is in use.", r.Slot.Name)
	default:
		return fmt.Sprintf("The bookmark %s is idle in binlog %d.\nIf the source purges that before the mirror streams again, the views are read again.",
			r.Slot.Name, r.Acknowledged>>mirror.BinlogOffsetBits)
	}
}
