package mysql

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/gtid"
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

// resume asks for the log: from the bookmark if that is usable, or else from a new one at its end.
func (s *session) resume(ctx context.Context) error {
	if s.source.config.Prepare {
		if err := s.source.prepare(ctx, s.control); err != nil {
			return err
		}
	}
	b, err := s.source.readBookmark(ctx, s.control)
	if isMissing(err) {
		return fmt.Errorf("table %s does not exist; run `siding up --prepare`, or the SQL that `siding check` prints", bookmarkTable)
	} else if err != nil {
		return fmt.Errorf("read the bookmark: %w", err)
	}
	files, err := readLogFiles(ctx, s.control)
	if err != nil {
		return err
	}
	gap := b.gap(s.server, files)
	if gap == "" {
		gap, err = s.resumeAt(ctx, *b, files)
	}
	if gap != "" && err == nil {
		err = s.startAtEnd(ctx)
	}
	if err != nil {
		return err
	}
	if s.trail.begun, err = gtid.Parse(s.origin.Executed); err != nil {
		return err
	}
	from := s.origin.Acknowledged.Position
	s.written = checkpoint{bookmark: s.origin}
	s.trail.checkpoints, s.trail.altered, s.trail.mustSee = []checkpoint{s.written}, s.origin.Altered, from
	s.start = mirror.Start{Generation: s.origin.Generation, Acknowledged: from, End: from, Gap: gap}
	if gap == "" {
		// A server that was restored from a snapshot goes on in a new file. The end of the last file that
		// it knows to have been read then tells the mirror that the grid is ahead.
		s.start.End = max(from, files[s.origin.NewestFile].end)
	}
	for _, f := range files {
		s.logEnd.Store(max(s.logEnd.Load(), f.end))
	}
	return nil
}

// resumeAt returns a gap if the binlog turns out to be damaged or to lack changes, or the bookmark's
// file to be another of the same number.
func (s *session) resumeAt(ctx context.Context, b bookmark, files logFiles) (gap string, err error) {
	if gap := s.source.obstacle.gap(b.Generation); gap != "" {
		return gap, nil
	}
	committed, err := readGTIDs(ctx, s.control)
	if err != nil {
		return "", err
	}
	executed, err := gtid.Parse(b.Executed)
	if err != nil || !committed.Contains(executed) {
		return logReplaced, nil
	}
	unlogged, err := readUnlogged(ctx, s.control)
	if err != nil {
		return "", err
	}
	if !executed.Contains(unlogged) && unlogged.String() != b.Unlogged {
		return tookUnlogged, nil
	}
	if !files.has(b.ReplayFrom.Position) {
		b.ReplayFrom = b.Acknowledged
	}
	if err := s.requestLog(ctx, files[fileOf(b.ReplayFrom.Position)].name, b.ReplayFrom.Position); err != nil {
		return "", s.source.obstacle.note(b.Generation, b.ReplayFrom.Position, err)
	}
	if s.origin = b; s.description.time != b.ReplayFrom.Created {
		return logReplaced, nil
	}
	return "", nil
}

// startAtEnd makes a new bookmark. Its GTID set must have all before its position, but MySQL adds to
// the set only at the commit; so a write goes between, which commits after all those. The set may then
// have later ones too, which is harmless: no view is served before a load that sees them.
func (s *session) startAtEnd(ctx context.Context) error {
	status, err := s.server.readLogStatus(ctx, s.control)
	if err != nil {
		return err
	}
	if err := s.requestLog(ctx, status.file, status.end); err != nil {
		return err
	}
	at := place{status.end, s.description.time}
	s.origin = bookmark{Server: s.server.identity(), Acknowledged: at, ReplayFrom: at, NewestFile: fileOf(at.Position)}
	if err := s.source.writeBookmark(ctx, s.control, s.origin); err != nil {
		return err
	}
	executed, err := readGTIDs(ctx, s.control)
	if err != nil {
		return err
	}
	unlogged, err := readUnlogged(ctx, s.control)
	if err != nil {
		return err
	}
	if !executed.Contains(unlogged) {
		s.origin.Unlogged = unlogged.String()
	}
	s.origin.Generation, s.origin.Executed = "binlog-"+rand.Text(), executed.String()
	return s.source.writeBookmark(ctx, s.control, s.origin)
}

func (s *session) requestLog(ctx context.Context, file string, position uint64) (err error) {
	s.replication.quit()
	if s.replication, err = s.connect(ctx); err == nil {
		s.description, err = requestLog(ctx, s.replication, s.source.serverID, file, offsetOf(position))
	}
	return err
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
