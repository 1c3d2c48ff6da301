package console

import (
	"context"
	"encoding/json"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/console/account"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/insight"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/monitor"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/monitor/history"
	"github.com/sidingdb/siding/internal/traffic"
)

const (
	markup = `"><xss a='`
	// private stands for keys and rows.
	private = "private" + markup
	phrase  = "a long enough phrase"
)

var pages = []string{"/", "/views", "/grid", "/proxies", "/traffic", "/batch", "/batch/job?database=a&job=b", "/cdr", "/hosts", "/alerts", "/audit"}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// troubled returns a snapshot in which everything is there, most of it fails, and every text is markup.
func troubled() *monitor.Snapshot {
	const m = markup
	now := time.Now()
	down := plan.Server{Ref: plan.Ref{Addr: m}, Problem: m}
	op := &control.Operation{Request: plan.Request{Kind: plan.Move, Slots: m}, By: m, Phase: control.Failed, Error: m,
		Steps: []plan.Step{{Action: plan.MoveSlots, Slots: []server.Range{{Last: 31}}, To: down.Ref}}, Progress: control.Progress{Done: 1, Total: 2}}
	state := plan.State{Hosts: []plan.Host{{Agent: m}}, Strays: []plan.Server{down}, Groups: []plan.Group{
		{Primary: plan.Server{Ref: plan.Ref{Addr: "a:1"}}, Replicas: []plan.Server{{}}, Slots: []server.Range{{Last: 8000}}},
		{Primary: down, Slots: []server.Range{{First: 8001, Last: 16000}}},
	}}
	keys := []insight.Key{{Name: []byte(private), Score: 1}}
	return &monitor.Snapshot{
		Time:     now,
		Centers:  []monitor.Center{{Name: m, Seen: true, Sight: control.Sight{State: state}, Operation: op}, {Name: "west", Seen: true, Problem: m}},
		Products: []monitor.Product{{Name: m, URL: "javascript:" + m}, {Name: "rail"}},
		Hosts: []monitor.Host{{Name: m, Problem: m}, {Name: "b", Machine: &monitor.Machine{}, Processes: []monitor.Process{
			{Name: m, Health: agent.Health{State: agent.Down, Problem: m}, Roles: []string{m, m}},
		}}},
		Mirrors: []monitor.Mirror{{Status: mirror.Status{Source: m, Center: m, Phase: mirror.HeldBack, Reason: m,
			Views: []mirror.ViewStatus{{Name: m, Reason: m, Warning: m, NullKeys: 2, Work: &mirror.Progress{Fraction: 0.5}}}, Events: []mirror.Event{{Text: m}}}}},
		Fronts: []monitor.Front{{Name: m, Listener: monitor.Listener{Role: "proxy",
			Insight: insight.Report{Slow: []insight.Slow{{Request: []byte(private), Time: now}}, Hot: keys, Large: keys}}}},
		Traffic: &traffic.Status{Setting: traffic.Setting{By: m, Shares: traffic.Shares{m: 100}},
			Centers: []traffic.CenterStatus{{Name: m, State: traffic.Lagging, Reason: m}}, Processes: []traffic.Process{{Host: m}}},
		Databases: []monitor.Database{{Name: m, Problem: m}, {Name: "b", Jobs: []batch.Status{{Name: m, State: batch.Failed, Error: private}}}},
		Feeds: []monitor.Feed{{Status: cdr.Status{Inbox: m, Waiting: 1, Working: []cdr.Work{{File: m, Files: 2}},
			Summary: ledger.Summary{Reasons: map[string]int64{m: 1}, Gaps: []ledger.Gap{{Element: m}}, Latest: []ledger.File{{Name: m}}}}}},
	}
}

// A user is a browser without a script.
type user struct {
	*testing.T
	console *Console
	cookie  *http.Cookie
	proof   string
}

func newConsole(t *testing.T, s *monitor.Snapshot) *Console {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	o := Options{
		Product: "rail", URL: "http://example.com", Sources: []string{markup}, Views: []string{markup}, Queued: true, Log: log,
		Snapshot: func() *monitor.Snapshot { return s }, History: &history.Store{},
		Alerts:   alert.Open(alert.Options{Policy: alert.Policy{Rules: alert.Defaults()}, File: filepath.Join(dir, "alerts"), Log: log}),
		Accounts: must(account.Open(filepath.Join(dir, "accounts"))), Journal: OpenJournal(filepath.Join(dir, "audit"), log),
		Admin: admin.NewServer(prometheus.NewRegistry(), log),
	}
	o.Reach = func(_ context.Context, by admin.Caller, _, _ string) (*admin.Client, error) {
		return o.Admin.Client(by), nil
	}
	o.Admin.Audit = o.Journal.Record
	ops.HandleAlerts(o.Admin, o.Alerts)
	c := New(o)
	t.Cleanup(c.Close)
	return c
}

