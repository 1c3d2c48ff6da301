package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/sidingdb/siding/bench/internal/rig"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

// A feature is one thing that a user does. Only run is timed.
type feature struct {
	name         string
	prepare, run func(*trial, context.Context) error
}

// The reads come before the features that leave much memory behind.
var features = []feature{
	{"`init`", nil, (*trial).init},
	{"Load", nil, (*trial).load},
	{"One idle second", nil, func(_ *trial, ctx context.Context) error { clock.Sleep(ctx, time.Second); return nil }},
	{"`check`", nil, command("check")},
	{"`status`", nil, command("status")},
	{"HTTP, a key", nil, func(t *trial, ctx context.Context) error { return t.get(ctx, "/"+readKey, t.rowsOfKey()) }},
	{"HTTP, a lookup", nil, func(t *trial, ctx context.Context) error { return t.get(ctx, "?code="+readLookup, 1) }},
	{"Proxy, a key", nil, func(t *trial, ctx context.Context) error { return t.getAll(ctx, t.rig.Proxy()) }},
	{"The grid alone, a key", nil, func(t *trial, ctx context.Context) error { return t.getAll(ctx, t.server.Addr) }},
	{"Console, 4 pages", (*trial).logIn, (*trial).browse},
	{"Stream", (*trial).changeAll, (*trial).commit},
	{"`verify`", nil, command("verify")},
	{"`mirror reload`", nil, command("mirror", "reload", tableName(0))},
}

func command(args ...string) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error { return t.run(t.rig.Command(ctx, args...)) }
}

func (t *trial) run(cmd *exec.Cmd) error {
	if err := rig.Output(cmd); err != nil {
		return err
	}
	t.commands += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return nil
}

func (t *trial) init(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "siding-bench-scale-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return t.run(exec.CommandContext(ctx, t.binary, "init", "--source", t.sources[0].url, "-c", filepath.Join(dir, "siding.yaml")))
}

func (t *trial) load(ctx context.Context) error {
	t.running = true
	return t.rig.Up(ctx)
}

func fetch(ctx context.Context, client *http.Client, address string) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	all := bytes.NewBuffer(make([]byte, 0, max(response.ContentLength, 0)+bytes.MinRead))
	_, err = io.Copy(all, response.Body)
	return response.StatusCode, all.Bytes(), err
}

func (t *trial) viewURL() string { return "http://" + t.rig.API() + "/v1/" + tableName(0) }

// get reads from the first view, and expects so many rows.
func (t *trial) get(ctx context.Context, question string, rows int) error {
	status, body, err := fetch(ctx, http.DefaultClient, t.viewURL()+question)
	if got := bytes.Count(body, []byte{'{'}); err == nil && (status != http.StatusOK || got != rows) {
		return fmt.Errorf("status %d and %d rows of %d: %.200s", status, got, rows, body)
	}
	return err
}

// getAll reads a key by the Redis protocol.
func (t *trial) getAll(ctx context.Context, addr string) error {
	conn, err := grid.Options{}.Dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(resp.AppendCommand(resp.AppendCommand(nil, "HGETALL", view.RowPrefix(tableName(0))+readKey), "QUIT")); err != nil {
		return err
	}
	want := resp.AppendArray(nil, 2*t.rowsOfKey())
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
		return errors.Join(err, fmt.Errorf("the reply starts with %q, not %q", got, want))
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}

// A browser has a session at the console.
type browser struct {
	http.Client
	base string
}

func (t *trial) logIn(ctx context.Context) error {
	printed, err := t.rig.Command(ctx, "console", "link").Output()
	link := regexp.MustCompile(`(http://\S+)/welcome\S+`).FindStringSubmatch(string(printed))
	if link == nil {
		return errors.Join(err, fmt.Errorf("no link in %q", printed))
	}
	t.console = &browser{base: link[1]}
	if t.console.Jar, err = cookiejar.New(nil); err != nil {
		return err
	}
	const password = "a long enough phrase"
	response, err := t.console.PostForm(link[0], url.Values{"name": {"bench"}, "password": {password}, "again": {password}})
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func (t *trial) browse(ctx context.Context) error {
	for _, page := range []string{"/", "/views", "/grid", "/proxies"} {
		status, body, err := fetch(ctx, &t.console.Client, t.console.base+page)
		if err != nil || status != http.StatusOK || !bytes.Contains(body, []byte("/logout")) {
			return errors.Join(err, fmt.Errorf("%s has status %d: %.200s", page, status, body))
		}
	}
	return nil
}

// changeAll updates every row, in one transaction a source, which it leaves open.
func (t *trial) changeAll(ctx context.Context) error {
	sql := "BEGIN;"
	for i := range t.tables {
		sql += "UPDATE " + tableName(i) + " SET changes = changes + 1;"
	}
	for _, s := range t.sources {
		if _, err := s.conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// commit ends the transactions, and waits until a reader would see them.
func (t *trial) commit(ctx context.Context) error {
	positions := make([]string, len(t.sources))
	for i, s := range t.sources {
		_, err := s.conn.Exec(ctx, "COMMIT")
		if err = errors.Join(err, s.conn.QueryRow(ctx, "SELECT pg_current_wal_lsn()::text").Scan(&positions[i])); err != nil {
			return err
		}
		if len(t.sources) > 1 {
			positions[i] = s.name + ":" + positions[i]
		}
	}
	for len(positions) > 0 {
		switch status, body, err := fetch(ctx, http.DefaultClient, t.viewURL()+"/nobody?after="+positions[0]); {
		case err == nil && status == http.StatusOK:
			positions = positions[1:]
		case err != nil || status != http.StatusGatewayTimeout:
			return errors.Join(err, fmt.Errorf("status %d: %s", status, body))
		}
	}
	return nil
}
