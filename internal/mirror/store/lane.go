package store

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"

	"github.com/sidingdb/siding/internal/resp"
)

// A lane is a connection for transactions.
type lane struct {
	conn    net.Conn
	replies *bufio.Reader
	out     []byte
	steps   []step
	fields  []Field

	// open holds the bundles taken and not known to be done, oldest first, and err says why.
	open []bundle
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
// the server has shown the slots' states to be those expected.
func (l *lane) exchange(slotKeys [][]byte, q *queue) error {
	var previous bundle
	for queued := 0; ; {
		b := q.take()
		if b == nil && previous == nil {
			return nil
		}
		if l.out, l.steps = l.out[:0], l.steps[:0]; previous != nil {
			l.out = resp.AppendCommand(l.out, "EXEC")
		}
		if b != nil {
			l.open = append(l.open, b)
			l.encode(b, slotKeys)
		}
		if previous != nil {
			if err := l.expectStates(previous); err != nil {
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
		previous, queued = b, len(l.steps)
	}
}

// encode adds a transaction, without its EXEC, to out.
func (l *lane) encode(b bundle, slotKeys [][]byte) {
	l.out, l.fields = resp.AppendBulk(resp.AppendArray(l.out, 1+len(b)), "WATCH"), l.fields[:0]
	for _, c := range b {
		l.out = resp.AppendBulk(l.out, slotKeys[c.Slot])
	}
	for _, c := range b {
		key, from := slotKeys[c.Slot], len(l.fields)
		l.out = appendStateRead(l.out, key)
		l.fields = append(appendSlotFields(l.fields, c), Field{[]byte(stateField), c.Next})
		l.steps = append(appendSteps(l.steps, c, key), step{hsetMany, key, l.fields[from:]})
	}
	l.out = appendCommands(resp.AppendCommand(l.out, "MULTI"), l.steps)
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

// expectStates reads the replies to WATCH and to each HGET.
func (l *lane) expectStates(b bundle) error {
	if _, err := l.expect(1, "+"); err != nil {
		return err
	}
	for _, c := range b {
		header, err := l.expect(1, "$")
		if len(c.Expect) == 0 && string(header) == "$-1\r\n" {
			continue
		} else if err != nil {
			return err
		}
		length, _ := resp.Length(header, 1)
		got, err := l.replies.ReadSlice('\n')
		if err != nil {
			return err
		}
		if length != len(c.Expect) || !bytes.Equal(bytes.TrimSuffix(got, []byte("\r\n")), c.Expect) {
			return errUnusual
		}
	}
	return nil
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
