package mysql

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/sidingdb/siding/internal/gtid"
	"github.com/sidingdb/siding/internal/mirror"
)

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
