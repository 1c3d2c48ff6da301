package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view/viewtest"
)

const (
	groups    = 3
	keys      = 100_000
	valueSize = 100
	// Hashes and big values have fewer keys.
	fewKeys = 2_000
	bigSize = 16 << 10
	// memoryTarget is in MB.
	memoryTarget = 50
	cpuUnit      = "CPU µs/request"
)

// A load is one run of the servers' own benchmark program.
type load struct {
	name, title             string
	clients, pipeline, keys int
	command                 string
	// target is the least ratio to twemproxy's CPU time a request, or 0.
	target float64
}

// A part is a set of loads that share their servers and proxies.
type part struct {
	measure func(*bench, []load) ([]figures.Figure, error)
	loads   []load
}

const (
	get = "GET key:__rand_int__"
	set = "SET key:__rand_int__ "
)

var value = strings.Repeat("v", valueSize)

var parts = []part{
	{(*bench).besidePeers, []load{
		{"p128", "GET, pipeline 128", 50, 128, keys, get, 8},
		{"p16", "GET, pipeline 16", 50, 16, keys, get, 3},
		{"mget", "MGET of 20 keys", 50, 1, keys, "MGET" + strings.Repeat(" key:__rand_int__", 20), 1.5},
		{"p1", "GET, no pipeline", 50, 1, keys, get, 1},
		{"big", "GET of 16 KB", 50, 1, fewKeys, "GET big:__rand_int__", 1},
		{"clients", "GET, 1,000 clients", 1000, 1, keys, get, 1},
		{"hash", "HGETALL of 8 fields, pipeline 16", 50, 16, fewKeys, "HGETALL hash:__rand_int__", 0},
	}},
	{(*bench).readingViews, []load{
		{"view-p1", "HGETALL of a view's key, no pipeline", 50, 1, fewKeys, "HGETALL hash:__rand_int__", 0},
		{"view-p16", "HGETALL of a view's key, pipeline 16", 50, 16, fewKeys, "HGETALL hash:__rand_int__", 0},
	}},
	{(*bench).waitingForReplicas, []load{
		{"wait-p1", "SET waiting for a replica, no pipeline", 50, 1, keys, set + value, 0},
		{"wait-p16", "SET waiting for a replica, pipeline 16", 50, 16, keys, set + value, 0},
	}},
	{(*bench).withTLS, []load{
		{"tls-p1", "GET with TLS on both sides, no pipeline", 50, 1, keys, get, 0},
		{"tls-p16", "GET with TLS on both sides, pipeline 16", 50, 16, keys, get, 0},
	}},
}

func loadNames() (names []string) {
	for _, p := range parts {
		for _, l := range p.loads {
			names = append(names, l.name)
		}
	}
	return names
}

func (b *bench) besidePeers(loads []load) ([]figures.Figure, error) {
	siding := b.siding("Siding", b.grid(stack.GridConfig{Groups: groups}))
	// twemproxy does its own sharding, over servers that know nothing of each other.
	var servers []string
	for range groups {
		if g := b.grid(stack.GridConfig{}); b.err == nil {
			servers = append(servers, g.Addrs()...)
		}
	}
	peers := []peer{siding, b.twemproxy(servers), b.twemproxy(servers, "-m", "512")}
	if b.other.addr != "" {
		peers = append(peers, b.other)
	}
	b.fill(peers...)
	var table []figures.Figure
	var peak float64
	for _, l := range loads {
		results, err := b.compare(l, peers)
		if err != nil {
			return nil, err
		}
		better := 1
		if results[2].cpu < results[1].cpu {
			better = 2
		}
		beside := func(i int, target float64) {
			table = append(table, figures.Figure{
				Name: l.title, Unit: cpuUnit, LowerIsBetter: true,
				Siding: results[0].cpu, Baseline: results[i].cpu, Peer: peers[i].name, Target: target,
			})
		}
		if beside(better, l.target); b.other.addr != "" {
			beside(len(peers)-1, 0)
		}
		peak = results[0].peakMB
	}
	return append(table, figures.Figure{Name: "Peak memory on these loads", Unit: "MB", Siding: peak, LowerIsBetter: true, Target: memoryTarget}), nil
}

