package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// exitPoll bounds how long an exit goes unnoticed. An adopted process cannot be waited for.
	exitPoll = 25 * time.Millisecond
	// probeInterval is the time between health checks. Silence is counted in these intervals,
	// so that a pause of the agent itself is not held against the process.
	probeInterval = 250 * time.Millisecond
	// frozenProbes of silence with no work done get a process killed if another can take over.
	frozenProbes = 8
	// idleProbes of the same get any process killed.
	idleProbes = 40
	// busyProbes of silence get even a working process killed. One command on a huge key, or one
	// stalled disk write, can take many seconds, and a restart would only make that worse.
	busyProbes = 480

	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 30 * time.Second
	// stableAfter is how long a process must have been up for its next exit to count as a first.
	stableAfter = 10 * time.Second
	// failedAfter exits in a row are reported as a failure. Restarts go on regardless.
	failedAfter = 4
	// stopGrace leaves a primary time to wait for its replicas and sync its log.
	stopGrace = time.Minute
)

// State is how a watched process is doing.
type State string

// The states of a watched process.
const (
	Starting State = "starting" // launched or loading
	Up       State = "up"
	Silent   State = "silent" // running, but not answering
	Down     State = "down"   // about to be restarted
	Failed   State = "failed" // restarts do not help
)

// Health is what the watchdog knows of a process.
type Health struct {
	State    State  `json:"state"`
	PID      int    `json:"pid,omitempty"`
	Restarts int    `json:"restarts"`
	Problem  string `json:"problem,omitempty"`
}

// A program is what a watcher keeps running. Its methods are called one at a time.
type program interface {
	// prepare does whatever must come before a start, and returns the command line. It calls
	// waiting to say what holds it up.
	prepare(ctx context.Context, waiting func(reason string)) ([]string, error)
	// probe returns Up, Starting for a process that is alive but not ready, or Silent.
	probe(ctx context.Context) State
	// replaceable reports whether a process that is silent is better replaced at once. It alone may
	// be called during a probe.
	replaceable() bool
	close()
}

// A watcher keeps one process running.
type watcher struct {
	daemon  daemon
	program program
	log     *slog.Logger
	cancel  context.CancelFunc
	done    chan struct{}

	mu     sync.Mutex
	health Health
}

// watch adopts the directory's process or starts it, and restarts it until release is called.
func watch(d daemon, p program, log *slog.Logger) *watcher {
	ctx, cancel := context.WithCancel(context.Background())
	w := &watcher{daemon: d, program: p, log: log, cancel: cancel, done: make(chan struct{}), health: Health{State: Starting}}
	go func() {
		defer close(w.done)
		defer p.close()
		w.run(ctx)
	}()
	return w
}

// release stops watching, and leaves the process as it is.
func (w *watcher) release() {
	w.cancel()
	<-w.done
}

// stop ends the process cleanly.
func (w *watcher) stop() error {
	w.release()
	return w.daemon.end(syscall.SIGTERM, stopGrace)
}

// kill ends the process at once, and returns when the watcher has noticed.
func (w *watcher) kill(ctx context.Context) error {
	before := w.status()
	if w.daemon.signal(syscall.SIGKILL) {
		for w.status().Restarts == before.Restarts && clock.Sleep(ctx, exitPoll) {
		}
	}
	return ctx.Err()
}

// awaitUp waits until a process answers, or restarts have proved useless.
func awaitUp(ctx context.Context, w *watcher) error {
	if w == nil {
		return errors.New("the process is not being watched")
	}
	for {
		switch health := w.status(); {
		case health.State == Up:
			return nil
		case health.State == Failed:
			return w.failure()
		case !clock.Sleep(ctx, exitPoll):
			return ctx.Err()
		}
	}
}

func (w *watcher) failure() error {
	return fmt.Errorf("the process in %s does not start: %s", w.daemon, w.status().Problem)
}

func (w *watcher) status() Health {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.health
}

func (w *watcher) update(change func(*Health)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.health)
}

