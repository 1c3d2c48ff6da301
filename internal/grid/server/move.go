package server

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"
)

// migrateTimeout is how long MIGRATE waits for the target at any one step.
const migrateTimeout = 30 * time.Second

// Move carries hash slots between two primaries, key by key. Every step may be repeated. Servers
// write their configuration to disk after each batch of changes, so several at once go much faster.
type Move struct {
	Slots    []int
	From, To *Conn
}

// Open marks the slots as importing and then as migrating, so that no client is sent to a server
// that would send it back.
func (m Move) Open(ctx context.Context) error {
	if err := m.mark(ctx, m.To, "IMPORTING", m.From); err != nil {
		return err
	}
	return m.mark(ctx, m.From, "MIGRATING", m.To)
}

// Remaining returns up to limit keys of a hash slot that have not moved.
func (m Move) Remaining(ctx context.Context, slot, limit int) ([]string, error) {
	return m.From.Strings(ctx, "CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), strconv.Itoa(limit))
}

// Send moves keys of one hash slot. A key that both sides have is left from an attempt whose reply
// was lost, and clients have only seen the source's copy since, so that one wins.
func (m Move) Send(ctx context.Context, keys []string) error {
	host, port, err := net.SplitHostPort(m.To.Addr)
	if err != nil {
		return err
	}
	args := []string{"MIGRATE", host, port, "", "0", strconv.FormatInt(migrateTimeout.Milliseconds(), 10), "REPLACE"}
	switch auth := m.To.auth; {
	case auth.Username != "":
		args = append(args, "AUTH2", auth.Username, auth.Password)
	case auth.Password != "":
		args = append(args, "AUTH", auth.Password)
	}
	return m.From.Run(ctx, append(append(args, "KEYS"), keys...)...)
}

// Drain sends whatever is left of a hash slot.
func (m Move) Drain(ctx context.Context, slot int) error {
	for {
		keys, err := m.Remaining(ctx, slot, 100)
		if err != nil || len(keys) == 0 {
			return err
		}
		if err := m.Send(ctx, keys); err != nil {
			return err
		}
	}
}

// Close gives the emptied slots to the target. The target hears first, so that a slot always has
// an owner; the other primaries would hear by gossip, but later.
func (m Move) Close(ctx context.Context, primaries []*Conn) error {
	if err := m.awaitEpoch(ctx); err != nil {
		return err
	}
	if err := m.mark(ctx, m.To, "NODE", m.To); err != nil {
		return err
	}
	if err := m.mark(ctx, m.From, "NODE", m.To); err != nil {
		return err
	}
	for _, c := range primaries {
		if c != m.To && c != m.From {
			if err := m.mark(ctx, c, "NODE", m.To); err != nil {
				return err
			}
		}
	}
	return nil
}

// epochPatience is twice as long as servers go without news of each other by default.
const epochPatience = 15 * time.Second

// awaitEpoch waits until the target knows the source's epoch, which it then outbids as it takes the
// slots. Otherwise, just after the source has gained slots itself, gossip that it sent before
// letting go would win, and each server would name the other as the owner.
func (m Move) awaitEpoch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, epochPatience)
	defer cancel()
	return Await(ctx, func() error {
		own, err := m.From.Nodes(ctx)
		if err != nil {
			return err
		}
		heard, err := m.To.Nodes(ctx)
		if err != nil {
			return err
		}
		if source, _ := heard.ByID(own.Myself().ID); source.Epoch < own.Myself().Epoch {
			return fmt.Errorf("%s has not heard the latest from %s", m.To.Addr, m.From.Addr)
		}
		return nil
	})
}

func (m Move) mark(ctx context.Context, on *Conn, state string, peer *Conn) error {
	id, err := peer.Text(ctx, "CLUSTER", "MYID")
	if err != nil {
		return err
	}
	commands := make([][]string, len(m.Slots))
	for i, slot := range m.Slots {
		commands[i] = []string{"CLUSTER", "SETSLOT", strconv.Itoa(slot), state, id}
	}
	_, err = on.Pipeline(ctx, commands)
	return err
}
