package node

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
)

func TestRolesStopInReverseOrder(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		name, want       string
		startErr, runErr error
	}{
		{name: "asked to stop", want: "+a +b +c -c -b -a"},
		{name: "a start fails", want: "+a +b -b -a", startErr: broken},
		{name: "a role fails", want: "+a +b +c -b -a", runErr: broken},
	} {
		t.Run(c.name, func(t *testing.T) {
			var events []string
			named := func(name string, startErr, runErr error) role {
				run := func(ctx context.Context) error {
					if runErr != nil {
						return runErr
					}
					<-ctx.Done()
					events = append(events, "-"+name)
					return ctx.Err()
				}
				return role{name: name, start: func(context.Context, *Node) (service, error) {
					if startErr == nil {
						events = append(events, "+"+name)
					}
					return service{run: run}, startErr
				}}
			}
			n := &Node{metrics: prometheus.NewRegistry(), config: &config.Config{}, dir: DataDir(t.TempDir()), log: slog.New(slog.DiscardHandler)}
			defer n.openCoordinator(nil)()
			defer mustLock(t, n.dir, "a", "b", "c")()
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			err := n.run(ctx, []role{named("a", nil, nil), named("b", nil, nil), named("c", c.startErr, c.runErr)},
				func(context.Context, func() ops.Status) {
					if c.runErr == nil {
						stop()
					}
				})
			if got := strings.Join(events, " "); got != c.want || errors.Is(err, broken) != (c.startErr != nil || c.runErr != nil) {
				t.Errorf("got %s, %v; want %s", got, err, c.want)
			}
		})
	}
}

func mustLock(t *testing.T, d DataDir, roles ...string) (release func()) {
	t.Helper()
	release, err := d.Lock(roles)
	if err != nil {
		t.Fatal(err)
	}
	return release
}

func TestRolesAreClaimedAllOrNone(t *testing.T) {
	d := DataDir(t.TempDir())
	defer mustLock(t, d, "b")()
	if _, err := d.Lock([]string{"a", "b"}); !errors.Is(err, ErrBusy) {
		t.Fatalf("got %v", err)
	}
	mustLock(t, d, "a")()
}

func TestARecordCountsOnlyWhileItsLockIsHeld(t *testing.T) {
	d := DataDir(t.TempDir())
	expect := func(when string, running bool, want error) {
		t.Helper()
		if record, err := d.Running("api"); !errors.Is(err, want) || (record != nil) != running {
			t.Errorf("%s: got %v, %v", when, record, err)
		}
	}
	record := func() {
		t.Helper()
		if err := d.record(ops.Role{Name: "api", Addr: "127.0.0.1:1"}); err != nil {
			t.Fatal(err)
		}
	}
	expect("before any start", false, nil)
	release := mustLock(t, d, "api")
	record()
	expect("while running", true, nil)
	release()
	record()
	expect("after a kill", false, nil)
	defer mustLock(t, d, "api")()
	expect("while the next process starts", false, ErrStarting)
}
