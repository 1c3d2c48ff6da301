package agent

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func localConfig(t *testing.T, groups, replicas int) LocalConfig {
	dir := stacktest.Dir(t)
	t.Cleanup(func() { must(t, KillAll(dir)) })
	return LocalConfig{Dir: dir, Groups: groups, Replicas: replicas, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

func startLocal(t *testing.T, config LocalConfig) *Local {
	t.Helper()
	l, err := StartLocal(patient(t), config)
	must(t, err)
	t.Cleanup(l.Close)
	return l
}

// command runs one command, through any failover.
func command(t *testing.T, l *Local, args ...string) string {
	t.Helper()
	ctx := patient(t)
	var client *grid.Client
	must(t, server.Await(ctx, func() (err error) {
		client, err = grid.Connect(ctx, l.Options())
		return err
	}))
	defer client.Close()
	reply, err := client.Command(ctx, grid.Slot(args[1]), args...)
	must(t, err)
	return string(reply.Bytes())
}

func connect(t *testing.T, l *Local, s Server) *server.Conn {
	conn := server.NewConn(s.Addr, l.config.Auth)
	t.Cleanup(conn.Close)
	return conn
}

func awaitRestart(t *testing.T, l *Local, i int, before Server) {
	t.Helper()
	must(t, server.Await(patient(t), func() error {
		if s := l.Servers()[i]; s.State != Up || s.PID == before.PID {
			return errors.New("not restarted: " + string(s.State) + " " + s.Problem)
		}
		return nil
	}))
}

func TestLocalGridKeepsItsDataThroughStopsAndCrashes(t *testing.T) {
	t.Parallel()
	config := localConfig(t, 1, 0)
	if _, err := LocalOptions(config.Dir); !errors.Is(err, ErrNoLocalGrid) {
		t.Fatalf("an empty directory gave %v", err)
	}
	l := startLocal(t, config)
	command(t, l, "SET", "k", "v")
	first := l.Servers()[0]
	if saved, err := LocalOptions(config.Dir); err != nil || !reflect.DeepEqual(saved, l.Options()) {
		t.Fatalf("the saved options differ: %v", err)
	}
	if info, err := os.Stat(stateIn(config.Dir).Path); err != nil || info.Mode() != 0o600 {
		t.Fatalf("the password's file: %v, %v", info, err)
	}
	if _, err := StartLocal(t.Context(), config); err == nil || !strings.Contains(err.Error(), "another process") {
		t.Fatalf("a second agent got %v", err)
	}

	l.Close()
	l = startLocal(t, config)
	if adopted := l.Servers()[0]; adopted.PID != first.PID {
		t.Fatalf("the server %d was not adopted: %+v", first.PID, adopted)
	}
	must(t, syscall.Kill(first.PID, syscall.SIGKILL))
	awaitRestart(t, l, 0, first)

	must(t, l.Stop())
	if conn, err := net.Dial("tcp", first.Addr); err == nil {
		conn.Close()
		t.Fatal("the server survived a clean stop")
	}
	if got := command(t, startLocal(t, config), "GET", "k"); got != "v" {
		t.Fatalf("k = %q", got)
	}
}

func TestReplicaIsPromotedBeforeItsPrimaryRestarts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		groups    int
		signal    syscall.Signal
		loseFiles bool
	}{
		"one group, killed with its files lost": {1, syscall.SIGKILL, true},
		"two groups, frozen":                    {2, syscall.SIGSTOP, false},
		"three groups, killed":                  {3, syscall.SIGKILL, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := patient(t)
			l := startLocal(t, localConfig(t, c.groups, 1))
			old, heir := l.Servers()[0], l.Servers()[1]
			primary, replica := connect(t, l, old), connect(t, l, heir)
			key := "{" + grid.Tag(0) + "}"
			must(t, primary.Run(ctx, "SET", key, "v"))
			must(t, primary.Run(ctx, "WAIT", "1", "0"))
			if c.loseFiles {
				must(t, os.RemoveAll(filepath.Join(l.serverDir(old.Name), aofDir)))
			}

			must(t, syscall.Kill(old.PID, c.signal))
			awaitRestart(t, l, 0, old)
			must(t, server.Await(ctx, func() error {
				if (primary.IsPrimary(ctx) == nil) == (replica.IsPrimary(ctx) == nil) {
					return errors.New("the group has no single primary")
				}
				return errors.Join(primary.Serving(ctx), replica.Serving(ctx))
			}))
			// With its files, a primary whose replica is a moment behind rightly comes back as it was.
			if c.loseFiles {
				must(t, replica.IsPrimary(ctx))
			}
			if got := command(t, l, "GET", key); got != "v" {
				t.Fatalf("after the failover the key holds %q", got)
			}
		})
	}
}

func TestTakenPortIsReportedAndCanBeChanged(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", stacktest.Addr(t))
	must(t, err)
	defer taken.Close()
	config := localConfig(t, 1, 0)
	config.Port = taken.Addr().(*net.TCPAddr).Port
	if _, err := StartLocal(patient(t), config); err == nil || !strings.Contains(err.Error(), "Address already in use") {
		t.Fatalf("got %v", err)
	}
	addr := stacktest.Addr(t)
	config.Port, _ = strconv.Atoi(strings.TrimPrefix(addr, loopback+":"))
	if got := startLocal(t, config).Options().Addrs[0]; got != addr {
		t.Fatalf("the server is at %s, not %s", got, addr)
	}
}