func logIn(t *testing.T, c *Console, right admin.Right) *user {
	u := &user{T: t, console: c}
	link := must(c.Accounts.Invite(string(right), right))
	u.cookie = must(http.ParseSetCookie(u.send("POST", "/welcome", url.Values{"link": {link}, "password": {phrase}, "again": {phrase}}).Header().Get("Set-Cookie")))
	u.proof = hiddenValue(u.send("GET", "/audit", nil), "proof")
	return u
}

func hiddenValue(page *httptest.ResponseRecorder, name string) string {
	return append(regexp.MustCompile(`name="`+name+`" value="(\w+)"`).FindStringSubmatch(page.Body.String()), "", "")[1]
}

func (u *user) send(method, target string, form url.Values, headers ...string) *httptest.ResponseRecorder {
	body := form.Encode() + "&proof=" + u.proof
	r := httptest.NewRequestWithContext(u.Context(), method, target, strings.NewReader(body))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if len(headers) > 0 {
		r.Header.Set(headers[0], headers[1])
	}
	if u.cookie != nil {
		r.AddCookie(u.cookie)
	}
	w := httptest.NewRecorder()
	u.console.ServeHTTP(w, r)
	return w
}

func TestEveryPageKeepsTextAsTextAndKeysFromViewers(t *testing.T) {
	for _, s := range []*monitor.Snapshot{troubled(), {Centers: []monitor.Center{{Name: "main"}}}} {
		c := newConsole(t, s)
		var figures []figure.Figure
		for _, k := range figure.All {
			f := k.Of(1e12, []string{markup, markup, markup}[:len(k.Labels)]...)
			f.Note = markup
			figures = append(figures, f)
		}
		if !s.Time.IsZero() {
			c.History.Add(s.Time, figures)
			c.Alerts.Observe(s.Time.Add(-time.Minute), figures)
			c.Alerts.Observe(s.Time, figures)
			c.Journal.Record(admin.Caller{Name: markup}, markup)
		}
		ops.GetJob.Share(c.Admin)
		ops.GetJob.Handle(c.Admin, func(context.Context, ops.JobID) (ops.Job, error) {
			status := batch.Status{Table: markup, State: batch.Running, Runners: []batch.Runner{{Waiting: markup, RowsPerSecond: 1}}, Rows: batch.RowCounts{Pending: 9}}
			return ops.Job{Map: "dpf", Report: batch.Report{Status: status, Failures: []batch.Failure{{Key: batch.Key{markup}, Error: markup}}}}, nil
		})
		ops.CDRRejects.Handle(c.Admin, func(context.Context, ops.CDRRejectsRequest) ([]cdr.Reject, error) {
			return []cdr.Reject{{Text: private}, {Bytes: []byte(private)}}, nil
		})
		ops.Explain.Handle(c.Admin, func(context.Context, ops.ExplainRequest) (mirror.Explanation, error) {
			return mirror.Explanation{Key: private, Source: map[string]json.RawMessage{private: must(json.Marshal(private))}, History: []mirror.JournalEntry{{Field: private}}}, nil
		})
		guarded := []string{"GET /access", "GET /cdr/rejects", "POST /views/inspect?key=" + url.QueryEscape(markup)}
		for name := range c.actions {
			guarded = append(guarded, "GET /do/"+name+"?center="+url.QueryEscape(markup))
		}
		operator, viewer, stranger := logIn(t, c, admin.Operator), logIn(t, c, admin.Viewer), &user{T: t, console: c}
		check := func(u *user, request string, status int) string {
			t.Helper()
			method, target, _ := strings.Cut(request, " ")
			got := u.send(method, target, nil)
			body := got.Body.String()
			if got.Code != status || strings.Contains(body, "<xss") || strings.Contains(body, `href="javascript`) || strings.Contains(body, "style=") ||
				u != operator && strings.Contains(body, "private") || got.Header().Get("Content-Security-Policy") != policy {
				t.Errorf("%s: got %d, want %d:\n%.2000s", request, got.Code, status, body)
			}
			return html.UnescapeString(body)
		}
		for _, page := range pages {
			if body := check(operator, "GET "+page, http.StatusOK); !s.Time.IsZero() && strings.Count(body, markup) < 2 {
				t.Errorf("%s shows none of its texts", page)
			}
			check(viewer, "GET "+page, http.StatusOK)
			check(stranger, "GET "+page, http.StatusSeeOther)
		}
		for _, request := range guarded {
			check(operator, request, http.StatusOK)
			check(viewer, request, http.StatusForbidden)
			check(viewer, strings.Replace(request, "GET /do", "POST /do", 1), http.StatusForbidden)
			check(stranger, request, http.StatusSeeOther)
		}
	}
}

