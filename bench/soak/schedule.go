//go:build linux

package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

// A kind is a sort of process.
type kind string

const (
	database    kind = "database"
	broker      kind = "broker"
	coordinator kind = "coordinator"
	primary     kind = "primary"
	replica     kind = "replica"
	agent       kind = "agent"
	controller  kind = "controller"
	capture     kind = "capture"
	apply       kind = "apply"
	batch       kind = "batch"
	cdr         kind = "cdr"
	api         kind = "api"
	proxy       kind = "proxy"
	console     kind = "console"
)

var kinds = []kind{database, broker, coordinator, primary, replica, agent, controller, capture, apply, batch, cdr, api, proxy, console}

// isSiding reports whether processes of the kind are Siding's own.
func (k kind) isSiding() bool { return slices.Index(kinds, k) >= slices.Index(kinds, agent) }

type action string

const (
	kill   action = "kill"
	freeze action = "freeze"
	cut    action = "cut"
)

var actions = []action{kill, freeze, cut}

// A blow is an action on a kind of process.
type blow struct {
	kind   kind
	action action
}

// A fault is a blow that comes after a pause and is held for a time.
type fault struct {
	blow
	pause, hold time.Duration
	center      int
	// pick chooses among the processes of the kind.
	pick int
	// required faults are made even if the soak's time is over.
	required bool
}

const anyCenter = -1

// A lane has one fault at a time, and lanes run side by side. Each grid has one lane, because a group
// that has lost its only replica promises nothing about its primary's last writes.
type lane struct {
	kinds  []kind
	center int
	// pause is the mean time between faults. It leaves the stream flowing for about half of the soak.
	pause time.Duration
}

var lanes = []lane{
	{[]kind{database, broker, coordinator}, anyCenter, 20 * time.Second},
	{[]kind{primary, replica, agent, controller}, east, 8 * time.Second},
	{[]kind{primary, replica, agent, controller}, west, 8 * time.Second},
	{[]kind{capture, apply, batch, cdr}, anyCenter, 8 * time.Second},
	{[]kind{api, proxy, console}, anyCenter, 8 * time.Second},
}

const (
	// A soak below fullFaults has shorter faults and pauses, in proportion.
	fullFaults = 2 * time.Minute
	// A soak below allBlows is only sure to strike each kind once.
	allBlows = 6 * time.Minute
)

// spared is the center in which none of Siding's processes is killed, so that their leaks add up.
func (s settings) spared() int { return int(s.seed % 2) }

// mortal is the other center.
func (s settings) mortal() int { return 1 - s.spared() }

// schedule returns each lane's faults. Each round strikes every kind, and three rounds try every action.
func (s settings) schedule() [][]fault {
	random := rand.New(rand.NewPCG(s.seed, 0))
	scale := min(1, float64(s.duration)/float64(fullFaults))
	between := func(least, most time.Duration) time.Duration {
		return time.Duration(scale * (float64(least) + random.Float64()*float64(most-least)))
	}
	all := make([][]fault, len(lanes))
	for i, l := range lanes {
		first := random.Perm(max(len(l.kinds), len(actions)))
		var length time.Duration
		for round := 0; round < len(actions) || length < s.duration; round++ {
			for _, k := range random.Perm(len(l.kinds)) {
				f := fault{blow: blow{l.kinds[k], actions[(first[k]+round)%len(actions)]}, center: l.center, pick: random.IntN(1 << 20)}
				f.required, f.pause = round == 0 || s.duration >= allBlows && round < len(actions), between(l.pause/2, l.pause*3/2)
				switch roll := random.IntN(6); {
				case roll < 2:
					f.hold = between(time.Second/2, 3*time.Second)
				case roll < 5: // about the leases, and the cluster's vote
					f.hold = between(3*time.Second, 12*time.Second)
				default: // past the heartbeats of the broker and the database
					f.hold = between(20*time.Second, 35*time.Second)
				}
				s.aim(&f, random.IntN(2))
				all[i], length = append(all[i], f), length+f.pause+f.hold
			}
		}
	}
	return all
}

// aim gives a fault a center, and changes an action that is not possible there.
func (s settings) aim(f *fault, center int) {
	killsSiding := f.action == kill && f.kind.isSiding()
	switch {
	case f.center == anyCenter && killsSiding:
		f.center = s.mortal()
	case f.center == anyCenter:
		f.center = center
	case f.center == s.spared() && killsSiding:
		f.action = freeze
	case f.action == cut && !f.kind.isSiding() && !s.isolated:
		f.action = kill
	}
}
