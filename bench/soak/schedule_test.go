//go:build linux

package main

import (
	"reflect"
	"testing"
	"time"
)

func required(t *testing.T, s settings) map[blow]bool {
	t.Helper()
	blows := map[blow]bool{}
	for _, lane := range s.schedule() {
		for _, f := range lane {
			blows[f.blow] = blows[f.blow] || f.required
			if f.action == kill && f.kind.isSiding() && f.center == s.spared() {
				t.Errorf("seed %d kills the spared %s", s.seed, f.kind)
			}
			if f.action == cut && (f.kind == primary || f.kind == replica) && !s.isolated {
				t.Errorf("seed %d drops packets outside a namespace", s.seed)
			}
		}
	}
	return blows
}

func TestEverySeedStrikesEveryKind(t *testing.T) {
	for seed := range uint64(100) {
		long := required(t, settings{seed: seed, duration: 10 * time.Minute, isolated: true})
		short := required(t, settings{seed: seed, duration: 20 * time.Second})
		for _, k := range kinds {
			struck := false
			for _, a := range actions {
				if struck = struck || short[blow{k, a}]; !long[blow{k, a}] {
					t.Errorf("seed %d need not %s the %s", seed, a, k)
				}
			}
			if !struck {
				t.Errorf("a short seed %d need not strike the %s", seed, k)
			}
		}
	}
}

func TestTheSeedAloneMakesTheSchedule(t *testing.T) {
	of := func(seed uint64) [][]fault { return settings{seed: seed, duration: time.Hour}.schedule() }
	if !reflect.DeepEqual(of(1), of(1)) || reflect.DeepEqual(of(1), of(3)) {
		t.Error("the schedule does not follow its seed")
	}
}
