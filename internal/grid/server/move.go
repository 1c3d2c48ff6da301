package server

import (
	"context"
	"math"
	"net"
	"slices"
	"strconv"
	"time"
)

// MigrateTimeout is how long MIGRATE waits for the target at any one step.
const MigrateTimeout = 30 * time.Second

// Move carries hash slots between two primaries, key by key. Every step may be repeated. Servers
// write their configuration to disk after each batch of changes, so several at once go much faster.
type Move struct {
	Slots    []int
	From, To *Conn
}

// Open marks the slots as importing and then as migrating, so that no client is sent to a server
// that would send it back.
func (m Move) Open(ctx context.Context) error {
	if err := m.Import(ctx); err != nil {
		return err
	}
	return m.Redirect(ctx)
}

// Redirect is the second half of Open.
func (m Move) Redirect(ctx context.Context) error { return m.mark(ctx, m.From, "MIGRATING", m.To) }

// Import is the first half of Open.
func (m Move) Import(ctx context.Context) error { return m.mark(ctx, m.To, "IMPORTING", m.From) }

// Inherit tells the target that the source has succeeded the one that opened the slots. A server
// ignores gossip about slots that it is importing, and so would go on naming the failed one.
func (m Move) Inherit(ctx context.Context) error {
	if err := Await(ctx, func() error { return m.mark(ctx, m.To, "NODE", m.From) }); err != nil {
		return err
	}
	return m.Import(ctx)
}

// KeysIn lists the keys that the server has in a hash slot, whether or not it owns it.
func (c *Conn) KeysIn(ctx context.Context, slot int, except ...string) ([]string, error) {
	keys, err := c.Strings(ctx, "CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), strconv.Itoa(math.MaxInt32))
	return slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(except, key) }), err
}

// Send moves keys of one hash slot. A key that both sides have is left from an attempt whose reply
// was lost, and clients have only seen the source's copy since, so that one wins.
func (m Move) Send(ctx context.Context, keys []string) error {
	return m.From.Run(ctx, m.Migrate(keys, MigrateTimeout)...)
}

// Migrate returns the command that sends keys to the target.
func (m Move) Migrate(keys []string, timeout time.Duration, options ...string) []string {
	host, port, _ := net.SplitHostPort(m.To.Addr) // the server refuses an empty one
	args := append([]string{"MIGRATE", host, port, "", "0", strconv.FormatInt(timeout.Milliseconds(), 10), "REPLACE"}, options...)
	switch auth := m.To.auth; {
	case auth.Username != "":
		args = append(args, "AUTH2", auth.Username, auth.Password)
	case auth.Password != "":
		args = append(args, "AUTH", auth.Password)
	}
	return append(append(args, "KEYS"), keys...)
}

// Drain calls send for whatever is left of a hash slot, but for the keys that are to stay.
func (m Move) Drain(ctx context.Context, slot int, send func(keys []string) error, staying ...string) error {
	for {
		keys, err := m.From.KeysIn(ctx, slot, staying...)
		if err != nil || len(keys) == 0 {
			return err
		}
		for batch := range slices.Chunk(keys, 100) {
			if err := send(batch); err != nil {
				return err
			}
		}
	}
}

// Close gives the emptied slots to the target. The target hears first, so that a slot always has
// an owner; the other primaries would hear by gossip, but later.
func (m Move) Close(ctx context.Context, primaries []*Conn) error {
	if err := awaitEpoch(ctx, m.From, m.To); err != nil {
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

func (m Move) mark(ctx context.Context, on *Conn, state string, peer *Conn) error {
	id, err := peer.Text(ctx, "CLUSTER", "MYID")
	if err != nil {
		return err
	}
	return m.markWith(ctx, on, state, id)
}

func (m Move) markWith(ctx context.Context, on *Conn, state, id string) error {
	commands := make([][]string, len(m.Slots))
	for i, slot := range m.Slots {
		commands[i] = []string{"CLUSTER", "SETSLOT", strconv.Itoa(slot), state, id}
	}
	_, err := on.Pipeline(ctx, commands)
	return err
}
