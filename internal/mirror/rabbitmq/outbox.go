package rabbitmq

import (
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
)

// An outbox holds the batches that one center's broker has not confirmed. It need not be durable:
// the source keeps its log for them.
type outbox struct {
	center *center
	limits limits
	// wake tells the publisher that there may be something to send.
	wake clock.Bell

	mu sync.Mutex
	// at is the end of all that was added, kept or not.
	at mirror.Position
	// next describes the batch that records will become. due says that it should go even if it is empty.
	next    header
	records []byte
	due     bool
	sealed  time.Time

	// The first sent of pending are with the broker on the present link.
	pending []*parcel
	sent    int
	bytes   int
	// waiting is when the broker last confirmed, or else when pending ceased to be empty.
	waiting time.Time
	// confirmed is the end of the last whole transaction that the broker has, and reached that of the
	// last one added.
	confirmed, reached uint64
	// unrecorded counts the changes of views that the broker has not confirmed.
	unrecorded int

	// An overflowed outbox takes no more. The source still keeps its log, to be read in a new term.
	overflowed bool
	// An abandoned one drops all that it is given until the broker answers, and the source keeps nothing.
	abandoned bool
}

// A parcel is a batch on its way.
type parcel struct {
	message  []byte
	to       mirror.Position
	newViews bool
}

func newOutbox(c *center, l limits, first header) *outbox {
	return &outbox{
		center: c, limits: l, wake: clock.NewBell(), at: first.from, next: first,
		confirmed: first.from.Commit, reached: first.from.Commit,
	}
}

// add takes the records that lead up to a position.
func (o *outbox) add(records []byte, to mirror.Position, executed string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.at = to; between(to) {
		o.reached = to.Commit
	}
	switch {
	case o.abandoned:
		o.next.from, o.next.to, o.next.executed = to, to, executed
	case o.overflowed || o.bytes >= o.limits.capacity && time.Since(o.waiting) >= o.limits.stall:
		o.overflowed = true
	default:
		o.records, o.next.to, o.next.executed = append(o.records, records...), to, executed
		if len(o.records) >= batchSize {
			o.seal()
		} else if !o.due {
			o.due = true
			o.wake.Ring()
		}
	}
}

// setViews puts a batch into the outbox if the views' tables have changed.
func (o *outbox) setViews(views []followed) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.next.views != nil && slices.Equal(views, o.next.views) {
		return
	}
	if o.next.views = views; !o.abandoned {
		o.seal().newViews = true
		o.unrecorded++
	}
}

// nudge has a batch go soon, even an empty one.
func (o *outbox) nudge() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.due = true
	o.wake.Ring()
}

// probe leaves the broker something to confirm, by which it is known to be away, and later back.
func (o *outbox) probe() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sent = 0; len(o.pending) == 0 {
		o.seal()
	}
}

func (o *outbox) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	waiting := o.waiting
	o.pending, o.records, o.next.from, o.next.to = nil, nil, o.at, o.at
	o.sent, o.bytes, o.unrecorded, o.overflowed, o.abandoned = 0, 0, 0, false, true
	o.seal()
	o.waiting = waiting
}

func (o *outbox) seal() *parcel {
	p := &parcel{message: pack(o.next.encode(), o.records), to: o.next.to}
	if o.sealed = time.Now(); len(o.pending) == 0 {
		o.waiting = o.sealed
	}
	o.pending, o.bytes = append(o.pending, p), o.bytes+len(p.message)
	o.records, o.due, o.next.from, o.next.gap = emptied(o.records), false, o.next.to, ""
	o.wake.Ring()
	return p
}

// take returns the next batch to send. If there is none, it says how soon there may be, short of a ring.
func (o *outbox) take() (*parcel, time.Duration) {
	pace := o.center.pace()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sent == len(o.pending) {
		if !o.due || o.abandoned {
			return nil, time.Hour
		}
		if wait := pace - time.Since(o.sealed); wait > 0 {
			return nil, wait
		}
		o.seal()
	}
	o.sent++
	return o.pending[o.sent-1], 0
}

// confirm takes note that the broker has the oldest batch that was sent.
func (o *outbox) confirm(p *parcel) {
	o.center.noteConfirmed()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting = time.Now(); len(o.pending) == 0 || o.pending[0] != p {
		return // It was dropped meanwhile.
	}
	o.pending[0] = nil
	o.pending, o.sent, o.bytes, o.abandoned = o.pending[1:], o.sent-1, o.bytes-len(p.message), false
	if between(p.to) {
		o.confirmed = p.to.Commit
	}
	if p.newViews {
		o.unrecorded--
	}
}

// An outboxState is an outbox at one moment.
type outboxState struct {
	// safe is how far the source need not keep its log for this center.
	safe  uint64
	bytes int
	// stalled is how long the broker has had something to confirm, and has not.
	stalled               time.Duration
	overflowed, abandoned bool
}

func (o *outbox) state() outboxState {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := outboxState{safe: o.confirmed, bytes: o.bytes, overflowed: o.overflowed, abandoned: o.abandoned}
	if len(o.pending) > 0 {
		s.stalled = time.Since(o.waiting)
	}
	if o.abandoned {
		s.safe = o.reached
	} else if o.unrecorded > 0 {
		s.safe = 0
	}
	return s
}
