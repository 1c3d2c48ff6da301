package agent

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// awaitGroup waits until the two servers of a grid serve as a primary and its replica.
func awaitGroup(t *testing.T, l *Local) {
	t.Helper()
	ctx, a, b := patient(t), connect(t, l, l.Servers()[0]), connect(t, l, l.Servers()[1])
	must(t, server.Await(ctx, func() error {
		if (a.IsPrimary(ctx) == nil) == (b.IsPrimary(ctx) == nil) {
			return errors.New("the group has no single primary")
		}
		return errors.Join(a.Serving(ctx), b.Serving(ctx))
	}))
}

func TestPrimaryWithoutItsFilesDoesNotWipeItsReplica(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]string{"its directory": ".", "its manifest": filepath.Join(aofDir, manifestFile)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, config := patient(t), localConfig(t, 1, 1)
			l := startLocal(t, config)
			primary := connect(t, l, l.Servers()[0])
			must(t, primary.Run(ctx, "SET", "k", "v"))
			must(t, primary.Run(ctx, "WAIT", "1", "0"))
			must(t, l.Stop())
			must(t, os.RemoveAll(filepath.Join(l.serverDir("1"), lost)))

			l = startLocal(t, config)
			awaitGroup(t, l)
			if got := command(t, l, "GET", "k"); got != "v" {
				t.Fatalf("the key holds %q", got)
			}
		})
	}
}

func TestNextAgentDoesNotPromoteAReplicaThatWasLeftBehind(t *testing.T) {
	t.Parallel()
	ctx, config := patient(t), localConfig(t, 1, 1)
	l := startLocal(t, config)
	primary, replica := connect(t, l, l.Servers()[0]), connect(t, l, l.Servers()[1])
	must(t, replica.Run(ctx, "CONFIG", "SET", "masterauth", "mistaken"))
	must(t, primary.Run(ctx, "CLIENT", "KILL", "TYPE", "replica"))
	must(t, primary.Run(ctx, "SET", "k", "v"))
	info, err := primary.Fields(ctx, "INFO", "replication")
	must(t, err)
	must(t, server.Await(ctx, func() error {
		if l.watcher("1").program.(*gridServer).logged.Load() < info.Int("master_repl_offset") {
			return errors.New("the write has not been probed")
		}
		return nil
	}))
	l.Close()
	must(t, daemon(l.serverDir("1")).end(syscall.SIGKILL, stopGrace))

	if got := command(t, startLocal(t, config), "GET", "k"); got != "v" {
		t.Fatalf("the key holds %q", got)
	}
}

func TestNewServerPassesAStrangersPortBy(t *testing.T) {
	t.Parallel()
	stranger, err := net.Listen("tcp", stacktest.Addr(t))
	must(t, err)
	defer stranger.Close()
	port := stranger.Addr().(*net.TCPAddr).Port
	h, err := lockHost(HostConfig{Dir: t.TempDir(), IP: loopback, Port: port})
	must(t, err)
	defer h.Close()
	if a, err := h.pickPorts("1"); err != nil || a.Port <= port {
		t.Fatalf("with %d in use, got %+v, %v", port, a, err)
	}
}

func TestDamagedMemoIsAnError(t *testing.T) {
	f := newMemoFile(filepath.Join(t.TempDir(), "1.json"), "")
	must(t, os.WriteFile(f.file.Path, []byte(`{"format": 99}`), 0o600))
	if _, err := f.recall(); err == nil || !strings.Contains(err.Error(), "another version") {
		t.Fatalf("got %v", err)
	}
}

