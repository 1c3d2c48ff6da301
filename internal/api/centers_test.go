package api_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/api"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/traffic"
	"github.com/sidingdb/siding/internal/traffic/traffictest"
	"github.com/sidingdb/siding/internal/view"
)

const (
	east, west = traffictest.East, traffictest.West
	loadedKeys = 100
)

// across is a server at home in the east.
type across struct {
	*fixture
	centers traffictest.Centers
	router  traffictest.Router
}

func newAcross(t *testing.T, timeout time.Duration) *across {
	t.Parallel()
	a := &across{centers: traffictest.Start(t, stack.GridConfig{})}
	for _, c := range a.centers {
		c.Load(loadedKeys)
	}
	config := a.centers.Config()
	config.Timeout = timeout
	a.router = traffictest.StartRouter(t, config)
	s, err := api.NewAcross(api.Config{Listen: "127.0.0.1:0", Center: "east", Views: config.Views}, a.router.Router)
	a.fixture = &fixture{Writer: a.centers[east].Writer, t: t, twoCenters: true, header: http.Header{}, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}}
	a.must(err)
	a.base = "http://" + s.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- s.Run(ctx) }()
	t.Cleanup(func() {
		a.client.CloseIdleConnections()
		cancel()
		a.must(<-result)
	})
	return a
}

// from checks that a center has answered with its own row.
func (r response) from(center string) response {
	r.t.Helper()
	if got := r.header.Get("Siding-Center"); r.status != http.StatusOK || got != center || !strings.Contains(r.body, `"center":"`+center) {
		r.t.Fatalf("got %d from %s, want a row from %s: %s", r.status, got, center, r.body)
	}
	return r
}

func TestAKeyGoesToTheCenterOfItsHashSlotHoweverItIsAskedFor(t *testing.T) {
	a := newAcross(t, traffictest.Patience)
	a.router.Split(70)
	for key := range loadedKeys {
		want := "east"
		if grid.Slot(fmt.Sprint("people:", key))%100 >= 70 {
			want = "west"
		}
		a.get(fmt.Sprintf("/v1/VIEW/%d", key)).from(want)
		a.get(fmt.Sprintf("/v1/VIEW/00%d.0", key)).from(want)
		a.get(fmt.Sprintf("/v1/VIEW?owner=%d", key)).from(want)
		a.send(http.MethodPost, "/v1/VIEW", fmt.Sprintf(`{"keys":[%d,1,2]}`, key)).from(want)
	}
	if r := a.get("/v1/VIEW?nothing=1"); r.status != http.StatusBadRequest {
		t.Errorf("a bad question got %d", r.status)
	}
}

func TestAnIncompleteSlotIsReadInTheOtherCenter(t *testing.T) {
	a := newAcross(t, traffictest.Patience)
	a.router.Split(0)
	a.write(a.centers[west].Delete("1", "1").Mark(grid.Slot("people:1"), ""))
	a.get("/v1/VIEW/1").from("east")
	a.get("/v1/VIEW/2").from("west")
	a.write(a.centers[east].Mark(grid.Slot("people:1"), ""))
	if r := a.get("/v1/VIEW/1"); r.status != http.StatusServiceUnavailable || !strings.Contains(r.body, "incomplete") {
		t.Errorf("got %d: %s", r.status, r.body)
	}
}

func TestLagLeavesOutAllButTheFreshest(t *testing.T) {
	a := newAcross(t, traffictest.Patience)
	a.router.Split(0)
	a.centers[west].Lag(2 * time.Hour)
	a.router.Await(west, traffic.Lagging)
	if r := a.get("/v1/VIEW/1").from("east"); r.header.Get("Siding-Staleness") != "" {
		t.Errorf("a fresh answer has the headers %v", r.header)
	}
	a.centers[east].Lag(3 * time.Hour)
	a.router.Await(east, traffic.Lagging)
	staleness := func(r response) time.Duration {
		d, err := time.ParseDuration(r.header.Get("Siding-Staleness") + "s")
		a.must(err)
		return d.Truncate(time.Hour)
	}
	if got := staleness(a.get("/v1/VIEW/1").from("west")); got != 2*time.Hour {
		t.Errorf("west is said to be %v stale", got)
	}
	a.must(a.centers[west].Servers.Flush(t.Context()))
	if got := staleness(a.get("/v1/VIEW/1").from("east")); got != 3*time.Hour {
		t.Errorf("east is said to be %v stale", got)
	}
	if r := a.get("/readyz"); r.status != http.StatusOK {
		t.Errorf("/readyz gives %d: %s", r.status, r.body)
	}
}

func TestAfterHoldsInWhicheverCenterAnswers(t *testing.T) {
	a := newAcross(t, traffictest.Patience)
	a.router.Split(0)
	applied := view.AppliedKey(traffictest.View)
	a.write(a.centers[west].Send("SET", applied, "16"))
	a.write(a.centers[east].Send("SET", applied, "32"))
	// On a busy machine either center may be too slow for its turn, but west must never answer.
	stacktest.Await(t, "east answers", func() bool {
		r := a.get("/v1/VIEW/1?after=0/20")
		return r.status != http.StatusGatewayTimeout && r.from("east").status == http.StatusOK
	})
	stacktest.Await(t, "west answers", func() bool { return a.get("/v1/VIEW/1?after=0/10").header.Get("Siding-Center") == "west" })
	if r := a.get("/v1/VIEW/1?after=0/21"); r.status != http.StatusGatewayTimeout {
		t.Errorf("got %d: %s", r.status, r.body)
	}
}

func TestNoRequestFailsWhenACenterIsLost(t *testing.T) {
	for name, lose := range map[string]func(*stack.Server){"killed": (*stack.Server).Kill, "frozen": (*stack.Server).Freeze} {
		t.Run(name, func(t *testing.T) {
			a := newAcross(t, 2*time.Second)
			a.router.Split(50)
			var reads atomic.Int64
			var stop atomic.Bool
			var readers sync.WaitGroup
			defer readers.Wait()
			defer stop.Store(true)
			for range 4 {
				readers.Go(func() {
					for !stop.Load() {
						if err := a.readKey(int(reads.Add(1) % loadedKeys)); err != nil {
							t.Error(err)
							return
						}
					}
				})
			}
			awaitReads := func() {
				goal := reads.Load() + 500
				stacktest.Await(t, "reads go on", func() bool { return reads.Load() >= goal || t.Failed() })
			}
			awaitReads()
			lose(a.centers[east].Servers.Servers()[0])
			a.router.Await(east, traffic.Unreachable)
			awaitReads()
			stacktest.Await(t, "the server is ready", func() bool { return a.get("/readyz").status == http.StatusOK })
		})
	}
}

func (a *across) readKey(key int) error {
	r, err := a.client.Get(fmt.Sprint(a.base, "/v1/people/", key))
	if err != nil {
		return err
	}
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	if want := fmt.Sprintf(`[{"center":%q,"key":%d}]`+"\n", r.Header.Get("Siding-Center"), key); err == nil && string(body) != want {
		return fmt.Errorf("key %d got %s: %s", key, r.Status, body)
	}
	return err
}
