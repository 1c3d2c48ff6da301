// Package mirror keeps tables of a database, exactly, in the grid.
//
// One goroutine, the applier, writes everything that a source puts in the grid. It stores a position
// in each hash slot together with the slot's data, by compare-and-set, so that after any failure the
// grid itself says what it has. Loads, repairs and checks are passes: each reads a snapshot while
// the stream goes on, and lays the changes streamed meanwhile over it.
package mirror

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

// Config describes the mirror of one source in one grid.
type Config struct {
	Product, Center string
	// Name is the source's name. Shards lists, in order, all the sources that feed the views; it may
	// be left out if this is the only one.
	Name   string
	Shards []string
	Source Source
	// Views are those that Source was made with, in the same order.
	Views []view.Definition
	Grid  grid.Options
	// Census is shared by the mirrors of all the Shards in the grid. It may be nil.
	Census *Census
	// SpillDir takes the rows of a load while they are sorted.
	SpillDir string
	// LoadRate limits the rows a second read from whole tables. Zero means no limit.
	LoadRate int
	// RollingShare is the share, from 0 to 1, of the keys changed in each RollingPeriod that are then
	// compared with the source. The period is a minute if it is zero.
	RollingShare  float64
	RollingPeriod time.Duration
	// FullCheck is when every view is compared and repaired, once a day.
	FullCheck Window
	Log       *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// gridStore is what the mirror needs of a grid. store.Store documents the methods.
type gridStore interface {
	Slots() int
	Slot(key []byte) int
	Tag(slot int) string

	ReadSlots(ctx context.Context) ([]store.Slot, error)
	Apply(ctx context.Context, calls []store.Call) error
	WaitForReplicas(ctx context.Context, limit time.Duration) (bool, error)
	Fetch(ctx context.Context, lookups []store.Lookup, visit func(int, store.Field)) error
	Scan(ctx context.Context, prefixes []string, visit func(key []byte) error) error

	Directory(ctx context.Context) ([]view.Descriptor, error)
	Publish(ctx context.Context, d view.Descriptor) error
	Withdraw(ctx context.Context, d view.Descriptor) error
	Announce(ctx context.Context, at view.Applied, lasts time.Duration) error
	Vouch(ctx context.Context, age time.Duration) error
	Announced(ctx context.Context, source string) (bool, error)
	Forget(ctx context.Context, source string) error
	NullKeys(ctx context.Context, name string) (int64, error)
	Evicts(ctx context.Context) (string, error)
	Close()
}

// A Mirror follows one source for as long as it runs. Its methods are safe for concurrent use.
type Mirror struct {
	config  Config
	log     *slog.Logger
	connect func(context.Context) (gridStore, error)
	// pieceSize is the weight at which a pass cuts its work into pieces.
	pieceSize int
	// rowLimit is the most bytes of a row.
	rowLimit int

	board    *board
	metrics  *metrics
	journal  *journal
	limiter  *rate.Limiter
	requests chan request

	// The fields below belong to whichever session is running.
	//
	// owned holds the views whose keys are known to be Siding's, even if the grid forgets it.
	owned map[string]bool
	// checked holds the start of the last window in which each view had its full check.
	checked map[string]time.Time
}

// New returns a Mirror, which does nothing until it is run.
func New(config Config) *Mirror {
	config.RollingPeriod = cmp.Or(config.RollingPeriod, time.Minute)
	if len(config.Shards) == 0 {
		config.Shards = []string{config.Name}
	}
	if config.Census == nil {
		config.Census = NewCensus()
	}
	m := &Mirror{
		config: config,
		log:    config.Log.With("source", config.Name, "center", config.Center),
		connect: func(ctx context.Context) (gridStore, error) {
			return store.Open(ctx, config.Grid, config.Name)
		},
		pieceSize: defaultPieceSize,
		rowLimit:  defaultRowLimit,
		journal:   newJournal(journalSize),
		requests:  make(chan request),
		checked:   map[string]time.Time{},
		owned:     map[string]bool{},
	}
	m.board = newBoard(config, m.log)
	m.metrics = newMetrics(config.Metrics, m.board)
	m.board.heldBack = m.metrics.heldBack
	if config.LoadRate > 0 {
		m.limiter = rate.NewLimiter(rate.Limit(config.LoadRate), max(1, config.LoadRate/20))
	}
	return m
}

// Status reports what the mirror is doing.
func (m *Mirror) Status() Status { return m.board.status() }

// A refusal is an error that trying again cannot mend.
type refusal struct{ error }

// standbyInterval is how often a standby tries the source's lock.
const standbyInterval = 500 * time.Millisecond

// Run follows the source until ctx ends, through any failure of the source or the grid. It returns
// an error only if going on would harm data that is not its own.
func (m *Mirror) Run(ctx context.Context) error {
	var pause backoff
	for {
		started := time.Now()
		err := m.follow(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if r, ok := errors.AsType[refusal](err); ok {
			return r.error
		}
		m.board.setPhase(HeldBack, err)
		if time.Since(started) > maxPause {
			pause = backoff{}
		}
		pause.wait(ctx)
	}
}

// openSource waits for the source's lock.
func (m *Mirror) openSource(ctx context.Context) (Session, error) {
	for {
		source, err := m.config.Source.Open(ctx)
		if !errors.Is(err, ErrLocked) {
			return source, err
		}
		if m.board.setPhase(Standby, nil); !clock.Sleep(ctx, standbyInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

// Drop deletes a product's views from the grid, and returns how many keys that was.
func Drop(ctx context.Context, options grid.Options, product string) (int64, error) {
	return store.Drop(ctx, options, product)
}
