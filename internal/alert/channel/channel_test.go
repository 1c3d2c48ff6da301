package channel

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/alert/alerttest"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

const odd = "job <!channel> $(echo ran) \"票\"\r\nBcc: other@example.com\x00"

// flat is odd as one line.
const flat = `job <!channel> $(echo ran) "票" Bcc: other@example.com`

func message(event alert.Event) alert.Message {
	at := time.Date(2027, 1, 4, 3, 0, 0, 0, time.UTC)
	a := alert.Alert{Rule: "job_failed", Level: alert.Severe, Summary: odd, Detail: odd, Labels: map[string]string{"job": "fee"}, Since: at}
	if event == alert.Ended {
		a.Ended = at.Add(time.Minute)
	}
	return alert.Message{Product: "rail", URL: "http://localhost/alerts", Notices: []alert.Notice{{Event: event, Time: at, Alert: a}}}
}

func TestMailArrivesAsTextUnderEachKindOfSecurity(t *testing.T) {
	cert := stacktest.Cert(t)
	for security, o := range map[string]alerttest.MailOptions{
		Plain:       {},
		StartTLS:    {TLS: cert.ServerConfig(), Password: "s3cr3t"},
		ImplicitTLS: {TLS: cert.ServerConfig(), Password: "s3cr3t", Implicit: true},
	} {
		inbox := alerttest.Mail(t, o)
		m := Mail{Server: inbox.Addr, Security: security, From: "siding@example.com", To: "ops@example.com", TLS: cert.ClientConfig()}
		if o.Password != "" {
			m.Username, m.Password = "siding", "s3cr3t-not"
			if err := m.Send(t.Context(), message(alert.Raised)); err == nil || strings.Contains(err.Error(), "s3cr3t") {
				t.Errorf("%s with a wrong password: %v", security, err)
			}
			m.Password = o.Password
		}
		if err := m.Send(t.Context(), message(alert.Raised)); err != nil {
			t.Fatalf("%s: %v", security, err)
		}
		got := inbox.Await(t, "[rail] SEVERE: "+flat+"\n")
		if got.To != m.To || got.Header.Get("Bcc") != "" || !strings.HasPrefix(got.Header.Get("Content-Type"), "text/plain") {
			t.Errorf("%s: got %+v", security, got)
		}
	}
}

func TestMailIsNotSentInTheClearOrToAStranger(t *testing.T) {
	for _, o := range []alerttest.MailOptions{{}, {TLS: stacktest.Cert(t).ServerConfig()}} {
		m := Mail{Server: alerttest.Mail(t, o).Addr, Security: StartTLS, From: "siding@example.com", To: "ops@example.com"}
		if m.Send(t.Context(), message(alert.Raised)) == nil {
			t.Errorf("it was sent to a server with TLS %v", o.TLS != nil)
		}
	}
}

