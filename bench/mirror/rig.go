package main

import (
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
	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

// A rig is a grid of one shape, and a configuration of Siding that mirrors the contacts into it.
type rig struct {
	*bench
	shape   shape
	servers *stack.Grid
	client  *grid.Client
	dir     string
	api     *freeport.Port
	process *stack.Process
}

func startGrid(ctx context.Context, config stack.GridConfig) (*stack.Grid, error) {
	config.Settings = map[string]string{"hash-max-listpack-value": "256", "client-output-buffer-limit": "replica 0 0 0"}
	return stack.StartGrid(ctx, config)
}

func (b *bench) newRig(ctx context.Context, s shape) (_ *rig, err error) {
	r := &rig{bench: b, shape: s}
	defer func() {
		if err != nil {
			r.close()
		}
	}()
	if r.dir, err = os.MkdirTemp("", "siding-bench-mirror-"); err != nil {
		return nil, err
	}
	if r.api, err = freeport.Reserve(); err != nil {
		return nil, err
	}
	if r.servers, err = startGrid(ctx, s.grid); err != nil {
		return nil, err
	}
	if r.client, err = grid.Connect(ctx, grid.Options{Addrs: r.servers.Addrs()}); err != nil {
		return nil, err
	}
	return r, r.configure("")
}

func (r *rig) close() {
	r.stop()
	if r.client != nil {
		r.client.Close()
	}
	if r.servers != nil {
		r.servers.Close()
	}
	if r.api != nil {
		r.api.Release()
	}
	_ = os.RemoveAll(r.dir)
}

// configure writes the configuration, with the given settings in its mirror section.
func (r *rig) configure(mirror string) error {
	lookups := ""
	if r.shape.lookup {
		lookups = "id_no"
	}
	text := fmt.Sprintf(`product: %s
sources: {main: %q}
views: {contacts: {key: username, lookups: [%s]}}
grid: {addrs: [%s]}
api: {listen: %q}
console: {listen: "127.0.0.1:0"}
mirror: {full_check: off, %s}
`, r.shape.name, r.db.URL(), lookups, strings.Join(r.servers.Addrs(), ", "), r.api.Addr(), mirror)
	return os.WriteFile(filepath.Join(r.dir, "siding.yaml"), []byte(text), 0o600)
}

func (r *rig) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, r.binary, append(args, "-c", filepath.Join(r.dir, "siding.yaml"))...)
}

// start starts `siding up`, without waiting for it.
func (r *rig) start(ctx context.Context) (err error) {
	r.process, err = stack.StartProcess(r.command(ctx, "up", "--prepare"), filepath.Join(r.dir, "log"), syscall.SIGKILL)
	return err
}

// up starts `siding up` and waits until /readyz says yes.
func (r *rig) up(ctx context.Context) error {
	if err := r.start(ctx); err != nil {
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

func (r *rig) stop() { r.process.End(syscall.SIGTERM) }

// poll waits for a condition for as long as Siding runs.
func (r *rig) poll(ctx context.Context, met func() bool) error {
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

// reach waits until the grid has the log up to a position.
func (r *rig) reach(ctx context.Context, end pglogrepl.LSN) error {
	key := view.AppliedKey("main")
	return r.poll(ctx, func() bool {
		applied, _ := r.client.Command(ctx, grid.Slot(key), "GET", key)
		return applied.Int() >= int64(end)
	})
}

// do runs a command of Siding's against the running process.
func (r *rig) do(ctx context.Context, args ...string) error { return output(r.command(ctx, args...)) }

func output(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, out)
	}
	return nil
}

// text returns the one value of a query.
func (b *bench) text(ctx context.Context, sql string) (value string, err error) {
	conn, err := pgx.Connect(ctx, b.db.URL())
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	return value, conn.QueryRow(ctx, sql).Scan(&value)
}

func (b *bench) logEnd(ctx context.Context) (pglogrepl.LSN, error) {
	end, err := b.text(ctx, "SELECT pg_current_wal_lsn()::text")
	if err != nil {
		return 0, err
	}
	return pglogrepl.ParseLSN(end)
}

// rate runs work, and returns the thousands of things a second that it did.
func rate(things int, work func() error) (float64, error) {
	started := time.Now()
	err := work()
	return float64(things) / 1000 / time.Since(started).Seconds(), err
}
