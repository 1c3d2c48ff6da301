package traffic_test

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/coord/etcd"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/traffic"
	"github.com/sidingdb/siding/internal/traffic/traffictest"
	"github.com/sidingdb/siding/internal/view"
)

const east, west = traffictest.East, traffictest.West

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A system is two centers and a coordinator that new sessions reach unless it is away.
type system struct {
	traffictest.Centers
	t    *testing.T
	dial coord.Dialer
	away atomic.Bool
}

func newSystem(t *testing.T) *system {
	t.Parallel()
	embedded := &etcd.Embedded{Dir: t.TempDir()}
	t.Cleanup(embedded.Close)
	return &system{Centers: traffictest.Start(t, stack.GridConfig{}), t: t, dial: embedded.Dialer("test")}
}

func (s *system) config(home int) traffic.Config {
	c := s.Config()
	absent := c.Coordinator
	c.Home, c.Coordinator = home, func(ctx context.Context) (coord.Session, error) {
		if s.away.Load() {
			return absent(ctx)
		}
		return s.dial(ctx)
	}
	return c
}

func (s *system) start(home int) traffictest.Router {
	return traffictest.StartRouter(s.t, s.config(home))
}

func (s *system) audit() (lines []string) {
	session, err := s.dial(s.t.Context())
	must(s.t, err)
	defer session.Close()
	events, err := coord.Events(s.t.Context(), session)
	must(s.t, err)
	for _, e := range events {
		shares, _, _ := strings.Cut(e.Text, ",")
		lines = append(lines, e.By+" "+shares)
	}
	return lines
}

func (s *system) awaitAudit(want ...string) {
	s.t.Helper()
	stacktest.Await(s.t, "the audit log is written", func() bool { return len(s.audit()) >= len(want) })
	if got := s.audit(); !slices.Equal(got, want) {
		s.t.Errorf("the audit log has %q, want %q", got, want)
	}
}

func (s *system) change(r traffictest.Router, c traffic.Change) traffic.Outcome {
	s.t.Helper()
	o, err := r.Change(s.t.Context(), c)
	must(s.t, err)
	return o
}

func (s *system) awaitShare(r traffictest.Router, eastShare int) {
	s.t.Helper()
	stacktest.Await(s.t, "the setting has spread", func() bool { return r.Plan().Share(east) == eastShare })
}

func (s *system) awaitStatus(r traffictest.Router, holds func(traffic.Status) bool) {
	s.t.Helper()
	stacktest.Await(s.t, "the status is as expected", func() bool { return holds(r.Status(s.t.Context())) })
}

func to(center string) traffic.Shares { return traffic.Shares{center: 100} }

func TestAConfirmedChangeIsInForceAndAuditedOnce(t *testing.T) {
	s := newSystem(t)
	a, b := s.start(east), s.start(west)
	s.awaitStatus(a, func(status traffic.Status) bool { return len(status.Processes) == 2 })
	if a.Plan().Share(east) != 100 || b.Plan().Share(west) != 100 {
		t.Error("without a setting, a process does not read from its own center")
	}
	o := s.change(a, traffic.Change{Shares: traffic.Shares{"east": 70, "west": 30}, By: "ann"})
	if len(o.Processes) != 2 || o.Unrecorded != "" {
		t.Errorf("got %+v", o)
	}
	for _, p := range o.Processes {
		if p.Confirmed != (p.Shares["east"] == 70) {
			t.Errorf("a process reports %+v", p)
		}
	}
	s.awaitShare(b, 70)
	s.change(b, traffic.Change{By: "bob"})
	s.awaitShare(a, 100)
	s.awaitAudit("ann traffic: east=70 west=30", "bob traffic: each process reads from its own center")
}

func TestAForcedChangeNeedsNoQuorumAndWinsWhenItReturns(t *testing.T) {
	s := newSystem(t)
	first := s.start(east)
	s.change(first, traffic.Change{Shares: to("east"), By: "ann"})
	s.awaitAudit("ann traffic: east=100 west=0")
	first.Close()

	s.away.Store(true)
	s.Centers[east].Servers.Servers()[0].Kill()
	a, b := s.start(west), s.start(west)
	if _, err := a.Change(t.Context(), traffic.Change{Shares: to("west")}); err == nil || !strings.Contains(err.Error(), "--force") {
		t.Errorf("a change without force and coordinator: %v", err)
	}
	s.change(a, traffic.Change{Shares: traffic.Shares{"east": 1, "west": 99}, Force: true, By: "bob"})
	o := s.change(a, traffic.Change{Shares: to("west"), Force: true, By: "cy"})
	if o.Unrecorded == "" {
		t.Error("the outcome hides that the coordinator lacks the setting")
	}
	s.awaitStatus(b, func(status traffic.Status) bool { return status.Setting.Version == o.Setting.Version })

	s.away.Store(false)
	s.awaitAudit("ann traffic: east=100 west=0", "bob traffic: east=1 west=99", "cy traffic: east=0 west=100")
	a.Close()
	b.Close()

	// Only the coordinator keeps it.
	must(t, s.Centers[east].Servers.Servers()[0].Restart(t.Context()))
	must(t, s.Centers[west].Servers.Flush(t.Context()))
	for _, center := range s.Centers {
		center.Load(0)
	}
	s.awaitShare(s.start(east), 0)
}

