//go:build linux

// Command soak runs all of Siding in two centers under traffic, while a seeded schedule kills, freezes and
// cuts off every kind of process. It fails if anything that Siding promises did not hold.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sidingdb/siding/bench/internal/netns"
	"github.com/sidingdb/siding/bench/internal/program"
	"github.com/sidingdb/siding/bench/internal/site"
)

type settings struct {
	siding, logs string
	seed         uint64
	duration     time.Duration
	// isolated means that the soak has a network namespace, in which it may drop packets.
	isolated bool
}

func main() {
	site.ServeIfMember()
	var s settings
	flag.StringVar(&s.siding, "siding", "bin/siding", "the binary to soak")
	flag.StringVar(&s.logs, "logs", "", "copy each seed's logs to a directory below this one")
	flag.DurationVar(&s.duration, "duration", 10*time.Minute, "how long faults go on for each seed; 20s at least")
	flag.BoolVar(&s.isolated, "namespace", true, "run in a network namespace; without one, nothing is cut off from the grid")
	list := flag.String("seeds", "1,2,3,4,5", "the seeds to run, one after the other")
	flag.Parse()
	program.Require(s.duration >= 20*time.Second)
	var seeds []uint64
	for text := range strings.SplitSeq(*list, ",") {
		seed, err := strconv.ParseUint(text, 10, 64)
		program.Require(err == nil)
		seeds = append(seeds, seed)
	}
	program.Run("soak", func(ctx context.Context) error {
		if s.isolated {
			return netns.Isolated(ctx, func() error { return soakEach(ctx, s, seeds) })
		}
		return soakEach(ctx, s, seeds)
	})
}

func soakEach(ctx context.Context, common settings, seeds []uint64) (failures error) {
	for _, seed := range seeds {
		s := common
		if s.seed = seed; s.logs != "" {
			s.logs = filepath.Join(s.logs, fmt.Sprint("seed-", seed))
		}
		if err := soak(ctx, s, os.Stdout); err != nil {
			failures = errors.Join(failures, fmt.Errorf("seed %d: %w", seed, err))
		}
		if ctx.Err() != nil {
			return errors.Join(failures, ctx.Err())
		}
	}
	return failures
}