func TestSourceThatDiedInMidMoveRestartsWithItsSlotShutUnlessItsHostWentDown(t *testing.T) {
	t.Parallel()
	ctx, l := patient(t), startLocal(t, localConfig(t, 3, 0))
	before := l.Servers()[0]
	source := connect(t, l, before)
	must(t, server.Move{Slots: []int{0}, From: source, To: connect(t, l, l.Servers()[1])}.Open(ctx))
	must(t, syscall.Kill(before.PID, syscall.SIGKILL))
	awaitRestart(t, l, 0, before)
	source.Close()
	third, err := connect(t, l, l.Servers()[2]).Text(ctx, "CLUSTER", "MYID")
	must(t, err)
	if view, err := source.Nodes(ctx); view.Myself().Migrating[0] != third {
		t.Fatalf("it has come back as %+v, %v", view.Myself(), err)
	}

	// Its log may lack a whole MIGRATE if its host went down, and then the target's keys are the live ones.
	target := connect(t, l, l.Servers()[1])
	must(t, server.Move{Slots: []int{0}, From: source, To: target}.Open(ctx))
	must(t, source.Run(ctx, "CLUSTER", "SAVECONFIG"))
	before = l.Servers()[0]
	must(t, os.Chtimes(daemon(l.serverDir(before.Name)).path(pidFile), time.Time{}, time.Unix(1, 0)))
	must(t, syscall.Kill(before.PID, syscall.SIGKILL))
	awaitRestart(t, l, 0, before)
	source.Close()
	id, err := target.Text(ctx, "CLUSTER", "MYID")
	must(t, err)
	if view, err := source.Nodes(ctx); view.Myself().Migrating[0] != id {
		t.Fatalf("after a reboot it has come back as %+v, %v", view.Myself(), err)
	}
}

func TestPrimaryWhoseHostWentDownInMidMoveWaitsForItsReplica(t *testing.T) {
	t.Parallel()
	ctx, config := patient(t), localConfig(t, 2, 1)
	l := startLocal(t, config)
	source, replica, target := connect(t, l, l.Servers()[0]), connect(t, l, l.Servers()[1]), connect(t, l, l.Servers()[2])
	watched := l.watcher("1").program
	stacktest.Await(t, "a probe that sees the replica", watched.replaceable)
	must(t, server.Move{Slots: []int{0}, From: source, To: target}.Open(ctx))
	stacktest.Await(t, "patience with a source that may be waiting for its target", func() bool { return !watched.replaceable() })
	l.Close()
	dead := daemon(l.serverDir("1"))
	must(t, dead.end(syscall.SIGKILL, stopGrace))
	must(t, os.Chtimes(dead.path(pidFile), time.Time{}, time.Unix(1, 0)))

	host, err := OpenHost(l.config)
	must(t, err)
	defer host.Close()
	stacktest.Await(t, "the agent's verdict", func() bool {
		s := host.Servers()[0]
		if s.State == Up {
			t.Fatal("it was restarted from its log")
		}
		return strings.Contains(s.Problem, "its host went down")
	})
	must(t, replica.Replace(ctx))
	must(t, awaitUp(ctx, host.watcher("1")))
}

func TestEndlessScriptCountsAsSilence(t *testing.T) {
	t.Parallel()
	ctx, l := patient(t), startLocal(t, localConfig(t, 1, 0))
	conn := connect(t, l, l.Servers()[0])
	must(t, conn.Run(ctx, "CONFIG", "SET", "busy-reply-threshold", "1"))
	var script sync.WaitGroup
	script.Go(func() { _ = conn.Run(ctx, "EVAL", "while true do end", "0") })
	other := gridServer{conn: connect(t, l, l.Servers()[0])}
	stacktest.Await(t, "the script", func() bool { return other.probe(ctx) != Up })
	if state := other.probe(ctx); state != Silent {
		t.Errorf("the server is taken for %s, and would never be killed", state)
	}
	must(t, other.conn.Run(ctx, "SCRIPT", "KILL"))
	script.Wait()
}

func TestLogIsSyncedAndAFailedSnapshotStopsNoWrite(t *testing.T) {
	t.Parallel()
	ctx, l := patient(t), startLocal(t, localConfig(t, 1, 0))
	conn, dir := connect(t, l, l.Servers()[0]), l.serverDir("1")
	must(t, os.MkdirAll(filepath.Join(dir, "dump.rdb", "in the way"), 0o700))
	must(t, conn.Run(ctx, "BGSAVE"))
	stacktest.Await(t, "the snapshot's failure", func() bool {
		info, _ := conn.Fields(ctx, "INFO", "persistence")
		return info["rdb_last_bgsave_status"] == "err"
	})
	must(t, conn.Run(ctx, "SET", "k", "v"))

	// A link to itself cannot be opened, which shows that the server's own name for its log is looked for.
	must(t, syncLog(dir))
	parts, _ := filepath.Glob(filepath.Join(dir, aofDir, "*incr*"))
	must(t, errors.Join(os.Remove(parts[0]), os.Symlink(parts[0], parts[0])))
	if err := syncLog(dir); !errors.Is(err, syscall.ELOOP) {
		t.Fatalf("got %v", err)
	}
}