func TestEachFormatOfWebhook(t *testing.T) {
	inbox := alerttest.Webhook(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"errcode":0}`) })
	for _, c := range []struct {
		format     string
		event      alert.Event
		path, want string
	}{
		{JSON, alert.Raised, "alerts.0.summary", odd},
		{JSON, alert.Ended, "subject", "[rail] RECOVERED: job"},
		{Slack, alert.Raised, "text", "[rail] SEVERE: job &lt;!channel&gt; $"},
		{Slack, alert.Raised, "mrkdwn", "false"},
		{Slack, alert.Raised, "unfurl_media", "false"},
		{DingTalk, alert.Repeated, "text.content", "[rail] STILL SEVERE: " + flat + "\n"},
		{Alertmanager, alert.Raised, "0.labels", `{"alertname":"job_failed","job":"fee","product":"rail","severity":"severe"}`},
		{Alertmanager, alert.Raised, "0.endsAt", "2027-01-11T"},
		{Alertmanager, alert.Ended, "0.endsAt", "2027-01-04T03:01:00Z"},
	} {
		if err := (Webhook{URL: inbox.Addr + "/?access_token=a", Format: c.format, Token: "key"}).Send(t.Context(), message(c.event)); err != nil {
			t.Fatal(err)
		}
		got := inbox.Await(t, "")
		if value := gjson.Get(got.Text, c.path).String(); !strings.HasPrefix(value, c.want) {
			t.Errorf("%s of %s is %q", c.path, c.format, value)
		}
		query, _ := url.ParseQuery(strings.TrimPrefix(got.To, "/?"))
		mac := hmac.New(sha256.New, []byte("key"))
		mac.Write([]byte(query.Get("timestamp") + "\nkey"))
		signed := query.Get("sign") == base64.StdEncoding.EncodeToString(mac.Sum(nil))
		if bearer := got.Header.Get("Authorization") == "Bearer key"; signed != (c.format == DingTalk) || bearer == signed {
			t.Errorf("%s: signed %v, bearer %v", c.format, signed, bearer)
		}
	}
}

func TestARefusalIsAFailureAndKeepsTheURLSecret(t *testing.T) {
	inbox := alerttest.Webhook(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved/s3cr3t":
			http.Redirect(w, r, "/", http.StatusFound)
		case "/broken/s3cr3t":
			w.WriteHeader(http.StatusBadGateway)
		default:
			_, _ = io.WriteString(w, `{"errcode":310000,"errmsg":"sign not match"}`)
		}
	})
	for hook, want := range map[Webhook]string{
		{URL: inbox.Addr + "/moved/s3cr3t"}:               "302",
		{URL: inbox.Addr + "/broken/s3cr3t"}:              "502",
		{URL: inbox.Addr + "/s3cr3t", Format: DingTalk}:   "sign not match",
		{URL: "http://" + stacktest.Addr(t) + "/?s3cr3t"}: "refused",
	} {
		if err := hook.Send(t.Context(), message(alert.Raised)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%s: got %v", hook.URL, err)
		}
	}
}

func TestACommandGetsTheAlertAsData(t *testing.T) {
	file := filepath.Join(t.TempDir(), "sent")
	script := `{ printf '%s\n' "$SIDING_ALERT_LEVEL $SIDING_ALERT_EVENT $SIDING_ALERT_SUBJECT"; cat; } >"$0"`
	if err := (Command{"sh", "-c", script, file}).Send(t.Context(), message(alert.Raised)); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(file); !strings.HasPrefix(string(got), "severe raised [rail] SEVERE: "+flat+"\nSEVERE: "+flat+"\nCause: ") {
		t.Errorf("got %q", got)
	}
	if err := (Command{"false"}).Send(t.Context(), message(alert.Raised)); err == nil {
		t.Error("a command that failed counted as a delivery")
	}
}

func TestACommandThatHangsIsEndedWithItsChildren(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		_ = Command{"sh", "-c", `(exec >"$0"; sleep 60; echo late); exit`, pipe}.Send(ctx, message(alert.Raised))
	}()
	output, err := os.Open(pipe) // It returns once the child has started.
	if giveUp(); err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	if got, err := io.ReadAll(output); len(got) > 0 || err != nil {
		t.Errorf("the child went on to say %q, %v", got, err)
	}
}

func TestTheLargestGroupFitsDingTalkAndNamesEveryAlert(t *testing.T) {
	long, m := strings.Repeat("<票", 300), alert.Message{}
	for range 20 {
		m.Notices = append(m.Notices, alert.Notice{Alert: alert.Alert{Level: alert.Severe, Summary: "down " + long, Detail: long, Remedy: long}})
	}
	body, err := Webhook{Format: DingTalk}.encode(m)
	if named := strings.Count(string(body), "SEVERE: down"); err != nil || len(body) > 20_000 || named != 20 || m.Notices[0].Detail != long {
		t.Errorf("%d bytes name %d alerts: %v", len(body), named, err)
	}
}
