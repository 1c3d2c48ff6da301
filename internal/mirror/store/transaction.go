package store

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// A script costs the server up to twice as much for each key as the bare command does. So calls
// that replace many hashes are first tried as optimistic transactions, which make the same
// comparison with WATCH. That takes a round trip for each transaction, and is only a short cut: at
// anything unusual it gives up, and the script settles the call.
const (
	bulkOps = 8
	// lanesPerGroup transactions are under way at once, to hide their round trips.
	lanesPerGroup = 8
	// In a cluster a transaction has one slot. A single server takes a bundle of calls in each, up to
	// bundleCalls, since it searches the keys already watched for each new one, or to bundleSize bytes.
	bundleCalls = 32
	bundleSize  = 64 << 10
)

// bulk reports whether the calls make enough hashes each, on average, to be worth it.
func bulk(calls []Call) bool {
	hashes := 0
	for i := range calls {
		for _, op := range calls[i].Ops {
			if op.Fresh || op.Action == Replace && len(op.Fields) > 0 && len(op.Fields[0].Value) <= maxDumpText {
				hashes++
			}
		}
	}
	return hashes >= bulkOps*len(calls)
}

// bundled reports whether the calls are worth bundling, however little each does. The stream's never
// are: they write to hashes whose type is not known, which only the script can mend.
func bundled(calls []Call) bool {
	return len(calls) >= 2*bundleCalls && !slices.ContainsFunc(calls, func(c Call) bool {
		var made []byte
		for _, op := range c.Ops {
			if op.Fresh || op.Action == Replace {
				made = op.Key
			} else if !bytes.Equal(op.Key, made) {
				return true
			}
		}
		return len(c.Ops) == 0 && len(c.Marks) == 0 && c.Generation == ""
	})
}

var (
	errUnusual = errors.New("the transaction did not go through")
	// errHalfDone should never happen: a command that the server had accepted then failed.
	errHalfDone = errors.New("a command failed within a transaction")
)

// transact makes as many of the calls as it can, and returns the rest, whose outcome is unknown.
func (s *Store) transact(ctx context.Context, calls []*Call) ([]*Call, error) {
	topology := s.writer.Topology()
	queues := make([]queue, len(topology.Groups))
	for len(calls) > 0 {
		q, n := &queues[topology.Owner(calls[0].Slot)], 1
		if !topology.Cluster {
			n = firstBundle(calls)
		}
		q.bundles, calls = append(q.bundles, calls[:n]), calls[n:]
	}
	var running sync.WaitGroup
	var lanes []*lane
	for group := range queues {
		addr, q := topology.Groups[group].Primary, &queues[group]
		if s.lanes[addr] == nil {
			s.lanes[addr] = new([lanesPerGroup]lane)
		}
		for i := range min(lanesPerGroup, len(q.bundles)) {
			l := &s.lanes[addr][i]
			lanes = append(lanes, l)
			running.Go(func() { l.run(ctx, s, addr, q) })
		}
	}
	running.Wait()

	var rest []*Call
	for group := range queues {
		for b := queues[group].take(); b != nil; b = queues[group].take() {
			rest = append(rest, b...)
		}
	}
	var failure error
	for _, l := range lanes {
		if errors.Is(l.err, errHalfDone) {
			failure = errors.Join(failure, s.disown(ctx, l.open[0]), l.err)
		}
		rest = append(rest, slices.Concat(l.open...)...)
	}
	return rest, failure
}

// disown removes the states of slots that may claim what they do not have, so that they are rebuilt.
func (s *Store) disown(ctx context.Context, b bundle) error {
	command := []string{"UNLINK"}
	for _, c := range b {
		command = append(command, string(s.slotKeys[c.Slot]))
	}
	_, err := s.writer.Command(ctx, b[0].Slot, command...)
	return errors.Join(&ConflictError{Slot: b[0].Slot}, err)
}

// A bundle is the calls of one transaction.
type bundle []*Call

// firstBundle returns how many of the calls make the first bundle.
func firstBundle(calls []*Call) (n int) {
	for size := 0; n < min(len(calls), bundleCalls) && size < bundleSize; n++ {
		size += 64 * len(calls[n].Marks)
		for _, op := range calls[n].Ops {
			size += sizeOfHash(op.Key, op.Fields)
		}
	}
	return n
}

// A queue deals one group's bundles out to its lanes.
type queue struct {
	bundles []bundle
	taken   atomic.Int64
}

func (q *queue) take() bundle {
	if n := int(q.taken.Add(1)); n <= len(q.bundles) {
		return q.bundles[n-1]
	}
	return nil
}
