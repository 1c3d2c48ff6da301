package mysql

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/sidingdb/siding/internal/gtid"
	"github.com/sidingdb/siding/internal/mirror"
)

// A busy stream leaves a checkpoint, and tells its GTID set, after each checkpointSize of the log.
const checkpointSize = 256 << 10

var errChecksum = errors.New("an event does not match its checksum")

// A decoder turns the binlog's events into calls of a handler.
type decoder struct {
	session *session
	handler mirror.Handler

	// at follows the last event, and reached the last one outside a transaction.
	at, reached place
	// nextFile is the number that the last rotation named, and closed says that the server ended this
	// file in good order.
	nextFile          uint64
	closed, checksums bool

	// executed is the GTID set at reached. told is the position at which the handler last got it.
	executed gtid.Set
	told     uint64
	changes  uint64

	tx       transaction
	prepared preparedSet
	tables   map[uint64]*mapped
	// stale says that a statement has changed the tables since the catalog was read.
	stale bool

	// These are reused from one event to the next.
	origins  origins
	inflater inflater
	zstd     *zstd.Decoder
	inflated []byte
	change   mirror.Change
}

// A transaction is the one whose events are being read.
type transaction struct {
	opening
	open  bool
	start place
	// ordinal grows by one for a statement, and by its size for an event of rows. So it numbers the rows
	// of views alike whichever other tables are read.
	ordinal uint64
	// touched says which views it has changed, and delivered whether the handler knows.
	touched   []bool
	delivered bool
	// mapping says that it has described a table.
	mapping bool
	// held has the changes of an XA transaction.
	held held
}

func newDecoder(s *session, h mirror.Handler) (*decoder, error) {
	from := s.origin.ReplayFrom
	d := &decoder{
		session: s, handler: h, at: from, reached: s.origin.Acknowledged, told: s.start.Acknowledged, nextFile: fileOf(from.Position),
		prepared: preparedSet{byXID: map[string]*prepared{}}, tables: map[uint64]*mapped{},
	}
	d.tx.touched = make([]bool, len(s.source.config.Views))
	var err error
	if d.executed, err = gtid.Parse(s.origin.Executed); err != nil {
		return nil, err
	}
	return d, h.Executed(s.origin.Executed)
}

func (d *decoder) close() {
	if d.zstd != nil {
		d.zstd.Close()
	}
}

// replaying reports whether the transaction is read only in case it is an undecided XA transaction.
func (d *decoder) replaying() bool { return d.tx.start.Position < d.session.start.Acknowledged }

// receive handles an event of the stream.
func (d *decoder) receive(e event) error {
	switch e.kind {
	case heartbeatEvent, heartbeatEventV2:
		return d.reach()
	case rotateEvent:
		return d.rotate(&e)
	case stopEvent:
		d.closed = true
		return nil
	case formatEvent:
		if err := d.enterFile(&e); err != nil {
			return err
		}
	}
	body := e.whole[headerSize:]
	if d.checksums && e.kind != formatEvent {
		var sound bool
		if body, sound = e.verified(); !sound {
			return d.locate(errChecksum)
		}
	}
	if e.end != 0 && e.flags&artificialFlag == 0 {
		d.at.Position += uint64(e.end - uint32(d.at.Position)) // A large transaction can take a file past 4 GB.
	}
	if err := d.decode(&e, body); isDamage(err) {
		return d.locate(err)
	} else if err != nil {
		return err
	}
	return d.reach()
}

func (d *decoder) locate(err error) error {
	return fmt.Errorf("binlog %d, near offset %d: %w", fileOf(d.at.Position), offsetOf(d.at.Position), err)
}

// rotate takes the event with or without a checksum, since the server makes some up by its own rules.
func (d *decoder) rotate(e *event) error {
	body, _ := e.verified()
	next, err := parsePosition(string(body[min(8, len(body)):]), "0")
	d.nextFile, d.closed = fileOf(next), d.closed || e.flags&artificialFlag == 0 && e.end != 0
	return err
}

func (d *decoder) enterFile(description *event) error {
	d.checksums = description.announcesChecksums()
	if d.nextFile == fileOf(d.at.Position) {
		return nil
	}
	if err := d.session.noteFile(d.nextFile); err != nil {
		return err
	}
	if d.tx.open {
		// The rest of it was lost in a crash.
		if err := d.undo(); err != nil {
			return err
		}
	}
	crashed := !d.closed
	d.at, d.closed = place{positionIn(d.nextFile, firstOffset), description.time}, false
	clear(d.tables)
	d.begin(opening{}, d.at)
	defer func() { d.tx.open = false }()
	if crashed && !d.session.server.durable() {
		return d.loseAll("the server crashed, and with its sync_binlog and innodb_flush_log_at_trx_commit the binlog may differ from the tables")
	}
	return nil
}

