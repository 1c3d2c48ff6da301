package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/sidingdb/siding/bench/internal/rig"
	"github.com/sidingdb/siding/bench/internal/usage"
	"github.com/sidingdb/siding/internal/stack"
)

// A result is what one feature cost.
type result struct {
	feature string
	took    time.Duration
	// siding has the CPU time of `siding up` and of any command beside it, and the memory of the first.
	siding usage.Usage
	grid   time.Duration
	// longest is the longest that one command kept the grid's server from its other clients.
	longest time.Duration
}

// A trial takes one size of one shape through the features.
type trial struct {
	data
	binary  string
	sources []source
	rig     *rig.Rig
	server  *stack.Server
	// running says that `siding up` has been started.
	running bool
	// commands is the CPU time of the commands of the feature being measured.
	commands time.Duration
	console  *browser
}

func measure(ctx context.Context, binary string, db *rig.Database, d data) (results []result, err error) {
	t := &trial{data: d, binary: binary}
	for i := range d.sources {
		s, err := d.newSource(ctx, db, i)
		if err != nil {
			return nil, err
		}
		defer s.conn.Close(ctx)
		t.sources = append(t.sources, s)
	}
	if t.rig, err = rig.New(ctx, binary, db, d.configuration(t.sources)); err != nil {
		return nil, err
	}
	defer t.rig.Close()
	t.server = t.rig.Servers()[0]
	if err := t.server.Run(ctx, "CONFIG", "SET", "slowlog-log-slower-than", "1000", "slowlog-max-len", "10000"); err != nil {
		return nil, err
	}
	for _, f := range features {
		r, err := t.measure(ctx, f)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		fmt.Fprintf(os.Stderr, "  %s: %v\n", f.name, r.took.Round(time.Millisecond))
		results = append(results, r)
	}
	t.rig.Stop()
	// A slot that nobody reads would keep the log of all later trials.
	return results, t.rig.Do(ctx, "mirror", "drop", "--yes")
}

func (t *trial) measure(ctx context.Context, f feature) (r result, err error) {
	if f.prepare != nil {
		if err := f.prepare(t, ctx); err != nil {
			return r, err
		}
	}
	t.commands = 0
	before, err := t.upSoFar()
	if err = errors.Join(err, t.server.Run(ctx, "SLOWLOG", "RESET")); err != nil {
		return r, err
	}
	grid, err := usage.During(t.server.Pid(), func() error {
		defer func(started time.Time) { r.took = time.Since(started) }(time.Now())
		return f.run(t, ctx)
	})
	if err != nil {
		return r, err
	}
	after, err := t.upSoFar()
	if err != nil {
		return r, err
	}
	r.feature, r.grid = f.name, grid.CPU
	r.siding = usage.Usage{CPU: after.CPU - before.CPU + t.commands, PeakBytes: after.PeakBytes}
	r.longest, err = t.longestCommand(ctx)
	return r, err
}

// upSoFar returns what `siding up` has used, and has its peak start again from its present size.
func (t *trial) upSoFar() (usage.Usage, error) {
	if !t.running {
		return usage.Usage{}, nil
	}
	used, err := usage.Of(t.rig.Pid())
	const resetPeak = "5"
	return used, errors.Join(err, os.WriteFile("/proc/"+strconv.Itoa(t.rig.Pid())+"/clear_refs", []byte(resetPeak), 0o200))
}

func (t *trial) longestCommand(ctx context.Context) (longest time.Duration, _ error) {
	reply, err := t.server.Do(ctx, "SLOWLOG", "GET", "-1")
	if err != nil {
		return 0, err
	}
	entries, err := reply.ToArray()
	if err != nil {
		return 0, err
	}
	for _, entry := range entries {
		parts, err := entry.ToArray()
		if err != nil {
			return 0, err
		}
		microseconds, err := parts[2].AsInt64()
		if err != nil {
			return 0, err
		}
		longest = max(longest, time.Duration(microseconds)*time.Microsecond)
	}
	return longest, nil
}
