package mysql

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

const (
	// patience is how long the stream may lack even a heartbeat.
	patience = 30 * time.Second
	// With more than backlogSize of the log to go, nobody minds if its bytes are left to pile up.
	backlogSize = 1 << 20
)

// watch keeps the lock for as long as the session lasts, and then gives it up at once, even if the
// handler is blocked.
func (s *session) watch() {
	for clock.Sleep(s.alive, heartbeat) {
		if err := s.withControl(s.look); err != nil {
			s.end(err)
		}
	}
	s.replication.close()
	s.controlMu.Lock()
	defer s.controlMu.Unlock()
	s.control.quit()
}

// Stream implements mirror.Session.
func (s *session) Stream(ctx context.Context, h mirror.Handler) error {
	defer context.AfterFunc(ctx, func() { s.end(context.Cause(ctx)) })()
	if s.alive.Err() == nil {
		s.end(s.receive(h))
	}
	return context.Cause(s.alive)
}

// receive reads the stream until it fails.
func (s *session) receive(h mirror.Handler) (err error) {
	d, err := newDecoder(s, h)
	if err != nil {
		return err
	}
	defer d.close()
	defer func() { err = s.source.obstacle.note(s.origin.Generation, d.at.Position, err) }()
	w := s.replication.wire
	w.Patience = patience
	w.Idle = func() error {
		err := d.idle()
		if err != nil {
			s.end(err) // As it is, and not as a failure to read.
		}
		return err
	}
	for e := s.description; ; {
		if err := d.receive(e); err != nil {
			return err
		}
		if d.reached.Position+backlogSize < s.logEnd.Load() {
			w.AllowDelay(2 * database.GatherTime)
		} else {
			w.AllowDelay(0)
		}
		if e, err = s.replication.receiveEvent(); errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the stream has been silent for %v", patience)
		} else if err != nil {
			return fmt.Errorf("read the binlog: %w", err)
		}
	}
}
