//go:build linux

package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

func TestACardMustHaveItsOneChargeAndAllItsDeposits(t *testing.T) {
	for name, c := range map[string]struct {
		card   card
		broken int
	}{
		"charged once":        {card{Eligible: true, Charges: 1, Deposited: 7, Balance: opening + 7 - fee}, 0},
		"not in use":          {card{Balance: opening}, 0},
		"passed over":         {card{Eligible: true, Balance: opening}, 1},
		"charged twice":       {card{Eligible: true, Charges: 2, Balance: opening - 2*fee}, 1},
		"noted twice":         {card{Eligible: true, Charges: 2, Balance: opening - fee}, 1},
		"debited twice":       {card{Eligible: true, Charges: 1, Balance: opening - 2*fee}, 1},
		"charged, not in use": {card{Charges: 1, Balance: opening - fee}, 1},
		"a deposit is gone":   {card{Eligible: true, Charges: 1, Deposited: 7, Balance: opening - fee}, 1},
	} {
		if _, broken := judgeCards([]card{c.card}, 1); len(broken) != c.broken {
			t.Errorf("%s: %q", name, broken)
		}
	}
	if _, broken := judgeCards(nil, 1); broken == nil {
		t.Error("an empty table passes")
	}
}

func TestACopyMustHaveTheLastWrite(t *testing.T) {
	for row, right := range map[string]bool{`{"version":2,"balance":9}`: true, `{"version":1,"balance":9}`: false, `{"version":2,"balance":8}`: false} {
		if err := (card{Version: 2, Balance: 9}).judgeCopy(gjson.Parse(row)); (err == nil) != right {
			t.Errorf("%s: %v", row, err)
		}
	}
}

func TestEachCallMustBeBilledOnceWholeAndInItsProvince(t *testing.T) {
	const calls = 12
	var sound []output
	sequences := map[string]int{}
	for c := range call(calls) {
		sequences[c.province()]++
		sound = append(sound, output{c.province(), fmt.Sprintf("%010d_calls.csv", sequences[c.province()]), fmt.Sprintf("%d,%d\n", c, c.seconds())})
	}
	if broken := judgeOutputs(sound, calls); broken != nil {
		t.Fatal(broken)
	}
	for complaint, doctor := range map[string]func(*output){
		"billed 0 times":         func(o *output) { o.text = "" },
		"billed 2 times":         func(o *output) { o.text += o.text },
		`record "0,1\n"`:         func(o *output) { o.text = "0,1\n" },
		`record "12,14\n"`:       func(o *output) { o.text += "12,14\n" },
		"unknown/":               func(o *output) { o.dir = "unknown" },
		"2 where 1 should be":    func(o *output) { o.name = "0000000002_calls.csv" },
		"file 0 where 1 should ": func(o *output) { o.name = "calls.csv" },
	} {
		outputs := slices.Clone(sound)
		if doctor(&outputs[0]); !strings.Contains(fmt.Sprint(judgeOutputs(outputs, calls)), complaint) {
			t.Errorf("no %q in %q", complaint, judgeOutputs(outputs, calls))
		}
	}
}

func TestAProcessThatKeepsGrowingIsNotFlat(t *testing.T) {
	before := footprint{goroutines: 100, descriptors: 40, mb: 20}
	level := func(f footprint) []footprint { return slices.Repeat([]footprint{f}, calmSamples) }
	for name, c := range map[string]struct {
		samples []footprint
		flat    bool
	}{
		"as before":    {level(before), true},
		"a spike":      {append(level(before), footprint{900, 900, 900}), true},
		"goroutines":   {level(footprint{120, 40, 20}), false},
		"descriptors":  {level(footprint{100, 50, 20}), false},
		"memory":       {level(footprint{100, 40, 35}), false},
		"not measured": {level(before)[1:], false},
	} {
		g := newGauge(&process{kind: proxy}, warmUp)
		g.before, g.samples = before, c.samples
		if err := g.flat(); (err == nil) != c.flat {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAClientThatMostlyFailsIsNotEnough(t *testing.T) {
	for succeeded, enough := range map[int64]bool{0: false, 149: false, 150: true} {
		s := stream{pause: time.Second}
		if s.succeeded.Store(succeeded); (s.enough(10*time.Minute) == nil) != enough {
			t.Errorf("%d successes: %v", succeeded, s.enough(10*time.Minute))
		}
	}
}

func TestABrokenCheckIsReportedAndKept(t *testing.T) {
	var report strings.Builder
	r := run{out: &report}
	r.verdict("one", "all", nil, nil)
	r.verdict("two", "all", nil, io.EOF)
	if report.String() != "| one | all | holds |\n| two | all | BROKEN |\n" || len(r.broken) != 1 {
		t.Errorf("%q, %q", report.String(), r.broken)
	}
}
