package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

const queuedConfig = `
product: queued
sources: {main: %q}
views:
  contacts: {key: username, lookups: [id_no]}
centers:
  east: {grid: {addrs: [%q]}, queue: "%s?hold=2s"}
  west: {grid: {addrs: [%q]}, queue: %q}
mirror: {rolling_check: off, full_check: off}
api: {listen: 127.0.0.1:0}
console: {listen: 127.0.0.1:0}
`

func TestStreamingGoesOnWhenACenterDiesWithItsCaptureAndBroker(t *testing.T) {
	t.Parallel()
	s, db := newCrashSite(t)
	eastBroker, westBroker := stacktest.RabbitMQ(t, stack.RabbitMQConfig{OneThread: true}), stacktest.RabbitMQ(t, stack.RabbitMQConfig{OneThread: true})
	eastGrid, westGrid := stacktest.Grid(t, stack.GridConfig{}), stacktest.Grid(t, stack.GridConfig{})
	// West's user may do no more than the manual says.
	_, err := westBroker.Control(t.Context(), "set_permissions", "siding", `^siding\.queued\.`, `^amq\.default$`, `^siding\.queued\.`)
	s.must(err)
	file := filepath.Join(s.dir, "siding.yaml")
	text := fmt.Appendf(nil, queuedConfig, s.source, eastGrid.Addrs()[0], eastBroker.URL(), westGrid.Addrs()[0], westBroker.URL())
	s.must(os.WriteFile(file, text, 0o600))
	c, err := config.Load(file)
	s.must(err)
	c.DataDir = config.Path(filepath.Join(s.dir, "west"))
	in := func(center string, args ...string) []string {
		return append(args, "--center", center, "--data-dir", center)
	}

	writing, stopWriting := context.WithCancel(t.Context())
	var writer errgroup.Group
	east := s.background("Siding is ready", in("east", "up", "--prepare")...)
	west := s.background("Siding is ready", in("west", "up", "--prepare")...)
	writer.Go(func() error { return writeAtRandom(writing, db, rand.New(rand.NewPCG(*seed, 1))) })
	defer func() { stopWriting(); _ = writer.Wait() }()
	s.must(west.awaitLog("capture is standby"))
	s.expect(0, "no differences", in("west", "verify")...)

	east.signal(syscall.SIGKILL)
	eastBroker.Kill()
	eastGrid.Close()
	s.must(west.awaitLog("the source keeps no more log for it"))
	stopWriting()
	s.must(writer.Wait())
	s.must(await(func() error {
		_, err := equalsDatabase(t.Context(), c.At("west"))
		return err
	}))
	if strings.Contains(west.log(), "msg=rebuilding") {
		t.Error("west was rebuilt")
	}
	s.must(await(func() error {
		_, err := s.try(1, `(?s)capture of main: streaming.*east +abandoned.*west +flowing`, in("west", "status")...)
		return err
	}))
	s.expect(0, `(?s)warning +queue siding.queued.main.east .*ok +queue siding.queued.main.west`, in("west", "check")...)

	west.signal(syscall.SIGTERM)
	s.expect(0, "(?s)Removed the queues and .*keeps the replication slot.*without --center", in("west", "mirror", "drop", "--yes")...)
	found, err := node.Queue(c, "main", "west").Inspect(t.Context())
	if found.Exists {
		err = errors.New("the drop has left the queue")
	}
	s.must(err)
}
