package cdr

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

const (
	// maxLanes is how many goroutines share one file. Beyond it, the part that they cannot share rules.
	maxLanes = 4
	// maxReasons bounds the kinds of fault that one file's entry tells apart.
	maxReasons = 50
	// itemHeader starts each item of a unit's lines: a fate, the record's offset, and the length of the rest.
	// That is a line of the file of rejects, or for a written record what router.appendLines gives.
	itemHeader = 1 + 8 + 4
)

// cutItem takes the first of some items.
func cutItem(items []byte) (f fate, offset int64, content, rest []byte) {
	end := itemHeader + binary.LittleEndian.Uint32(items[9:])
	return fate(items[0]), int64(binary.LittleEndian.Uint64(items[1:])), items[itemHeader:end], items[end:]
}

// read turns the job's records into items of its unit. A file that cannot be read to its end is set aside.
func (j *job) read(ctx context.Context) error {
	j.out, j.mended = j.newSink(j.action == ledger.Reprocess), j.newSink(true)
	source, err := j.openBlocks()
	if err == nil {
		defer source.Close()
		err = j.readBlocks(ctx, source)
	}
	if r, isFile := source.(*format.Reader); isFile && err == nil {
		err = cmp.Or(r.Verify(), j.describe(r))
	}
	if err == nil {
		err = cmp.Or(j.mend(true), j.out.close(j.unit.disk), j.mended.close(j.unit.disk))
	}
	if _, unreadable := errors.AsType[*format.FileError](err); unreadable || errors.Is(err, errTooManyPlaces) {
		j.setAside(err.Error())
		return nil
	}
	return err
}

func (j *job) newSink(corrects bool) *sink {
	u := j.unit
	return &sink{places: &j.places, corrects: corrects, newFile: func() string {
		u.dealt = append(u.dealt, filepath.Join(u.staging, u.session.Name()))
		return u.dealt[len(u.dealt)-1]
	}}
}

func (j *job) setAside(reason string) {
	e := j.entry
	e.Balance, e.Note, e.Last, e.Opening, j.cuts = ledger.Balance{Status: ledger.SetAside}, reason, e.After, "", nil
}

// readBlocks has several lanes translate blocks at once, if there are processors to spare, and hands
// their results to the unit in the file's order.
func (j *job) readBlocks(ctx context.Context, source blocks) error {
	count := 1
	if j.content != nil && j.content.Size() > unitBytes/4 {
		count = min(max(cores()/max(len(j.unit.reading), 1), 1), maxLanes)
	}
	var mu sync.Mutex // guards source, ended and turn
	ended, turn := false, make(chan struct{})
	close(turn)
	next := func(b *format.Block) (before, done chan struct{}, err error) {
		mu.Lock()
		defer mu.Unlock()
		if ended {
			return nil, nil, io.EOF
		}
		err = source.Next(b)
		ended, before, turn = err != nil, turn, make(chan struct{})
		return before, turn, err
	}
	group, ctx := errgroup.WithContext(ctx)
	for range count {
		group.Go(func() error {
			l := newLane(j)
			defer l.free()
			for {
				before, done, err := next(&l.block)
				if errors.Is(err, io.EOF) {
					return nil
				}
				if err == nil {
					err = l.translate()
				}
				if err != nil {
					return err
				}
				select {
				case <-before:
				case <-ctx.Done():
				}
				if err := j.unit.alive(ctx); err != nil {
					return err
				}
				if err := j.absorb(l); err != nil {
					return err
				}
				full := append(j.out.take(), j.mended.take()...)
				close(done)
				if err := full.write(j.unit.disk); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

// absorb adds a lane's results to the unit.
func (j *job) absorb(l *lane) error {
	u, e := j.unit, j.entry
	for i, seen := range l.seams {
		j.seams[i].merge(seen)
	}
	if l.records == 0 {
		return nil
	}
	if err := j.mend(false); err != nil {
		return err
	}
	u.withdrawn = append(u.withdrawn, l.withdrawn...)
	for items, text := l.items, l.router.text; len(items) > 0; {
		f, offset, heads, rest := cutItem(items)
		if items = rest; f == written {
			text = j.sinkFor(offset).deal(heads, text)
		}
	}
	if u.records == j.first {
		j.start = l.start
	}
	if !j.replays {
		last := l.last
		e.Last = &last
	}
	for _, fault := range l.faults {
		if e.Reasons == nil {
			e.Reasons = map[string]int64{}
		}
		if len(e.Reasons) >= maxReasons && e.Reasons[fault] == 0 {
			fault = "other"
		}
		e.Reasons[fault]++
	}
	if _, err := u.lines.Add(l.items); err != nil {
		return err
	}
	for _, item := range l.identities {
		item.N += u.records << 1
		if err := u.identities.Add(item); err != nil {
			return err
		}
	}
	from := uint64(0)
	for _, session := range l.sessions {
		part := l.parts[from:session.N]
		binary.LittleEndian.PutUint64(part[4:], u.records+binary.LittleEndian.Uint64(part[4:]))
		at, err := u.parts.Add(part)
		if err == nil {
			err = u.sessions.Add(hashes.Item{Hash: session.Hash, N: uint64(at)})
		}
		if err != nil {
			return err
		}
		from = session.N
	}
	u.records += l.records
	return nil
}
