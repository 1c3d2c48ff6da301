package view

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// directoryInterval bounds how long a change goes unseen that no mark shows, such as a new label
// of an enum.
const directoryInterval = time.Second

// A Reader answers questions about the views in a grid: wholly, or with an error. Its methods append
// rows to a buffer as JSON, and may be called concurrently while Run is running.
type Reader struct {
	client    *grid.Client
	positions positions
	// room is counted in rows. See roomRows.
	room      *semaphore.Weighted
	directory atomic.Pointer[directory]
	// turn is held while the directory is loaded. loads counts the loads that have begun.
	turn  chan struct{}
	loads atomic.Uint64
}

// A directory is the outcome of one load.
type directory struct {
	load  uint64
	views map[string]*published
}

// published is a Descriptor with what every read would otherwise derive from it.
type published struct {
	*Descriptor
	rowPrefix       string
	pointerPrefixes []string
	// slotKeys has the SlotKey of each source.
	slotKeys []struct{ beforeTag, afterTag string }
	// markField is encoded as an argument. markStart starts every mark of this layout.
	markField, markStart []byte
}

func publish(d *Descriptor) *published {
	v := &published{
		Descriptor: d,
		rowPrefix:  RowPrefix(d.Name),
		markField:  resp.AppendBulk(nil, MarkField(d.Name)),
		markStart:  []byte(NewMark(d.Layout, "")),
	}
	for _, column := range d.Lookups {
		v.pointerPrefixes = append(v.pointerPrefixes, PointerPrefix(d.Name, column.Name))
	}
	for _, source := range d.Sources {
		before, after, _ := strings.Cut(SlotKey("\x00", source), "\x00")
		v.slotKeys = append(v.slotKeys, struct{ beforeTag, afterTag string }{before, after})
	}
	return v
}

// NewReader returns a Reader of the client's grid.
func NewReader(client *grid.Client) *Reader {
	r := &Reader{client: client, room: semaphore.NewWeighted(roomRows), turn: make(chan struct{}, 1)}
	r.positions = positions{client: client, arrived: clock.NewBell(), waiters: map[*waiter]struct{}{}}
	r.directory.Store(new(directory))
	return r
}

// Run keeps the descriptors current and watches positions for Wait, until ctx ends.
func (r *Reader) Run(ctx context.Context) {
	var polling sync.WaitGroup
	defer polling.Wait()
	polling.Go(func() { r.positions.run(ctx) })
	for clock.Sleep(ctx, directoryInterval) {
		// A read that needs a newer directory loads it too, and reports the failure.
		bounded, cancel := context.WithTimeout(ctx, directoryInterval)
		_, _ = r.reload(bounded)
		cancel()
	}
}

// reload returns the views as they were at some time after it was called. Callers share loads.
func (r *Reader) reload(ctx context.Context) (map[string]*published, error) {
	begun := r.loads.Load()
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, failure(ctx.Err(), "the grid did not give %s in time", Directory)
	}
	if current := r.directory.Load(); current.load > begun {
		return current.views, nil
	}
	fresh := &directory{load: r.loads.Add(1), views: map[string]*published{}}
	descriptors, err := LoadDirectory(ctx, r.client)
	if errors.Is(err, ErrFormat) {
		r.directory.Store(new(directory))
	}
	if err != nil {
		return nil, err
	}
	for name, d := range descriptors {
		fresh.views[name] = publish(d)
	}
	r.directory.Store(fresh)
	return fresh.views, nil
}

// with calls read with the view's descriptor. If the outcome may be due to an old descriptor, it
// loads the directory, and calls read again if the layout has changed.
func (r *Reader) with(ctx context.Context, name string, read func(*published) error) error {
	v := r.directory.Load().views[name]
	for {
		err := errMark
		if v != nil && v.Layout != "" && len(v.Sources) > 0 {
			if err = read(v); err == nil || !errors.Is(err, errMark) && !errors.Is(err, ErrQuery) {
				return err
			}
		}
		views, loadErr := r.reload(ctx)
		fresh := views[name]
		switch {
		case loadErr != nil:
			return loadErr
		case fresh == nil:
			return absent(name)
		case v == nil || fresh.Layout != v.Layout || !slices.Equal(fresh.Sources, v.Sources):
			v = fresh
		case errors.Is(err, errMark):
			return fresh.incomplete()
		default:
			return err
		}
	}
}

func absent(name string) error { return failure(ErrUnknown, "view %q is not in the grid", name) }

// Ready returns nil if the named views are all Ready and their sources are being followed.
// With no names it judges the views that the grid has, of which there must be one.
func (r *Reader) Ready(ctx context.Context, names []string) error {
	sources, err := r.readySources(ctx, names)
	if err != nil {
		return err
	}
	applied := map[string]position{}
	for _, source := range sources {
		applied[source] = position{}
	}
	if err := readPositions(ctx, r.client, applied); err != nil {
		return err
	}
	for _, source := range sources {
		if !applied[source].followed {
			return failure(ErrIncomplete, "source %q is not being followed", source)
		}
	}
	return nil
}