func TestAFormFromElsewhereDoesNothing(t *testing.T) {
	c := newConsole(t, troubled())
	u, silence := logIn(t, c, admin.Operator), url.Values{"target": {"all"}, "minutes": {"5"}}
	unproven := &user{T: t, console: c, cookie: u.cookie, proof: logIn(t, c, admin.Viewer).proof}
	for i, got := range []*httptest.ResponseRecorder{
		unproven.send("POST", "/do/silence", silence),
		u.send("POST", "/do/silence", silence, "Sec-Fetch-Site", "same-site"),
		u.send("POST", "/do/silence", silence, "Origin", "http://example.com:81"),
		u.send("POST", "/login", nil, "Sec-Fetch-Site", "cross-site"),
	} {
		if got.Code != http.StatusForbidden || strings.Contains(got.Body.String(), "is wrong") {
			t.Errorf("request %d: got %d", i, got.Code)
		}
	}
	if u.send("GET", "/do/silence?"+silence.Encode(), nil); len(c.Alerts.Status().Silences) > 0 {
		t.Fatal("a silence was set")
	}
	if u.send("POST", "/do/silence", silence); len(c.Alerts.Status().Silences) != 1 || c.Alerts.Status().Silences[0].By != "operator" {
		t.Errorf("the honest form gave %+v", c.Alerts.Status().Silences)
	}
	if !u.cookie.HttpOnly || u.cookie.SameSite != http.SameSiteLaxMode {
		t.Errorf("the cookie is %v", u.cookie)
	}
	if u.send("POST", "/logout", nil); u.send("GET", "/", nil).Code != http.StatusSeeOther {
		t.Error("the session outlasted the logout")
	}
}

func TestALoginLeadsOnlyToOwnPagesAndIsLimited(t *testing.T) {
	c := newConsole(t, troubled())
	logIn(t, c, admin.Viewer)
	u := &user{T: t, console: c}
	for next, want := range map[string]string{"/grid?center=west": "/grid?center=west", "//other.example": "/", `/\other.example`: "/", "https://other.example": "/"} {
		if got := u.send("POST", "/login", url.Values{"name": {"viewer"}, "password": {phrase}, "next": {next}}).Header().Get("Location"); got != want {
			t.Errorf("%s led to %s", next, got)
		}
	}
	for range 5 {
		u.send("POST", "/login", url.Values{"name": {"viewer"}, "password": {"wrong"}})
	}
	if got := u.send("POST", "/login", url.Values{"name": {"viewer"}, "password": {phrase}}); got.Code != http.StatusTooManyRequests {
		t.Errorf("after five wrong passwords: %d", got.Code)
	}
}

func TestOnlyThePlanThatWasShownIsCarriedOut(t *testing.T) {
	c := newConsole(t, troubled())
	target, started := "a:1", 0
	control.Submit.Handle(c.Admin, func(_ context.Context, s control.Submission) (control.Operation, error) {
		if !s.DryRun {
			started++
		}
		return control.Operation{Steps: []plan.Step{{Action: plan.SwitchOver, To: plan.Ref{Addr: target}}}}, nil
	})
	u, form := logIn(t, c, admin.Operator), url.Values{"server": {"b:1"}}
	form.Set("seal", hiddenValue(u.send("POST", "/do/failover", form), "seal"))
	target = "c:1"
	again := u.send("POST", "/do/failover", form)
	if started != 0 || !strings.Contains(again.Body.String(), "nothing was done") {
		t.Fatalf("it started %d times, and said %s", started, again.Body)
	}
	form.Set("seal", hiddenValue(again, "seal"))
	if got := u.send("POST", "/do/failover", form); started != 1 || got.Code != http.StatusSeeOther {
		t.Errorf("it started %d times, with status %d", started, got.Code)
	}
	if got := u.send("POST", "/do/rebalance", url.Values{"rate": {"1e3"}}); !strings.Contains(got.Body.String(), "must be a whole number") {
		t.Errorf("a bad number gave %d", got.Code)
	}
}

func TestANewTokenIsShownOnlyToTheSessionThatMadeIt(t *testing.T) {
	c := newConsole(t, troubled())
	c.Accounts.Handle(c.Admin, c.URL)
	maker, elsewhere := logIn(t, c, admin.Operator), &user{T: t, console: c}
	elsewhere.cookie = must(http.ParseSetCookie(elsewhere.send("POST", "/login", url.Values{"name": {"operator"}, "password": {phrase}}).Header().Get("Set-Cookie")))
	maker.send("POST", "/do/add-token", url.Values{"name": {"script"}, "role": {"operator"}})
	sees := func(u *user) bool {
		return strings.Contains(u.send("GET", "/access", nil).Body.String(), `class="secret"`)
	}
	if other, own, again := sees(elsewhere), sees(maker), sees(maker); other || !own || again {
		t.Errorf("another session sees it: %v; its own: %v; once more: %v", other, own, again)
	}
}
