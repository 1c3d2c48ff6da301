package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	loopback = "127.0.0.1"
	// formTimeout bounds the joining of empty servers, which takes two seconds.
	formTimeout = 2 * time.Minute
)

// ErrNoLocalGrid means that a directory has never held a local grid.
var ErrNoLocalGrid = errors.New("the local grid has not been started yet")

// LocalConfig describes a local grid. Groups, Replicas and Port count only when it is first made.
type LocalConfig struct {
	Dir      string
	Groups   int // zero means one
	Replicas int // of each group
	Port     int // the first server's; zero means free ports
	Log      *slog.Logger
}

// Local is a cluster on loopback, whose servers this process watches.
type Local struct{ *Host }

// StartLocal makes the grid, or starts or adopts the one in the directory, and waits until it
// serves. Run must follow.
func StartLocal(ctx context.Context, config LocalConfig) (*Local, error) {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	host, err := lockHost(HostConfig{
		Dir: config.Dir, IP: loopback, Port: config.Port, Log: config.Log,
		// There is no other host to lose, so a vote could only be a false alarm on a busy machine.
		Settings: map[string]string{"cluster-node-timeout": "30000"},
	})
	if err != nil {
		return nil, fmt.Errorf("start the local grid: %w", err)
	}
	l := &Local{host}
	if err := l.start(ctx, config); err != nil {
		return nil, errors.Join(fmt.Errorf("start the local grid: %w", err), l.Stop())
	}
	return l, nil
}

func (l *Local) start(ctx context.Context, config LocalConfig) error {
	wanted := localState{Password: rand.Text(), Groups: max(config.Groups, 1), Replicas: config.Replicas, Port: config.Port}
	made := l.state.Local
	if made == nil || !made.Formed {
		if err := l.discard(); err != nil {
			return err
		}
		return l.form(ctx, wanted)
	}
	if made.Groups != wanted.Groups || made.Replicas != wanted.Replicas || made.Port != wanted.Port {
		config.Log.Warn("grid.local has changed, but it only shapes a new grid; change this one with `siding grid`", "dir", l.config.Dir)
	}
	l.config.Auth.Password = made.Password
	l.watchAll()
	return l.awaitServing(ctx)
}

// discard removes the servers of a grid that was never finished, and so never used.
func (l *Local) discard() error {
	if l.state.Local == nil && len(l.state.Servers) > 0 {
		return fmt.Errorf("%s holds an agent's servers; use another data directory", l.config.Dir)
	}
	for _, a := range l.state.Servers {
		if err := l.wipe(a.Name); err != nil {
			return err
		}
	}
	l.state = state{}
	return nil
}

func (l *Local) form(ctx context.Context, made localState) error {
	ctx, cancel := context.WithTimeout(ctx, formTimeout)
	defer cancel()
	l.config.Auth.Password = made.Password
	l.state.Local = &made
	size := 1 + made.Replicas
	for i := range made.Groups * size {
		if err := l.assign(strconv.Itoa(i + 1)); err != nil {
			return err
		}
	}
	var conns []*server.Conn
	for _, s := range l.Servers() {
		if err := awaitUp(ctx, l.watcher(s.Name)); err != nil {
			return err
		}
		conn := server.NewConn(s.Addr, l.config.Auth)
		defer conn.Close()
		conns = append(conns, conn)
	}
	if err := server.Form(ctx, slices.Collect(slices.Chunk(conns, size))); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.save(func(s *state) { s.Local.Formed = true })
}

// awaitServing waits until every slot is served. Loading takes as long as the data is large, so
// there is no time limit. A replica that does not start holds nothing up.
func (l *Local) awaitServing(ctx context.Context) error {
	for report := time.Now().Add(5 * time.Second); ; {
		var served, owned int
		for _, s := range l.Servers() {
			view, err := server.SavedView(l.serverDir(s.Name))
			if s.State == Failed && (err != nil || len(view.Myself().Slots) > 0) {
				return l.watcher(s.Name).failure()
			}
			if owned += server.Count(view.Myself().Slots); s.State == Up {
				served += l.slotsServed(ctx, s.Addr)
			}
		}
		if served == server.HashSlots {
			return nil
		}
		if time.Now().After(report) {
			if owned < server.HashSlots {
				return fmt.Errorf("some of its files are gone; restore them, or delete %s to start with an empty grid", l.config.Dir)
			}
			report = time.Now().Add(30 * time.Second)
			l.config.Log.Info("waiting for the local grid to load its data", "hash_slots_served", served, "dir", l.config.Dir)
		}
		if !clock.Sleep(ctx, 2*exitPoll) {
			return ctx.Err()
		}
	}
}

func (l *Local) slotsServed(ctx context.Context, addr string) int {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn := server.NewConn(addr, l.config.Auth)
	defer conn.Close()
	view, err := conn.Nodes(ctx)
	if err != nil || conn.Serving(ctx) != nil {
		return 0
	}
	return server.Count(view.Myself().Slots)
}

// Options says how to reach the grid.
func (l *Local) Options() grid.Options {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.options()
}

// Run keeps the servers running until ctx ends, and then stops them cleanly.
func (l *Local) Run(ctx context.Context) error {
	<-ctx.Done()
	return l.Stop()
}

// LocalOptions says how to reach the local grid in a directory, and starts nothing. If there is
// none, the error is ErrNoLocalGrid.
func LocalOptions(dir string) (grid.Options, error) {
	s, err := stateIn(dir).Read()
	if err == nil && (s.Local == nil || !s.Local.Formed) {
		return grid.Options{}, ErrNoLocalGrid
	}
	if err != nil {
		return grid.Options{}, fmt.Errorf("find the local grid: %w", err)
	}
	return s.options(), nil
}

func (s state) options() grid.Options {
	options := grid.Options{Password: s.Local.Password}
	for _, a := range s.Servers {
		options.Addrs = append(options.Addrs, loopback+":"+strconv.Itoa(a.Port))
	}
	return options
}
