package store

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/sidingdb/siding/internal/resp"
)

// A script costs the server up to twice as much for each key as the bare command does. So calls
// that replace many hashes are first tried as optimistic transactions, which make the same
// comparison with WATCH. That takes a round trip for each slot, and is only a short cut: at anything
// unusual it gives up, and the script settles the call.
const (
	bulkOps = 8
	// lanesPerGroup transactions are under way at once, to hide their round trips.
	lanesPerGroup = 8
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

var (
	errUnusual = errors.New("the transaction did not go through")
	// errHalfDone should never happen: a command that the server had accepted then failed.
	errHalfDone = errors.New("a command failed within a transaction")
)

// transact makes as many of the calls as it can, and returns the rest, whose outcome is unknown.
func (s *Store) transact(ctx context.Context, calls []*Call) ([]*Call, error) {
	topology := s.writer.Topology()
	queues := make([]queue, len(topology.Groups))
	for _, c := range calls {
		q := &queues[topology.Owner(c.Slot)]
		q.calls = append(q.calls, c)
	}
	var running sync.WaitGroup
	var lanes []*lane
	for group := range queues {
		addr, q := topology.Groups[group].Primary, &queues[group]
		if s.lanes[addr] == nil {
			s.lanes[addr] = new([lanesPerGroup]lane)
		}
		for i := range min(lanesPerGroup, len(q.calls)) {
			l := &s.lanes[addr][i]
			lanes = append(lanes, l)
			running.Go(func() { l.run(ctx, s, addr, q) })
		}
	}
	running.Wait()

	var rest []*Call
	for group := range queues {
		for c := queues[group].take(); c != nil; c = queues[group].take() {
			rest = append(rest, c)
		}
	}
	for _, l := range lanes {
		if errors.Is(l.err, errHalfDone) {
			// The slot's state claims what it does not have. Forgetting it has the slot rebuilt.
			slot := l.open[0].Slot
			_, err := s.writer.Command(ctx, slot, "UNLINK", string(s.slotKeys[slot]))
			return nil, errors.Join(&ConflictError{Slot: slot}, l.err, err)
		}
		rest = append(rest, l.open...)
	}
	return rest, nil
}

// A queue deals one group's calls out to its lanes.
type queue struct {
	calls []*Call
	taken atomic.Int64
}

func (q *queue) take() *Call {
	if n := int(q.taken.Add(1)); n <= len(q.calls) {
		return q.calls[n-1]
	}
	return nil
}

// A lane is a connection for transactions.
type lane struct {
	conn    net.Conn
	replies *bufio.Reader
	out     []byte
	steps   []step
	fields  []Field

	// open holds the calls taken and not known to be done, oldest first, and err says why.
	open []*Call
	err  error
}

func (l *lane) run(ctx context.Context, s *Store, addr string, q *queue) {
	l.open = l.open[:0]
	if l.conn == nil {
		if l.conn, l.err = s.options.Dial(ctx, addr); l.err != nil {
			l.conn = nil
			return
		}
		l.replies = bufio.NewReader(l.conn)
	}
	conn := l.conn
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if l.err = l.exchange(s.slotKeys, q); !stop() || l.err != nil {
		l.close()
	}
	if clear(l.steps[:cap(l.steps)]); cap(l.out) > keptSize {
		l.out, l.steps = nil, nil
	}
}

func (l *lane) close() {
	if l.conn != nil {
		_ = l.conn.Close()
		l.conn = nil
	}
}

// exchange sends each transaction without its EXEC. That follows, with the next transaction, once
// the server has shown the slot's state to be the one expected.
func (l *lane) exchange(slotKeys [][]byte, q *queue) error {
	var previous *Call
	for queued := 0; ; {
		c := q.take()
		if c == nil && previous == nil {
			return nil
		}
		if l.out, l.steps = l.out[:0], l.steps[:0]; previous != nil {
			l.out = resp.AppendCommand(l.out, "EXEC")
		}
		if c != nil {
			key := slotKeys[c.Slot]
			l.open = append(l.open, c)
			l.fields = append(slotFields(l.fields, c), Field{[]byte(stateField), c.Next})
			l.steps = append(appendSteps(l.steps, c, key), step{hsetMany, key, l.fields})
			l.out = resp.AppendCommand(resp.AppendCommand(l.out, "WATCH", string(key)), "HGET", string(key), stateField)
			l.out = appendCommands(resp.AppendCommand(l.out, "MULTI"), l.steps)
		}
		if previous != nil {
			if err := l.expectState(previous.Expect); err != nil {
				return err
			}
		}
		if _, err := l.conn.Write(l.out); err != nil {
			return err
		}
		if previous != nil {
			if err := l.expectCommit(queued); err != nil {
				return err
			}
			l.open = append(l.open[:0], l.open[1:]...)
		}
		previous, queued = c, len(l.steps)
	}
}

// expect reads n replies, or lines of one, which must each start with one of the given bytes.
func (l *lane) expect(n int, kinds string) (last []byte, err error) {
	for range n {
		if last, err = l.replies.ReadSlice('\n'); err != nil {
			return nil, err
		}
		if !bytes.ContainsAny(last[:1], kinds) || bytes.HasPrefix(last[1:], []byte("-1\r")) {
			return last, errUnusual
		}
	}
	return last, nil
}

// expectState reads the replies to WATCH and HGET.
func (l *lane) expectState(state []byte) error {
	if _, err := l.expect(2, "+$"); err != nil {
		return err
	}
	got, err := l.replies.ReadSlice('\n')
	if err == nil && string(got) != string(state)+"\r\n" {
		return errUnusual
	}
	return err
}

// expectCommit reads the replies to MULTI, to the commands as they were queued, and to EXEC.
func (l *lane) expectCommit(commands int) error {
	if _, err := l.expect(1+commands+1, "+*"); err != nil {
		return err
	}
	reply, err := l.expect(commands, "+:")
	if errors.Is(err, errUnusual) {
		return errors.Join(errHalfDone, resp.Value(reply).Err())
	}
	return err
}
