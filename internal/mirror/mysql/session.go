package mysql

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

const (
	// heartbeat is the interval of the server's signs of life, and of looks at its state.
	heartbeat = time.Second
	// answerTimeout is how long the server may take over a trivial command before it counts as gone.
	answerTimeout = 15 * time.Second
)

var errClosed = errors.New("the session is closed")

// A session implements mirror.Session.
type session struct {
	source *Source
	// alive ends with the session, and so ends all its calls.
	alive context.Context
	end   context.CancelCauseFunc
	// watching counts the goroutine that keeps the lock.
	watching sync.WaitGroup

	server     *server
	collations map[uint64]string
	start      mirror.Start
	// origin is the bookmark that the stream starts from, and description the first event of its file.
	origin      bookmark
	description event
	replication *conn
	pool        pool

	// controlMu guards the two fields below it. control holds the lock, and losing it ends the session.
	controlMu sync.Mutex
	control   *conn
	written   checkpoint

	// catalogMu is held while the catalog is read, so that it never goes back in time.
	catalogMu sync.Mutex
	catalog   atomic.Pointer[catalog]
	trail     trail
	// logEnd is the latest that is known.
	logEnd atomic.Uint64
}

// Open implements mirror.Source.
func (s *Source) Open(ctx context.Context) (mirror.Session, error) {
	opened := &session{source: s}
	opened.pool.connect = opened.connect
	opened.alive, opened.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := opened.open(ctx); err != nil {
		opened.Close()
		return nil, fmt.Errorf("open source %s: %w", s.config.Name, err)
	}
	return opened, nil
}

func (s *session) open(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 4*answerTimeout)
	defer cancel()
	if s.control, err = connect(ctx, s.source.target); err != nil {
		return err
	}
	if s.server, err = readServer(ctx, s.control); err != nil {
		return err
	}
	if err := database.Require(s.server.requirements()); err != nil {
		return err
	}
	if err := s.source.takeLock(ctx, s.control); err != nil {
		return err
	}
	if s.collations, err = readCollations(ctx, s.control); err != nil {
		return err
	}
	if err := s.resume(ctx); err != nil {
		return err
	}
	if err := s.control.exec(ctx, fmt.Sprint("SET wait_timeout = ", database.LockTimeout.Seconds())); err != nil {
		return err
	}
	s.watching.Go(s.watch)
	_, err = s.refresh(ctx)
	return err
}

// connect rejects a connection that has reached another server. One server's snapshots must never be
// mixed with another's log.
func (s *session) connect(ctx context.Context) (*conn, error) {
	c, err := connect(ctx, s.source.target)
	if err != nil {
		return nil, err
	}
	reached, err := readServer(ctx, c)
	if err == nil && reached.instance() != s.server.instance() {
		err = errors.New("the URL now leads to another server")
		s.end(err)
	}
	if err != nil {
		c.quit()
		return nil, err
	}
	return c, nil
}

// Start implements mirror.Session.
func (s *session) Start() mirror.Start { return s.start }

// withControl ends the session if the connection breaks. No caller's context bounds f, since
// cancelling it would break the connection.
func (s *session) withControl(f func(context.Context) error) error {
	s.controlMu.Lock()
	defer s.controlMu.Unlock()
	if s.alive.Err() != nil {
		return context.Cause(s.alive)
	}
	ctx, cancel := context.WithTimeout(s.alive, answerTimeout)
	defer cancel()
	err := f(ctx)
	if s.control.broken {
		s.end(fmt.Errorf("lost the server: %w", err))
	}
	return err
}

// look ends the session if the server has stepped down, so that the next finds the new primary.
func (s *session) look(ctx context.Context) error {
	writable, err := s.control.value(ctx, "SELECT @@global.read_only IN ('0', 'OFF')")
	if err == nil && writable != "1" {
		err = errors.New(readOnly)
		s.end(err)
	}
	return err
}

// Acknowledge implements mirror.Session. It need not wait until transactions are visible, since the
// reads of any later session do.
func (s *session) Acknowledge(_ context.Context, commit uint64) error {
	return s.withControl(func(ctx context.Context) error {
		if next := s.trail.advance(commit); next.worthWriting(s.written) {
			return s.write(ctx, next, s.written.NewestFile)
		}
		return s.look(ctx)
	})
}

// noteFile must be called before anything is delivered from a file.
func (s *session) noteFile(file uint64) error {
	return s.withControl(func(ctx context.Context) error {
		if file <= s.written.NewestFile {
			return nil
		}
		return s.write(ctx, s.written, file)
	})
}

func (s *session) write(ctx context.Context, next checkpoint, newestFile uint64) error {
	next.NewestFile = newestFile
	err := s.source.writeBookmark(ctx, s.control, next.bookmark)
	if err == nil {
		s.written = next
	}
	return err
}

// use lends f a connection, and a context that also ends with the session.
func (s *session) use(ctx context.Context, f func(context.Context, *conn) error) error {
	ctx, done := clock.Within(ctx, s.alive)
	defer done()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return s.pool.use(ctx, func(c *conn) error { return f(ctx, c) })
}

// Marker implements mirror.Session. A transaction is in the binlog before it is visible, so the end
// of the binlog serves, and nothing is written.
func (s *session) Marker(ctx context.Context) (position uint64, err error) {
	err = s.use(ctx, func(ctx context.Context, c *conn) error {
		status, err := s.server.readLogStatus(ctx, c)
		if position = status.end; err == nil {
			s.logEnd.Store(position)
		}
		return err
	})
	return position, err
}

// Log implements mirror.Session.
func (s *session) Log(ctx context.Context) (mirror.Log, error) {
	end, err := s.Marker(ctx)
	return mirror.Log{End: end}, err
}

// Close implements mirror.Session. It makes calls in progress fail.
func (s *session) Close() {
	s.end(errClosed)
	s.watching.Wait()
	if s.replication != nil {
		s.replication.close()
	}
	s.controlMu.Lock()
	s.control.quit()
	s.controlMu.Unlock()
	s.pool.close()
}
