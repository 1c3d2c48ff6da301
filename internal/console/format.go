package console

import (
	"html/template"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/spell"
)

// A tone is a class of the style sheet: one of these, or the name of an alert's level.
type tone string

const (
	good tone = "good"
	busy tone = "busy"
	idle tone = "idle"
	warn      = tone(alert.General)
	bad       = tone(alert.Disaster)
)

// toneOf colours the states of mirrors, views, processes, centers, operations, jobs and files.
func toneOf(state string) tone {
	switch state {
	case "streaming", "ready", "up", "serving", "done", "in sync":
		return good
	case "starting", "loading", "running", "planning", "recovering", "syncing":
		return busy
	case "standby", "cancelled", "rolled back", "abandoned", "duplicate":
		return idle
	case "held back", "stopped", "down", "failed", "silent", "unreachable", "interrupted":
		return bad
	}
	return warn
}

// A pill is a state in its colour.
type pill struct {
	Tone tone
	Text string
}

func functions() template.FuncMap {
	in := func(unit figure.Unit) func(reflect.Value) string {
		return func(n reflect.Value) string { return unit.Format(number(n)) }
	}
	return template.FuncMap{
		"size": in(figure.Bytes), "short": in(figure.Count), "seconds": in(figure.Seconds), "percent": in(figure.Percent), "rate": in(figure.PerSecond),
		"exact": func(n reflect.Value) string { return humanize.Comma(int64(number(n))) },
		"share": func(part, whole reflect.Value) float64 {
			return math.Floor(1000*number(part)/max(number(whole), 1)) / 10
		},
		"state": func(s reflect.Value) pill { return pill{toneOf(s.String()), s.String()} },
		"pill":  func(t, text reflect.Value) pill { return pill{tone(t.String()), text.String()} },
		"since": since, "stamp": func(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") },
		"spell": visible, "sentence": sentence, "link": link, "plural": func(n reflect.Value, noun string) string { return plural(int(number(n)), noun) },
		"ticks":  func(text string) []string { return strings.Split(text, "`") },
		"odd":    func(i int) bool { return i%2 == 1 },
		"next":   func(i int) int { return i + 1 },
		"join":   strings.Join,
		"newest": newest,
		"post":   func(proof, target, label string) button { return button{proof, target, label} },
		"alerts": func(v reflect.Value, list []alert.Marked) alertList { return alertList{v.Interface().(viewer), list} },
	}
}

// A button posts to a URL, with the proof of the session.
type button struct{ Proof, Target, Label string }

// An alertList is alerts, and who looks at them.
type alertList struct {
	Visit  viewer
	Alerts []alert.Marked
}

type viewer interface {
	Operator() bool
	Proof() string
}

func number(n reflect.Value) float64 { return n.Convert(reflect.TypeFor[float64]()).Float() }

// newest returns the last n elements of a slice, the last first.
func newest(n int, list reflect.Value) reflect.Value {
	out := reflect.MakeSlice(list.Type(), 0, n)
	for i := list.Len() - 1; i >= 0 && out.Len() < n; i-- {
		out = reflect.Append(out, list.Index(i))
	}
	return out
}

func since(t time.Time) string {
	d := max(time.Since(t), 0).Truncate(time.Second)
	if d >= 2*time.Minute {
		d = d.Truncate(time.Minute)
	}
	return figure.Seconds.Format(d.Seconds())
}

func plural(n int, noun string) string { return spell.Count(int64(n), noun, noun+"s") }

// visible quotes a key that has bytes which a page would hide, or which would reorder it.
func visible(text reflect.Value) string {
	s := text.Convert(reflect.TypeFor[string]()).String()
	if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(s)
	}
	return s
}

// sentence makes one of an error's text.
func sentence(text string) string {
	if word, _, _ := strings.Cut(text, " "); word != "" && strings.Trim(word, "abcdefghijklmnopqrstuvwxyz") == "" {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return strings.TrimSuffix(text, ".") + "."
}

// link returns a path with a query of names and values.
func link(path string, pairs ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return path + "?" + query.Encode()
}
