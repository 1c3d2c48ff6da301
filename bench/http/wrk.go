package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/sidingdb/siding/bench/internal/usage"
)

const connections = 64

//go:embed wrk.lua
var wrkScript []byte

// A sample is one run of wrk. Its times are in microseconds.
type sample struct {
	Requests, Micros, Errors, P50, P99 float64
	used                               usage.Usage
}

func measure(ctx context.Context, dir string, server *server, r read, s settings) (m sample, err error) {
	script := filepath.Join(dir, "wrk.lua")
	if err := os.WriteFile(script, wrkScript, 0o600); err != nil {
		return m, err
	}
	wrk := exec.CommandContext(ctx, "wrk", "-t1", "-c"+strconv.Itoa(connections), "-d"+strconv.Itoa(s.seconds), "-s", script,
		server.url, "--", r.path, strconv.Itoa(s.users))
	var out []byte
	m.used, err = usage.During(server.process.Pid(), func() (err error) {
		out, err = wrk.CombinedOutput()
		return err
	})
	if err == nil {
		err = json.Unmarshal(out[max(bytes.LastIndexByte(out, '{'), 0):], &m)
	}
	if err != nil {
		return m, fmt.Errorf("run wrk: %w\n%s", err, out)
	}
	if m.Errors > 0 || m.Requests == 0 {
		return m, fmt.Errorf("requests failed:\n%s%s", out, server.process.Log())
	}
	return m, nil
}
