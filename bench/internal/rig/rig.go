// Package rig sets the siding binary between a database and a grid, for the benchmarks of mirroring.
package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

// A Shape is one way to set up the view, the grid and the way between them.
type Shape struct {
	Name   string
	Lookup bool
	Grid   stack.GridConfig
	// Queue is a broker's URL, or empty for the direct path.
	Queue string
	// Source is the URL of contacts to mirror in place of the Database's, or empty.
	Source string
	// Sources and Views, if set, are the YAML of those sections in place of the contacts'.
	Sources, Views string
	// Proxy has the process run a proxy too.
	Proxy bool
}

// A Rig is a grid of one shape, and a configuration of Siding that mirrors the contacts into it.
type Rig struct {
	Shape Shape

	binary  string
	db      *Database
	servers *stack.Grid
	client  *grid.Client
	dir     string
	api     *freeport.Port
	proxy   *freeport.Port
	process *stack.Process
}

// StartGrid starts a grid with the settings that every contender gets.
func StartGrid(ctx context.Context, config stack.GridConfig) (*stack.Grid, error) {
	config.Settings = map[string]string{"hash-max-listpack-value": "256", "client-output-buffer-limit": "replica 0 0 0"}
	return stack.StartGrid(ctx, config)
}

// New starts a grid and configures Siding, which it does not start. Call Close.
func New(ctx context.Context, binary string, db *Database, s Shape) (_ *Rig, err error) {
	r := &Rig{Shape: s, binary: binary, db: db}
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if r.dir, err = os.MkdirTemp("", "siding-bench-mirror-"); err != nil {
		return nil, err
	}
	if r.api, err = freeport.Reserve(); err != nil {
		return nil, err
	}
	if r.proxy, err = freeport.Reserve(); err != nil {
		return nil, err
	}
	if r.servers, err = StartGrid(ctx, s.Grid); err != nil {
		return nil, err
	}
	if r.client, err = grid.Connect(ctx, grid.Options{Addrs: r.servers.Addrs()}); err != nil {
		return nil, err
	}
	return r, r.Configure("")
}

// Close stops Siding and the grid.
func (r *Rig) Close() {
	r.Stop()
	if r.client != nil {
		r.client.Close()
	}
	if r.servers != nil {
		r.servers.Close()
	}
	for _, port := range []*freeport.Port{r.api, r.proxy} {
		if port != nil {
			port.Release()
		}
	}
	_ = os.RemoveAll(r.dir)
}

// Configure writes the configuration, with the given settings in its mirror section.
func (r *Rig) Configure(mirror string) error {
	lookups := ""
	if r.Shape.Lookup {
		lookups = "id_no"
	}
	sources := cmp.Or(r.Shape.Sources, fmt.Sprintf("{main: %q}", cmp.Or(r.Shape.Source, r.db.URL())))
	views := cmp.Or(r.Shape.Views, fmt.Sprintf("{contacts: {key: username, lookups: [%s]}}", lookups))
	text := fmt.Sprintf(`product: %s
sources: %s
views: %s
grid: {addrs: [%s]}
api: {listen: %q}
console: {listen: "127.0.0.1:0"}
mirror: {full_check: off, %s}
`, r.Shape.Name, sources, views, strings.Join(r.servers.Addrs(), ", "), r.api.Addr(), mirror)
	if r.Shape.Queue != "" {
		text += fmt.Sprintf("queue: %q\n", r.Shape.Queue)
	}
	if r.Shape.Proxy {
		text += fmt.Sprintf("proxy: {listen: %q}\n", r.proxy.Addr())
	}
	return os.WriteFile(filepath.Join(r.dir, "siding.yaml"), []byte(text), 0o600)
}

// Command returns a command of Siding's under the rig's configuration.
func (r *Rig) Command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, r.binary, append(args, "-c", filepath.Join(r.dir, "siding.yaml"))...)
}

// Start starts `siding up`, without waiting for it.
func (r *Rig) Start(ctx context.Context) (err error) {
	r.process, err = stack.StartProcess(r.Command(ctx, "up", "--prepare"), filepath.Join(r.dir, "log"), syscall.SIGKILL)
	return err
}

// Up starts `siding up` and waits until /readyz says yes.
func (r *Rig) Up(ctx context.Context) error {
	if err := r.Start(ctx); err != nil {
		return err
	}
	return r.poll(ctx, func() bool {
		response, err := http.Get("http://" + r.api.Addr() + "/readyz")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}

// Pid is the process ID of `siding up`.
func (r *Rig) Pid() int { return r.process.Pid() }

// API is where `siding up` serves HTTP.
func (r *Rig) API() string { return r.api.Addr() }

// Proxy is where the proxy of `siding up` listens, if the shape has one.
func (r *Rig) Proxy() string { return r.proxy.Addr() }

// Servers are the grid's.
func (r *Rig) Servers() []*stack.Server { return r.servers.Servers() }

// Stop ends `siding up`.
func (r *Rig) Stop() { r.process.End(syscall.SIGTERM) }

// poll waits for a condition for as long as Siding runs.
func (r *Rig) poll(ctx context.Context, met func() bool) error {
	for !met() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !r.process.Running() {
			return errors.New("siding has ended:\n" + r.process.Log())
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

// Reach waits until the grid has the log up to a position.
func (r *Rig) Reach(ctx context.Context, end pglogrepl.LSN) error {
	key := view.AppliedKey("main")
	return r.poll(ctx, func() bool {
		reply, _ := r.client.Command(ctx, grid.Slot(key), "GET", key)
		applied, _ := view.ParseApplied(string(reply.Bytes()))
		return applied.Commit >= uint64(end)
	})
}

// Do runs a command of Siding's against the running process.
func (r *Rig) Do(ctx context.Context, args ...string) error { return Output(r.Command(ctx, args...)) }

// Output runs a command, and puts its output in the error if it fails.
func Output(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, out)
	}
	return nil
}

// Rate runs work, and returns the thousands of things a second that it did.
func Rate(things int, work func() error) (float64, error) {
	started := time.Now()
	err := work()
	return float64(things) / 1000 / time.Since(started).Seconds(), err
}