func (b *bench) waitingForReplicas(loads []load) ([]figures.Figure, error) {
	g := b.grid(stack.GridConfig{Groups: groups, Replicas: 1})
	with, without := b.siding("Siding", g), b.siding("Siding, not waiting", g, "--wait-for-replicas=false")
	b.fill(with, without)
	return b.cost(loads, with, without)
}

func (b *bench) withTLS(loads []load) ([]figures.Figure, error) {
	secure := b.siding("Siding", b.grid(stack.GridConfig{Groups: groups, TLS: true}))
	plain := b.siding("Siding, no TLS", b.grid(stack.GridConfig{Groups: groups}))
	b.fill(secure, plain)
	return b.cost(loads, secure, plain)
}

// readingViews reads the same hashes from two grids. In one they are a view, whose marks are read too.
func (b *bench) readingViews(loads []load) ([]figures.Figure, error) {
	g := b.grid(stack.GridConfig{Groups: groups})
	plain := b.siding("Siding, no view", b.grid(stack.GridConfig{Groups: groups}))
	b.fill(plain, b.siding("Siding, before the view", g))
	client := acquire(b, func() (*grid.Client, error) { return grid.Connect(b.ctx, grid.Options{Addrs: g.Addrs()}) }, (*grid.Client).Close)
	if b.err == nil {
		w := viewtest.Writer{Descriptor: viewtest.Describe("hash"), Client: client}
		b.err = w.MarkAll().Publish().Flush(b.ctx)
	}
	viewing := b.siding("Siding", g)
	if b.err == nil && b.send(viewing, resp.AppendCommand(nil, "DEL", "hash:none"), 1) == nil {
		b.err = errors.New("the proxy does not take the hashes for a view")
	}
	return b.cost(loads, viewing, plain)
}

// cost compares Siding with a feature to Siding without it.
func (b *bench) cost(loads []load, with, without peer) ([]figures.Figure, error) {
	var table []figures.Figure
	for _, l := range loads {
		r, err := b.compare(l, []peer{with, without})
		if err != nil {
			return nil, err
		}
		table = append(table,
			figures.Figure{Name: l.title, Unit: cpuUnit, Siding: r[0].cpu, Baseline: r[1].cpu, Peer: without.name, LowerIsBetter: true},
			figures.Figure{Name: l.title, Unit: "k requests/s", Siding: r[0].rate / 1000, Baseline: r[1].rate / 1000, Peer: without.name})
	}
	return table, nil
}

// compare measures the peers in turn, round after round, and returns their medians.
func (b *bench) compare(l load, peers []peer) ([]result, error) {
	if b.err != nil {
		return nil, b.err
	}
	fmt.Fprintln(os.Stderr, "measuring:", l.title)
	cpu, rates := make([][]float64, len(peers)), make([][]float64, len(peers))
	results := make([]result, len(peers))
	// Round 0 warms each peer up, and tells how many requests fill a measurement.
	for round := range b.rounds + 1 {
		for i, p := range peers {
			requests := max(int(results[i].rate*b.seconds), l.pipeline*max(20*l.clients, 10_000/l.pipeline))
			r, err := b.measure(l, p, requests)
			if err != nil {
				return nil, fmt.Errorf("%s through %s: %w", l.title, p.name, err)
			}
			if results[i] = r; round > 0 {
				cpu[i], rates[i] = append(cpu[i], r.cpu), append(rates[i], r.rate)
			}
		}
	}
	for i := range results {
		results[i].cpu, results[i].rate = figures.Median(cpu[i]), figures.Median(rates[i])
		fmt.Fprintf(os.Stderr, "  %-20s %.0f requests/s, %s from %.3g to %.3g\n",
			peers[i].name, results[i].rate, cpuUnit, slices.Min(cpu[i]), slices.Max(cpu[i]))
	}
	return results, nil
}