func TestTheSettingSurvivesOnDiskAlone(t *testing.T) {
	s := newSystem(t)
	s.away.Store(true)
	c := s.config(east)
	r := traffictest.StartRouter(t, c)
	r.Split(25)
	r.Close()
	for _, center := range s.Centers {
		must(t, center.Servers.Flush(t.Context()))
		center.Load(0)
	}
	if r = traffictest.StartRouter(t, c); r.Plan().Share(east) != 25 {
		t.Errorf("after a restart east has %d", r.Plan().Share(east))
	}
	r.Close()

	// The grids have it again, and mend a damaged file.
	must(t, os.WriteFile(c.File, []byte(`{"format":1,"record":{"version":9,"shares":{"east":500}}}`), 0o600))
	if r = traffictest.StartRouter(t, c); r.Plan().Share(east) != 25 {
		t.Errorf("with a damaged file east has %d", r.Plan().Share(east))
	}
}

func TestAChangeOverrulesOneFromAClockThatIsAhead(t *testing.T) {
	s := newSystem(t)
	session, err := s.dial(t.Context())
	must(t, err)
	defer session.Close()
	_, err = coord.Write(t.Context(), session, "traffic", traffic.Setting{Version: time.Now().Add(time.Hour).UnixMilli(), Shares: to("east")}, 0)
	must(t, err)
	onlooker := s.config(east)
	onlooker.Reader = ""
	s.change(traffictest.StartRouter(t, onlooker), traffic.Change{Shares: to("west"), Force: true, By: "ann"})
	s.awaitAudit("ann traffic: east=0 west=100")
	if share := s.start(east).Plan().Share(west); share != 100 {
		t.Errorf("west has %d", share)
	}
}

func TestAShareForACenterThatIsNotReadyNeedsForce(t *testing.T) {
	s := newSystem(t)
	r, w := s.start(east), s.Centers[west]
	w.State = view.Loading
	w.Publish()
	w.Write()
	r.Await(west, traffic.Incomplete)
	if _, err := r.Change(t.Context(), traffic.Change{Shares: to("west")}); err == nil || !strings.Contains(err.Error(), "west is incomplete") {
		t.Errorf("got %v", err)
	}
	if o := s.change(r, traffic.Change{Shares: to("west"), Force: true}); !slices.Equal(o.Setting.Despite, []string{"west"}) {
		t.Errorf("got %+v", o.Setting)
	}
	s.awaitShare(r, 0)
}

func TestAChangeAdmitsACenterThatIsRecovering(t *testing.T) {
	s := newSystem(t)
	c := s.config(west)
	c.RejoinAfter = time.Hour
	r := traffictest.StartRouter(t, c)
	must(t, s.Centers[west].Servers.Flush(t.Context()))
	r.Await(west, traffic.Incomplete)
	s.Centers[west].Load(0)
	r.Await(west, traffic.Recovering)
	s.awaitShare(r, 100)
	s.change(r, traffic.Change{Shares: to("west")})
	s.awaitShare(r, 0)
}

func TestStatusSumsAllProcesses(t *testing.T) {
	s := newSystem(t)
	a, b := s.start(east), s.start(west)
	for _, m := range []traffic.Meter{a.NewMeter(), a.NewMeter(), b.NewMeter()} {
		m.Answered(east, time.Millisecond)
		m.Failed(west)
	}
	s.awaitStatus(a, func(status traffic.Status) bool {
		return status.Centers[east].Reads == 3 && status.Centers[west].Errors == 3
	})
	m := b.NewMeter()
	s.awaitStatus(a, func(status traffic.Status) bool {
		m.Answered(west, 20*time.Millisecond)
		c := status.Centers[west]
		return c.Actual > 50 && c.ReadsPerSecond > 0 && c.P99Seconds > 0.02 && c.P99Seconds <= 0.025
	})
	b.Close()
	s.awaitStatus(a, func(status traffic.Status) bool { return len(status.Processes) == 1 || status.Processes[1].Silent })
}

func TestAViewThatIsMissingEverywhereHidesNoLag(t *testing.T) {
	s := newSystem(t)
	s.Centers[east].Lag(2 * time.Hour)
	c := s.config(east)
	c.Views = append(c.Views, "another")
	plan := traffictest.StartRouter(t, c).Plan()
	if h := plan.Health(east); h.State != traffic.Incomplete || !h.Stale || plan.Share(west) != 100 {
		t.Errorf("east is %+v, and has %d", h, plan.Share(east))
	}
}
