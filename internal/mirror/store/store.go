// Package store is the grid as the mirror uses it: guarded writes, one hash slot at a time, and the
// reads that checks and recovery need. It knows commands and encodings, and decides nothing.
package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/view"
)

// A Store holds one source's data in one grid.
type Store struct {
	source   string
	slotKeys [][]byte
	// writer carries only Apply and WaitForReplicas. WAIT counts the writes of its own connection,
	// and holds up whatever is sent behind it.
	writer *grid.Client
	reader *grid.Client
	// waitedOn and disconnects describe the writer at the last WaitForReplicas.
	waitedOn    *grid.Topology
	disconnects uint64

	// The fields below belong to Apply.
	options grid.Options
	lanes   map[string]*[lanesPerGroup]lane
	// restores says that a script, which unlike a transaction stops at an error, has had dumps accepted.
	restores bool
}

// Open connects to the grid.
func Open(ctx context.Context, options grid.Options, source string) (*Store, error) {
	writer, err := grid.Connect(ctx, options)
	if err != nil {
		return nil, err
	}
	reader, err := grid.Connect(ctx, options)
	if err != nil {
		writer.Close()
		return nil, err
	}
	s := &Store{source: source, writer: writer, reader: reader, waitedOn: writer.Topology(), slotKeys: make([][]byte, grid.Slots), options: options, lanes: map[string]*[lanesPerGroup]lane{}}
	for slot := range s.slotKeys {
		s.slotKeys[slot] = []byte(view.SlotKey(grid.Tag(slot), source))
	}
	return s, nil
}

// Close closes the connections.
func (s *Store) Close() {
	s.writer.Close()
	s.reader.Close()
	for _, lanes := range s.lanes {
		for i := range lanes {
			lanes[i].close()
		}
	}
}

// Slots returns the number of hash slots.
func (*Store) Slots() int { return grid.Slots }

// Slot returns the hash slot of a key.
func (*Store) Slot(key []byte) int { return grid.Slot(key) }

// Tag returns a hash tag that puts a key in the slot.
func (*Store) Tag(slot int) string { return grid.Tag(slot) }

func (s *Store) command(ctx context.Context, name, key string, args ...string) error {
	_, err := s.reader.Command(ctx, grid.Slot(key), append([]string{name, key}, args...)...)
	return err
}

// Directory returns the descriptors of the grid's views.
func (s *Store) Directory(ctx context.Context) ([]view.Descriptor, error) {
	return view.LoadDescriptors(ctx, s.reader)
}

// Publish puts a view's descriptor in the directory.
func (s *Store) Publish(ctx context.Context, d view.Descriptor) error {
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	return s.command(ctx, "HSET", view.Directory, d.Field(), string(text))
}

// Withdraw takes a view's descriptor out of the directory.
func (s *Store) Withdraw(ctx context.Context, d view.Descriptor) error {
	return s.command(ctx, "HDEL", view.Directory, d.Field())
}

// Announce tells readers, for the time given, that the source is followed up to a position.
func (s *Store) Announce(ctx context.Context, at view.Applied, lasts time.Duration) error {
	return s.command(ctx, "SET", view.AppliedKey(s.source), at.String(), "PX", milliseconds(lasts))
}

// Vouch tells readers that the grid has all that the source had the given time ago.
func (s *Store) Vouch(ctx context.Context, age time.Duration) error {
	return s.command(ctx, "SET", view.FreshKey(s.source), "", "PX", milliseconds(view.FreshSpan-age))
}

// Announced reports whether an announcement for a source still stands.
func (s *Store) Announced(ctx context.Context, source string) (bool, error) {
	key := view.AppliedKey(source)
	n, err := s.reader.Command(ctx, grid.Slot(key), "EXISTS", key)
	return n.Int() == 1, err
}

// NullKeys counts a view's rows whose key is NULL.
func (s *Store) NullKeys(ctx context.Context, name string) (int64, error) {
	return view.CountNullKeys(ctx, s.reader, name)
}

// Evicts returns why the grid might drop keys of its own accord, or "" if it will not.
func (s *Store) Evicts(ctx context.Context) (string, error) {
	topology, err := s.reader.Refresh(ctx)
	if err != nil {
		return "", err
	}
	for _, group := range topology.Groups {
		info, err := s.reader.Info(ctx, group.Primary, "memory")
		if err != nil {
			return "", err
		}
		if policy, found := info["maxmemory_policy"]; found && policy != "noeviction" {
			return fmt.Sprintf("%s may evict keys (maxmemory-policy is %s); run CONFIG SET maxmemory-policy noeviction there", group.Primary, policy), nil
		}
	}
	return "", nil
}

// WaitForReplicas reports whether, within the time given, every replica that is in step with its
// primary has all that Apply has written since the last call. It must not run beside Apply.
func (s *Store) WaitForReplicas(ctx context.Context, limit time.Duration) (bool, error) {
	topology, err := s.writer.Refresh(ctx)
	if err != nil {
		return false, err
	}
	// A new primary, or a new connection, vouches for nothing that was written before it.
	earlier, disconnects := s.waitedOn, s.disconnects
	s.waitedOn, s.disconnects = topology, s.writer.Disconnects()
	for _, group := range topology.Groups {
		info, err := s.writer.CommandAt(ctx, group.Primary, "INFO", "replication")
		if err != nil {
			return false, err
		}
		replicas := strings.Count(string(info.Bytes()), ",state=online,")
		if replicas == 0 {
			continue
		}
		n, err := s.writer.CommandAt(ctx, group.Primary, "WAIT", strconv.Itoa(replicas), milliseconds(limit))
		if err != nil || n.Int() < int64(replicas) {
			return false, err
		}
	}
	// Slots may have moved meanwhile: a move waits for the replicas of both its ends itself.
	deposed := slices.ContainsFunc(earlier.Groups, func(g grid.Group) bool { return !topology.HasPrimary(g.Primary) })
	return !deposed && s.writer.Disconnects() == disconnects, nil
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
