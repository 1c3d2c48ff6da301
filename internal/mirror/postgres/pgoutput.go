package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
)

var errMessage = errors.New("the server sent a malformed replication message")

// A cursor reads the fields of a replication message without copying them. Past the message's end
// it yields zeros and sets bad.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest, c.bad = nil, true
		return make([]byte, 8)
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) byte() byte     { return c.take(1)[0] }
func (c *cursor) uint16() uint16 { return binary.BigEndian.Uint16(c.take(2)) }
func (c *cursor) uint32() uint32 { return binary.BigEndian.Uint32(c.take(4)) }
func (c *cursor) uint64() uint64 { return binary.BigEndian.Uint64(c.take(8)) }

func (c *cursor) string() string {
	s := string(c.take(bytes.IndexByte(c.rest, 0)))
	c.take(1)
	return s
}

// A relation is a table or partition as it was at one point of the log.
type relation struct {
	oid  uint32
	name string
	// full says that its replica identity is FULL.
	full    bool
	columns []relationColumn

	// routes lead to the views that it feeds, as of one edition of the catalog. Edition 0 is none.
	routes  []*route
	edition uint64
}

type relationColumn struct {
	name     string
	dataType uint32
	// identity says that old rows include the column.
	identity bool
}

func (c *cursor) relation() *relation {
	r := &relation{oid: c.uint32(), name: c.string() + "." + c.string(), full: c.byte() == 'f'}
	for n := c.uint16(); n > 0 && !c.bad; n-- {
		r.columns = append(r.columns, relationColumn{identity: c.byte()&1 != 0, name: c.string(), dataType: c.uint32()})
		c.uint32() // The type's modifier does not show in its values.
	}
	return r
}

// A tuple is a row in the log.
type tuple struct {
	// values holds each column's text, or nil for NULL.
	values [][]byte
	// omitted lists the columns that are left out because they are large and did not change.
	omitted []int
}

// tuple reads a row of the given number of columns into t.
func (c *cursor) tuple(t *tuple, columns int) {
	t.values, t.omitted = t.values[:0], t.omitted[:0]
	if int(c.uint16()) != columns {
		c.bad = true
	}
	for i := 0; i < columns && !c.bad; i++ {
		var value []byte
		switch c.byte() {
		case 't':
			value = c.take(int(c.uint32()))
		case 'u':
			t.omitted = append(t.omitted, i)
		case 'n':
		default:
			c.bad = true
		}
		t.values = append(t.values, value)
	}
}

// A rowEvent is an insert, update or delete.
type rowEvent struct {
	// kind is 'I', 'U' or 'D'.
	kind byte
	// oldKind is 'O' if old is a whole row, 'K' if it holds only identity columns, and else 0.
	oldKind  byte
	old, new tuple
}

// rowEvent reads what follows the relation's OID in a message of the given kind, and fills the
// values that the new row omits from the old row where that has them.
func (c *cursor) rowEvent(e *rowEvent, kind byte, r *relation) {
	e.kind, e.oldKind = kind, 0
	tag := c.byte()
	if kind != 'I' && (tag == 'O' || tag == 'K') {
		e.oldKind = tag
		if c.tuple(&e.old, len(r.columns)); kind == 'D' {
			return
		}
		tag = c.byte()
	}
	if tag != 'N' || kind == 'D' {
		c.bad = true
	}
	if c.tuple(&e.new, len(r.columns)); c.bad || e.oldKind == 0 {
		return
	}
	missing := e.new.omitted[:0]
	for _, i := range e.new.omitted {
		// A large value is never NULL, so nil means that the old row lacks it too.
		if e.new.values[i] = e.old.values[i]; e.new.values[i] == nil {
			missing = append(missing, i)
		}
	}
	e.new.omitted = missing
}
