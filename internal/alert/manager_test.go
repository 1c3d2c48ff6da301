package alert

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidingdb/siding/internal/monitor/figure"
)

// A listener is a channel that can be made to fail.
type listener struct {
	mu       sync.Mutex
	down     bool
	subjects []string
	last     Notice
}

func (l *listener) send(_ context.Context, m Message) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		return errors.New("it is down")
	}
	l.subjects, l.last = append(l.subjects, m.Subject()), m.Notices[len(m.Notices)-1]
	return nil
}

func (l *listener) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = down
}

func (l *listener) expect(t *testing.T, want ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.subjects) != len(want) || len(want) > 0 && l.subjects[0] != want[0] {
		t.Errorf("got %q, want %q", l.subjects, want)
	}
	l.subjects = nil
}

// A site has a channel for severe alerts and one for general ones.
type site struct {
	*Manager
	pager, mail listener
	file        string
	stop        func()
}

func newSite(t *testing.T) *site {
	s := &site{file: filepath.Join(t.TempDir(), "alerts.json"), stop: func() {}}
	s.restart(t)
	t.Cleanup(func() { s.stop() })
	return s
}

func (s *site) restart(t *testing.T) {
	s.stop()
	s.Manager = Open(Options{
		Policy: Policy{Rules: policy.Rules, Repeats: DefaultRepeats()}, Product: "rail", File: s.file, Log: slog.New(slog.DiscardHandler),
		Channels: []Channel{{"pager", []Level{Severe}, s.pager.send, 0}, {"mail", []Level{General}, s.mail.send, 0}},
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx) })
	s.stop = func() { cancel(); running.Wait() }
}

// watch has two hosts' disks at a level, for a time.
func (s *site) watch(percent float64, lasts time.Duration) {
	for range lasts / time.Second {
		s.Observe(time.Now(), []figure.Figure{figure.HostDisk.Of(percent, "a"), figure.HostDisk.Of(percent, "b")})
		time.Sleep(time.Second)
	}
}

const both = "[rail] SEVERE: a is at 95% (and 1 more)"

func TestAlertsAreGroupedRoutedAndRememberedThroughRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.watch(95, time.Minute)
		s.pager.expect(t, both)
		if err := s.Acknowledge("disk/a", "ann"); err != nil {
			t.Fatal(err)
		}
		s.restart(t)
		s.watch(95, 31*time.Minute)
		s.pager.expect(t, "[rail] STILL SEVERE: b is at 95%")
		s.restart(t)
		s.watch(50, time.Minute)
		s.pager.expect(t, "[rail] RECOVERED: a is at 95% (and 1 more)")
		s.mail.expect(t)
	})
}

func TestAFailedDeliveryIsRetriedAfterARestartToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.pager.setDown(true)
		s.watch(95, 40*time.Minute)
		if c := s.Status().Channels[0]; c.Problem != "it is down" || c.Waiting != 2 {
			t.Errorf("the channel is %+v", c)
		}
		s.restart(t)
		s.watch(95, time.Minute)
		s.pager.setDown(false)
		s.watch(95, 3*time.Minute)
		s.pager.expect(t, both)
	})
}

func TestAlertsAreSentThoughTheirFileIsDamagedOrCannotBeWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		if err := os.Mkdir(s.file, 0o700); err != nil {
			t.Fatal(err)
		}
		s.restart(t)
		s.watch(95, time.Minute)
		s.pager.expect(t, both)
	})
}

func TestAStandbySendsOnlyOnceItTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.DeferTo("other")
		s.watch(95, time.Minute)
		s.pager.expect(t)
		s.Share(Marks{{Target: "disk/a", At: time.Now()}})
		s.DeferTo("")
		s.watch(95, time.Minute)
		s.pager.expect(t, "[rail] SEVERE: b is at 95%")
	})
}

func TestARecoveryDuringATakeoverIsAnnounced(t *testing.T) {
	for _, good := range []time.Duration{time.Second, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t)
			s.DeferTo("other")
			s.watch(95, time.Minute)
			s.watch(50, good)
			s.DeferTo("")
			s.watch(50, time.Minute)
			s.stop()
			if told := s.pager.last.Event; told != Ended {
				t.Errorf("good for %v before it: got %q", good, told)
			}
		})
	}
}

func TestAChannelRestsBetweenMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []time.Time
		send := func(context.Context, Message) error { sent = append(sent, time.Now()); return nil }
		m := Open(Options{
			Policy: policy, File: filepath.Join(t.TempDir(), "alerts.json"), Log: slog.New(slog.DiscardHandler),
			Channels: []Channel{{Name: "chat", Levels: Levels(), Send: send, Rest: time.Minute}},
		})
		for range maxGroup + 1 {
			time.Sleep(time.Second)
			m.post(Notice{Raised, time.Now(), Alert{Level: Severe}})
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if m.Run(ctx); len(sent) != 2 || sent[1].Sub(sent[0]) != time.Minute {
			t.Errorf("sent at %v", sent)
		}
	})
}

func TestAFloodOfLesserAlertsDisplacesNoDisaster(t *testing.T) {
	m := Open(Options{
		Policy: Policy{Rules: []Rule{{Name: "disk", Figure: figure.HostDisk, Level: Disaster}, {Name: "cpu", Figure: figure.HostCPU, Level: General}}},
		File:   filepath.Join(t.TempDir(), "alerts.json"), Log: slog.New(slog.DiscardHandler), Channels: []Channel{{Name: "chat", Levels: Levels()}},
	})
	figures := []figure.Figure{figure.HostDisk.Of(99, "a")}
	for i := range maxWaiting + 5 {
		figures = append(figures, figure.HostCPU.Of(99, strconv.Itoa(i)))
	}
	m.Observe(time.Now(), figures)
	if first, waiting := m.next(m.routes[0])[0], m.Status().Channels[0].Waiting; first.Level != Disaster || waiting != maxWaiting {
		t.Errorf("%s is the first of %d", first.ID, waiting)
	}
}
