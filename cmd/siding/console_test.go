package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
)

const (
	consoleConfig = `
sources: {main: %q}
views:
  contacts: {key: username}
centers:
  east: {grid: {local: {groups: 1}}}
  west: {grid: {local: {groups: 1}}}
mirror: {rolling_check: off, full_check: off}
api: {listen: 127.0.0.1:0}
proxy: {listen: 127.0.0.1:0}
console: {listen: 127.0.0.1:0}
`
	markup  = `<img src=x onerror="document.title='run'">`
	slowJob = "{name: touch, table: contacts, sql: 'UPDATE contacts SET at = now() WHERE {{chunk}}'}"
	phrase  = "a long enough phrase"
)

// startWith runs siding up on a configuration until the test ends, and waits until it is ready.
func (s *crashSite) startWith(config string, args ...string) *daemon {
	s.Helper()
	s.must(os.WriteFile(filepath.Join(s.dir, "siding.yaml"), []byte(config), 0o600))
	return s.background("Siding is ready", append([]string{"up"}, args...)...)
}

func (b *browser) setUpAccount(link, name string) {
	b.Helper()
	if b.open(link); name != "" {
		b.fill("name", name)
	}
	b.fill("password", phrase)
	b.fill("again", phrase)
	b.enter()
}

// confirm asks for a form's plan, checks it, and has it carried out.
func (b *browser) confirm(plan string) {
	b.Helper()
	// On a busy machine a lease can lapse or a center's state change, and the console then asks again.
	for range 30 {
		switch b.await(`document.querySelector("#submit, #confirm")?.id ?? "over"`, "^(submit|confirm|over)$") {
		case "submit":
			b.follow("#submit")
		case "confirm":
			b.sees(".plan", plan)
			b.follow("#confirm")
		default:
			return
		}
	}
	b.Fatal(b.sees("main", "(?s).+"))
}

func TestAnOperatorRunsTheProductFromABrowser(t *testing.T) {
	t.Parallel()
	s, db := newCrashSite(t)
	_, err := db.Exec(t.Context(), `UPDATE contacts SET username = $1, note = $1 WHERE id = $2`, markup, crashRows)
	s.must(err)
	up := s.startWith(fmt.Sprintf(consoleConfig, s.source), "--prepare")
	if strings.Contains(up.log(), "/welcome") {
		t.Errorf("a link that makes an operator is in the log:\n%s", up.log())
	}
	link, err := s.try(0, "/welcome", "console", "link")
	s.must(err)
	link = strings.TrimSpace(link)
	base, _, _ := strings.Cut(link, "/welcome")
	b := newBrowser(t)

	// A link works once, and after that only the password does.
	b.setUpAccount(link, "ann")
	b.sees(".flow", `(?s)main.*into east.*in step.*west.*serving.*Redis proxy.*1 up`)
	b.follow(`[action="/logout"] button`)
	b.open(link)
	b.sees("main", "has been used")
	b.open(base + "/grid?center=west")
	b.fill("name", "ann")
	b.fill("password", "not the right phrase")
	b.enter()
	b.sees("[role=alert]", "is wrong")
	b.fill("password", phrase)
	b.enter()
	b.sees("#groups", `Group 1\s+1024 slots`)

	b.follow("#add-group")
	b.confirm(`(?s)start servers.*move 512 slots`)
	b.sees("#last-operation", "add-group, done")
	b.sees("#groups", `(?s)512 slots.*Group 2\s+512 slots`)
	b.follow("#move")
	b.fill("slots", "0-23,1000-1023") // The first group has one of the two already.
	b.confirm("move 24 slots")
	b.sees("#last-operation", "move 0-23,1000-1023.*done")
	b.await(`document.querySelectorAll(".slots rect.c0").length + " " + document.querySelector(".slots rect:last-of-type").textContent`, "^536 Slot 1023: group 1$")
	s.expect(0, `536 slots`, "grid", "status", "--center", "west")

	b.open(base + "/traffic")
	b.sees("#center-west", "serving")
	b.follow("#center-west button")
	b.sees(".plan", "give west 100% of reads")
	b.open(base + "/do/switch?to=west&force=on") // A busy machine may make a center look unfit for a moment.
	b.confirm("give west 100% of reads")
	b.sees("#setting", "east=0 west=100")
	s.expect(0, `"west": 100`, "traffic", "status", "--json")

	// The job cannot finish within the test's patience, so it is running when it is paused.
	s.must(os.WriteFile(filepath.Join(s.dir, "job.yaml"), []byte(slowJob), 0o600))
	s.background("", "batch", "run", "job.yaml", "--db", s.source, "--rate", "10", "--chunk-rows", "10")
	b.open(base + "/batch")
	b.sees("table", `touch\s+\S*contacts\s+running`)
	b.follow("a.job")
	b.await(`document.querySelector(".chunks .done")?.getAttribute("d")`, "^M0 0")
	b.follow(`[action^="/do/pause-job"] button`)
	b.sees("#job-state", "paused")
	s.expect(0, "paused", "batch", "status", "touch", "--db", s.source)

	b.open(base + "/views")
	b.fill("key", markup)
	b.enter()
	b.sees("main", `(?s)east\s+same as the source.*"note": "<img src=x.*west\s+same as the source`)
	b.await(`document.querySelectorAll("main img").length`, "^0$")

	b.open(base + "/audit")
	b.sees("table", `(?s)ann\s+inspect a key.*ann\s+pause the job touch.*ann\s+[^\n]*add-group.*ann\s+log in`)

	// No page is wider than a phone.
	b.do(chromedp.EmulateViewport(375, 700))
	for _, page := range []string{"/", "/views", "/grid", "/proxies", "/traffic", "/batch", "/cdr", "/hosts", "/alerts", "/audit", "/access"} {
		b.open(base + page)
		b.await(`document.querySelectorAll("h1").length + " " + (document.documentElement.scrollWidth <= 375)`, "^1 true$")
	}

	b.follow(`[href="/do/invite"]`)
	b.fill("name", "vic")
	b.enter()
	b.setUpAccount(b.sees(".secret", `http\S+`), "")
	b.open(base + "/grid")
	b.sees("#groups", "Group 1")
	b.await(`document.querySelectorAll("main :is(button, .button)").length`, "^0$")

	up.signal(syscall.SIGTERM)
	b.await(`document.getElementById("offline").hidden`, "^false$")
}