// decode handles an event of the stream, or of a compressed transaction.
func (d *decoder) decode(e *event, body []byte) error {
	switch e.kind {
	case gtidEvent, taggedGTIDEvent, anonymousEvent, mariaGTIDEvent:
		op, err := d.origins.parseOpening(e, body)
		d.begin(op, place{d.at.Position - uint64(len(e.whole)), d.at.Created})
		d.session.trail.begin(op.id, d.tx.start.Position)
		return err
	case formatEvent, previousGTIDsEvent, gtidListEvent, checkpointEvent, encryptionEvent, contextEvent, viewChangeEvent,
		intvarEvent, randEvent, userVarEvent, beginLoadEvent, appendBlockEvent, deleteFileEvent, rowsQueryEvent, annotateEvent:
		return nil
	}
	if !d.tx.open {
		d.begin(opening{}, place{d.at.Position - uint64(len(e.whole)), d.at.Created})
	}
	switch e.kind {
	case tableMapEvent:
		return d.decodeTableMap(body)
	case insertEvent, updateEvent, deleteEvent, partialUpdateEvent, insertEventV1, updateEventV1, deleteEventV1,
		zippedInsertEventV1, zippedUpdateEventV1, zippedDeleteEventV1:
		return d.decodeRows(e.kind, body)
	case xidEvent:
		d.finish()
		return nil
	case queryEvent, zippedQueryEvent:
		return d.decodeQuery(e.kind, body)
	case prepareEvent:
		return d.decodePrepare(body)
	case payloadEvent:
		return d.decodePayload(body)
	}
	defer d.finishStatement()
	switch {
	case e.kind == executeLoadEvent:
		return d.loseAll(loggedAsStatement)
	case e.kind == incidentEvent:
		return d.loseAll("the server could not log some changes, and logged an incident")
	case e.flags&ignorableFlag == 0:
		return d.loseAll(fmt.Sprintf("the binlog has an event of kind %d, which this version of Siding does not know", e.kind))
	}
	return nil
}

// decodePayload reads a compressed transaction, event by event, since it may be far larger than memory.
func (d *decoder) decodePayload(body []byte) (err error) {
	const endOfFields, methodField, zstdMethod = 0, 2, 0
	c, compressed := cursor{rest: body}, true
	for field := c.packed(); field != endOfFields; field = c.packed() {
		if value := (cursor{rest: c.counted()}); field == methodField {
			compressed = value.packed() == zstdMethod
		}
	}
	var events io.Reader = bytes.NewReader(c.rest)
	if compressed {
		if d.zstd == nil {
			if d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)); err != nil {
				return err
			}
		}
		if c.bad || d.zstd.Reset(events) != nil {
			return errCompressed
		}
		events = d.zstd
	}
	for whole := new(bytes.Buffer); ; whole.Reset() {
		n, err := io.CopyN(whole, events, headerSize)
		if n == 0 && errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = io.CopyN(whole, events, int64(binary.LittleEndian.Uint32(whole.Bytes()[9:]))-headerSize)
		}
		e, malformed := parseEvent(whole.Bytes())
		if err != nil || malformed != nil || e.kind == payloadEvent {
			return errCompressed
		}
		if err := d.decode(&e, e.whole[headerSize:]); err != nil {
			return err
		}
	}
}

func (d *decoder) begin(op opening, start place) {
	clear(d.tx.touched)
	d.tx = transaction{opening: op, open: true, start: start, touched: d.tx.touched}
}

// finishStatement ends a transaction that is one statement.
func (d *decoder) finishStatement() {
	if !d.tx.begun {
		d.finish()
	}
}

func (d *decoder) finish() {
	if d.tx.open = false; d.tx.id.Origin != "" {
		d.executed.Add(d.tx.id)
	}
}

// reach tells the handler how far the stream is, unless that is inside a transaction.
func (d *decoder) reach() error {
	if d.tx.open {
		return nil
	}
	if d.at.Position > d.reached.Position {
		d.reached = d.at
	}
	if err := d.handler.Reached(d.reached.Position); err != nil || d.reached.Position < d.told+checkpointSize {
		return err
	}
	return d.tell()
}

// tell leaves a checkpoint at the position reached, and gives the handler its GTID set.
func (d *decoder) tell() error {
	if d.told == d.reached.Position {
		return nil
	}
	d.told = d.reached.Position
	b := d.session.origin
	b.Acknowledged, b.ReplayFrom, b.Executed = d.reached, d.prepared.oldest(d.reached), d.executed.String()
	// The log cannot be asked for from an offset above 32 bits.
	if max(offsetOf(b.Acknowledged.Position), offsetOf(b.ReplayFrom.Position)) <= math.MaxUint32 {
		d.session.trail.add(checkpoint{b, d.changes})
	}
	return d.handler.Executed(b.Executed)
}

// idle comes before a wait for the server.
func (d *decoder) idle() error {
	if !d.tx.open || !d.tx.delivered {
		if err := d.tell(); err != nil {
			return err
		}
	}
	return d.handler.Idle()
}

// emit passes on a change of the transaction, and gives it its commit position.
func (d *decoder) emit(c *mirror.Change) error {
	d.tx.touched[c.View] = true
	if d.tx.xa {
		d.tx.held.add(c, d.prepared.size)
		return nil
	}
	if d.replaying() {
		return nil
	}
	c.Position.Commit, c.Transaction = d.tx.start.Position, d.tx.id.Number
	d.tx.delivered = true
	d.changes++
	return d.handler.Change(c)
}

func (d *decoder) lose(view int, why string) error {
	d.change = mirror.Change{View: view, Position: mirror.Position{Ordinal: d.tx.ordinal}, Lost: why}
	return d.emit(&d.change)
}

// loseEach counts as a statement of the transaction.
func (d *decoder) loseEach(views []bool, why string) error {
	d.tx.ordinal++
	for view, lost := range views {
		if !lost {
			continue
		}
		if err := d.lose(view, why); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) loseAll(why string) error {
	return d.loseEach(slices.Repeat([]bool{true}, len(d.tx.touched)), why)
}

// undo deals with rows that were logged and then rolled back, as they are in a transaction that also
// changed a table of another engine.
func (d *decoder) undo() error {
	return d.loseEach(d.tx.touched, "a transaction was rolled back after its rows were logged")
}
