package account

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidingdb/siding/internal/admin"
)

const phrase = "a long enough phrase"

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// newBook returns a book whose operator is ann, and her session.
func newBook(t *testing.T) (*Book, string) {
	b := must(Open(filepath.Join(t.TempDir(), "accounts.json")))
	return b, must(b.Accept(must(b.Invite("", "")), "ann", phrase))
}

func TestSecretsWorkAfterARestartAndAreNotStored(t *testing.T) {
	b, session := newBook(t)
	token, link := must(b.AddToken("grafana", admin.Viewer)), must(b.Invite("vic", ""))
	stored := string(must(os.ReadFile(b.file.Path)))
	for _, secret := range []string{session, token, link, phrase} {
		if strings.Contains(stored, secret) {
			t.Errorf("the file holds %q", secret)
		}
	}
	b = must(Open(b.file.Path))
	user, _ := b.InSession(session)
	holder, _ := b.Identify(token)
	if got := fmt.Sprint(user.Right, user, holder.Right, holder, must(b.Invited(link)).Right); got != "operatorannviewergrafanaviewer" {
		t.Errorf("got %s", got)
	}
	if _, err := b.LogIn("grafana", token, "192.0.2.1"); !errors.Is(err, ErrLogin) {
		t.Errorf("a token as a password: %v", err)
	}
	if _, known := b.Identify(session); known {
		t.Error("a session is taken for a token")
	}
}

func TestALinkWorksOnceAndForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, session := newBook(t)
		open, reset := must(b.Invite("", "")), must(b.Invite("ann", ""))
		for _, c := range [][3]string{{"ann", phrase, "taken"}, {"bob", "short", "at least 12"}, {"bob", strings.Repeat("x", 73), "at most 72"}, {"<b>", phrase, "a name takes"}} {
			if _, err := b.Accept(open, c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
				t.Errorf("%q: got %v", c, err)
			}
		}
		renewed := must(b.Accept(reset, "somebody", phrase+"!"))
		if user, _ := b.InSession(renewed); user != (admin.Caller{Name: "ann", Right: admin.Operator}) {
			t.Errorf("the reset made %+v", user)
		}
		if _, live := b.InSession(session); live {
			t.Error("a new password left the old session")
		}
		if _, err := b.Accept(reset, "", phrase); !errors.Is(err, ErrLink) {
			t.Errorf("the second use: %v", err)
		}
		time.Sleep(LinkLasts + time.Second)
		if _, err := b.Accept(open, "bob", phrase); !errors.Is(err, ErrLink) {
			t.Errorf("after an hour: %v", err)
		}
		time.Sleep(SessionLasts)
		if _, live := b.InSession(renewed); live {
			t.Error("a session outlasted its day")
		}
	})
}

func TestRightsAreLostAtOnceAndGainedByTheLink(t *testing.T) {
	b, session := newBook(t)
	must(b.Invite("ann", admin.Viewer))
	link := must(b.Invite("ann", admin.Operator))
	if user, _ := b.InSession(session); user.Right != admin.Viewer {
		t.Errorf("with neither link used, she is %s", user.Right)
	}
	if user, _ := b.InSession(must(b.Accept(link, "", phrase))); user.Right != admin.Operator {
		t.Errorf("the link made her %s", user.Right)
	}
}

func TestAUsersLoginsEndOnlyTheirOwnSessions(t *testing.T) {
	b, session := newBook(t)
	first := must(b.Accept(must(b.Invite("vic", "")), "", phrase))
	for i := range 10 * maxSessions {
		b.held.Sessions[fmt.Sprint(i)] = pass{Name: "vic", Expires: time.Now().Add(SessionLasts + time.Second)}
	}
	must(b.LogIn("vic", phrase, "192.0.2.1"))
	_, hers := b.InSession(session)
	if _, his := b.InSession(first); !hers || his {
		t.Errorf("ann's session is live: %v; vic's oldest: %v", hers, his)
	}
}

func TestRemovalEndsEverything(t *testing.T) {
	b, session := newBook(t)
	token, link := must(b.AddToken("script", admin.Operator)), must(b.Invite("ann", ""))
	if err := errors.Join(b.Remove("ann"), b.Remove("script")); err != nil || b.Remove("ann") == nil {
		t.Fatal(err)
	}
	_, live := b.InSession(session)
	_, known := b.Identify(token)
	if _, err := b.Invited(link); live || known || err == nil {
		t.Errorf("session %v, token %v, link %v", live, known, err)
	}
}

func TestAnOperatorCanLogInThoughNothingCanBeStored(t *testing.T) {
	b, _ := newBook(t)
	b.file.Path = filepath.Join(b.file.Path, "nowhere")
	if _, live := b.InSession(must(b.LogIn("ann", phrase, "192.0.2.1"))); !live {
		t.Error("the session is not live")
	}
	if _, err := b.AddToken("script", admin.Viewer); err == nil || len(b.List()) != 1 {
		t.Errorf("a token that was not stored: %v, %v", err, b.List())
	}
}

func TestGuessesAreLimited(t *testing.T) {
	now := time.Now()
	for want, attempt := range map[int]func(i int) (name, from string){
		perNameAndAddress: func(int) (string, string) { return "ann", "192.0.2.1" },
		perAddress:        func(i int) (string, string) { return fmt.Sprint("user", i), fmt.Sprintf("2001:db8::%x", i) },
		perName:           func(i int) (string, string) { return "ann", fmt.Sprint("192.0.2.", i) },
	} {
		var a attempts
		allowed := 0
		for i := range 200 {
			name, from := attempt(i)
			if _, ok := a.begin(name, from, now); ok {
				allowed++
			}
		}
		name, from := attempt(0)
		if _, later := a.begin(name, from, now.Add(failureCounts)); allowed != want || !later {
			t.Errorf("%d guesses were allowed, not %d; later: %v", allowed, want, later)
		}
	}
	var a attempts
	for range 100 {
		succeeded, ok := a.begin("ann", "192.0.2.1", now)
		if !ok {
			t.Fatal("logins that succeed count against the limit")
		}
		succeeded()
	}
}
