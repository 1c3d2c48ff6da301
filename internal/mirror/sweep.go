package mirror

import (
	"context"
	"time"
)

const (
	// A sweep visits every slot in its period, a few at each tick, so that changes never wait long
	// behind it. The period bounds both the log that the source keeps and the time in which a slot
	// that lost data is noticed. It is at least sweepPeriod, and sweepShare for each of the grid's
	// sources: sixteen that swept as often as one would take all of a server's time.
	sweepPeriod = 4 * time.Second
	sweepShare  = time.Second
	sweepTick   = 25 * time.Millisecond
	// sweepStride is odd, so it reaches all of a power of two of slots, and large, so that each tick
	// touches every group.
	sweepStride = 10127

	// WAIT holds up the stream, so the first try is short, and only a slow replica makes it longer.
	firstReplicaWait = 10 * time.Millisecond
	maxReplicaWait   = 500 * time.Millisecond
	// After replicaPatience the source's disk matters more than a stalled replica. Should that
	// replica be promoted, its slots are found to be behind and are rebuilt.
	replicaPatience = 30 * time.Second
)

// A sweep brings every slot up to one commit position, which may then be acknowledged: from there
// on, a slot that is behind it is known to have lost data.
type sweep struct {
	period  time.Duration
	target  uint64
	started time.Time
	visited int

	// safe is the last target that the replicas had too. It is offered to checkpoints.
	safe        uint64
	checkpoints chan uint64
	replicaWait time.Duration
	// unsafeSince is when the replicas were first found to be behind, or zero.
	unsafeSince time.Time

	announced time.Time
}

// sweepOn visits the slots whose time has come.
func (a *applier) sweepOn(ctx context.Context) error {
	s := &a.sweep
	if s.visited == 0 {
		s.target, s.started = a.reached, time.Now().Add(-sweepTick)
	}
	due := min(len(a.slots), 1+int(int64(len(a.slots))*int64(time.Since(s.started))/int64(s.period)))
	for ; s.visited < due; s.visited++ {
		a.call(s.visited * sweepStride % len(a.slots))
	}
	target := Position{Commit: s.target}
	if err := a.send(ctx, target, target); err != nil {
		return err
	}
	if time.Since(s.announced) >= announceInterval {
		s.announced = time.Now()
		a.progressed.Ring()
	}
	if s.visited == len(a.slots) {
		s.visited = 0
		a.checkpoint(ctx)
	}
	return nil
}

// checkpoint offers the sweep's target to the source once the replicas have it.
func (a *applier) checkpoint(ctx context.Context) {
	s := &a.sweep
	if s.target > s.safe && a.replicasCaughtUp(ctx) {
		s.safe = s.target
	}
	select {
	case s.checkpoints <- s.safe:
	default:
	}
}

func (a *applier) replicasCaughtUp(ctx context.Context) bool {
	s := &a.sweep
	limited, cancel := context.WithTimeout(ctx, firstAttempt)
	defer cancel()
	if ok, _ := a.grid.WaitForReplicas(limited, s.replicaWait); ok {
		s.replicaWait, s.unsafeSince = max(s.replicaWait/2, firstReplicaWait), time.Time{}
		return true
	}
	if s.unsafeSince.IsZero() {
		s.unsafeSince = time.Now()
	}
	if time.Since(s.unsafeSince) < replicaPatience {
		s.replicaWait = min(4*s.replicaWait, maxReplicaWait)
		return false
	}
	s.replicaWait = firstReplicaWait
	a.board.log.Warn("a grid replica is not keeping up; going on without it", "since", s.unsafeSince)
	return true
}