func (w *watcher) run(ctx context.Context) {
	if w.daemon.running() {
		w.log.Info("adopted a running process", "pid", w.daemon.pid())
	}
	var notBefore time.Time
	for exits := 0; ; {
		var upFor time.Duration
		problem := w.launch(ctx, notBefore)
		if problem == nil {
			upFor, problem = w.monitor(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		if upFor >= stableAfter {
			exits = 0
		}
		exits++
		notBefore = time.Now().Add(backoff(exits))
		state, level := Down, slog.LevelWarn
		if exits >= failedAfter && upFor == 0 {
			state, level = Failed, slog.LevelError
		}
		w.log.Log(ctx, level, "restarting a process", "in", backoff(exits), "times", exits, "reason", problem)
		w.update(func(h *Health) { *h = Health{State: state, Restarts: h.Restarts + 1, Problem: problem.Error()} })
	}
}

func backoff(exits int) time.Duration { return clock.Backoff(firstBackoff, exits-1, maxBackoff) }

// launch prepares before it backs off, since preparing is what promotes a replica.
func (w *watcher) launch(ctx context.Context, notBefore time.Time) error {
	if w.daemon.running() {
		return nil
	}
	argv, err := w.program.prepare(ctx, func(reason string) {
		w.update(func(h *Health) { h.Problem = reason })
	})
	if clock.Sleep(ctx, time.Until(notBefore)); ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	return w.daemon.start(argv)
}

// monitor returns once the process has gone, with the time for which it was up and what happened.
func (w *watcher) monitor(parent context.Context) (time.Duration, error) {
	ctx, exited := context.WithCancel(parent)
	var polling sync.WaitGroup
	defer polling.Wait()
	defer exited()
	polling.Go(func() {
		defer exited()
		for w.daemon.running() && clock.Sleep(ctx, exitPoll) {
		}
	})

	var firstUp time.Time
	var quiet silence
	problem := "it exited"
	for ctx.Err() == nil {
		state := w.ask(ctx, func() {
			w.report(ctx, Silent)
			if quiet.add(w.daemon.activity(ctx)).hung(w.program.replaceable()) {
				problem = fmt.Sprintf("it was killed after %v of silence", time.Duration(quiet.probes)*probeInterval)
				w.daemon.signal(syscall.SIGKILL)
			}
		})
		if state == Silent {
			continue
		}
		quiet = silence{}
		if w.report(ctx, state); state == Up && firstUp.IsZero() {
			firstUp = time.Now()
		}
		if firstUp.IsZero() {
			clock.Sleep(ctx, exitPoll)
		} else {
			clock.Sleep(ctx, probeInterval)
		}
	}
	var upFor time.Duration
	if !firstUp.IsZero() {
		upFor = time.Since(firstUp)
	}
	return upFor, fmt.Errorf("%s; its log ends:\n%s", problem, w.daemon.logTail())
}

// ask probes once, and calls silent for each interval without an answer. The probe itself has no
// time limit, so a late answer counts: it may be the agent that is slow.
func (w *watcher) ask(ctx context.Context, silent func()) State {
	answer := make(chan State, 1)
	go func() { answer <- w.program.probe(ctx) }()
	for {
		select {
		case state := <-answer:
			if state == Silent && clock.Sleep(ctx, probeInterval) {
				silent()
			}
			return state
		case <-time.After(probeInterval):
			silent()
		}
	}
}

func (w *watcher) report(ctx context.Context, state State) {
	pid := w.daemon.pid()
	w.update(func(h *Health) {
		switch {
		case ctx.Err() != nil:
		case state == Up:
			h.State, h.PID, h.Problem = Up, pid, ""
		case h.State != Failed:
			h.State, h.PID = state, pid
		}
	})
}

// silence counts unanswered probes in a row.
type silence struct {
	probes int
	idle   int // the latest of them during which the process did no work
	cpu    float64
}

func (s *silence) add(cpuSeconds float64, busy bool) *silence {
	if busy || s.probes > 0 && cpuSeconds != s.cpu {
		s.idle = 0
	} else {
		s.idle++
	}
	s.probes++
	s.cpu = cpuSeconds
	return s
}

func (s *silence) hung(replaceable bool) bool {
	return replaceable && s.idle >= frozenProbes || s.idle >= idleProbes || s.probes >= busyProbes
}
