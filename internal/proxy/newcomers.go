package proxy

import (
	"context"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
)

const (
	// newcomerPause is how often newcomers are asked whether they have caught up.
	newcomerPause = 50 * time.Millisecond
	// newcomerPatience bounds how long a silent replica keeps the others' answers from counting.
	newcomerPatience = 250 * time.Millisecond
	// newcomerLinger is how long the connections to the replicas are kept for the next short WAIT.
	newcomerLinger = time.Second
)

// watchNewcomers keeps writes from waiting for a newcomer: a replica that has yet to finish its first
// copy since it started, which can take minutes. It looks for them once a WAIT has come back short.
func (p *Proxy) watchNewcomers() {
	for {
		select {
		case <-p.lagging:
			p.followNewcomers()
		case <-p.life.Done():
			return
		}
	}
}

// followNewcomers asks the replicas until there has been no newcomer and no short WAIT for a while. It
// has a client of its own, since a connection that the shared one loses voids the WAITs made there.
func (p *Proxy) followNewcomers() {
	client := grid.Open(p.options.Grid)
	defer client.Close()
	var newcomers []string
	for clock.Sleep(p.life, newcomerPause) {
		if found := p.findNewcomers(client); !slices.Equal(found, newcomers) {
			newcomers = found
			p.eachLoop(func(l *loop) {
				l.newcomers = found
				l.countReplicas()
			})
		}
		if len(newcomers) == 0 && !p.lagsAgain() {
			return
		}
	}
}

func (p *Proxy) lagsAgain() bool {
	select {
	case <-p.lagging:
		return true
	case <-p.life.Done():
	case <-time.After(newcomerLinger):
	}
	return false
}

// findNewcomers returns only replicas that say themselves that a cluster will not elect them. One that
// has been linked to its primary can be elected with stale data, even while it copies anew.
func (p *Proxy) findNewcomers(client *grid.Client) (found []string) {
	ctx, cancel := context.WithTimeout(p.life, newcomerPatience)
	defer cancel()
	var replicas []string
	for _, group := range p.grid.Topology().Groups {
		replicas = append(replicas, group.Replicas...)
	}
	infos, _ := client.AskEach(ctx, replicas, []string{"INFO", "replication"})
	for i, info := range infos {
		if infoField(info, "master_link_down_since_seconds") == "-1" {
			found = append(found, replicas[i])
		}
	}
	// With a factor of 0, a replica stands for election however old its data.
	ctx, cancel = context.WithTimeout(p.life, newcomerPatience)
	defer cancel()
	factors, _ := client.AskEach(ctx, found, []string{"CONFIG", "GET", "cluster-replica-validity-factor"})
	for i, factor := range slices.Backward(factors) {
		if factor.Index(1).Int() == 0 {
			found = slices.Delete(found, i, i+1)
		}
	}
	return found
}

// countReplicas sets how many replicas must confirm each primary's writes.
func (l *loop) countReplicas() {
	for i, group := range l.topology.Groups {
		n, count := l.primaries[i], electable(group, l.newcomers)
		if count > n.replicas {
			n.trialUntil = l.now + trialPeriod
		}
		n.replicas = count
	}
}

// electable counts a group's replicas that are not newcomers.
func electable(group grid.Group, newcomers []string) (n int) {
	for _, addr := range group.Replicas {
		if !slices.Contains(newcomers, addr) {
			n++
		}
	}
	return n
}
