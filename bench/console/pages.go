package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/chromedp/chromedp"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/internal/console/chromium"
	"github.com/sidingdb/siding/internal/stack"
)

const (
	chunks    = 10_000
	chunkRows = 8
	// loadTime is from the start of a navigation to the end of its load event.
	loadTime = `performance.getEntriesByType("navigation")[0].loadEventEnd`
)

// jobs starts a database with a job that has run for a while.
func (b *bench) jobs(ctx context.Context) (url string, err error) {
	server, err := stack.StartPostgres(ctx, stack.PostgresConfig{})
	if err != nil {
		return "", err
	}
	b.cleanups = append(b.cleanups, server.Close)
	if err := server.Exec(ctx, fmt.Sprintf("CREATE TABLE cards (id int PRIMARY KEY, n int); INSERT INTO cards SELECT generate_series(1, %d), 0", chunks*chunkRows)); err != nil {
		return "", err
	}
	db, err := batch.Open(server.URL())
	if err != nil {
		return "", err
	}
	defer db.Close()
	job := batch.Job{Name: "fee", Table: "cards", SQL: []batch.Statement{{SQL: "UPDATE cards SET n = n + 1 WHERE {{chunk}}"}}}
	report, err := db.Run(ctx, job, batch.Options{ChunkRows: chunkRows, MaxChunks: 500})
	if planned := report.Chunks.Done + report.Chunks.Pending; planned < chunks {
		return "", fmt.Errorf("the job has %d chunks: %w", planned, err)
	}
	return server.URL(), nil
}

func (b *bench) pages(ctx context.Context) (table []figures.Figure, err error) {
	g, err := b.grid(ctx, 32)
	if err != nil {
		return nil, err
	}
	database, err := b.jobs(ctx)
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf("grid: {addrs: [%s]}\nbatch: {databases: {bank: %q}}\nproxy: {listen: 127.0.0.1:0}\nconsole: {listen: 127.0.0.1:0}\n", g.Addrs()[0], database)
	up, _, err := b.start(ctx, config, "The console is at", "up")
	if err != nil {
		return nil, err
	}
	printed, err := exec.CommandContext(ctx, b.binary, "console", "link", "-c", filepath.Join(b.dir, "siding.yaml")).Output()
	if err != nil {
		return nil, fmt.Errorf("siding console link: %w", err)
	}
	link := strings.TrimSpace(string(printed))
	settle(ctx)
	idle, err := idleShare(ctx, up)
	if err != nil {
		return nil, err
	}

	tab, release, err := chromium.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	const password = "a long enough phrase"
	err = chromedp.Do(tab, chromedp.Navigate(link), chromedp.SendKeys(chromedp.CSS("[name=name]"), "bench\t"+password+"\t"+password+"\r"),
		chromedp.WaitReady(chromedp.CSS(".flow")))
	if err != nil {
		return nil, err
	}
	base, _, _ := strings.Cut(link, "/welcome")
	// Each page must show what makes it large.
	for _, page := range [][2]string{
		{"/", "All is well"}, {"/grid", "64 servers"}, {"/grid?span=24h", "Group 32"}, {"/batch/job?database=bank&job=fee", "to a cell"},
		{"/batch", "fee"}, {"/proxies", "Hot keys"}, {"/hosts", "siding up"}, {"/alerts", "in force"}, {"/audit", "bench"},
	} {
		times := make([]float64, b.rounds)
		for i := range times {
			if err := chromedp.Do(tab, chromedp.Navigate(base+page[0])); err != nil {
				return nil, err
			}
			if times[i], err = chromedp.Run(tab, chromedp.Poll[float64](loadTime)); err != nil {
				return nil, err
			}
		}
		if text, err := chromedp.Run(tab, chromedp.Evaluate[string]("document.body.innerText")); !strings.Contains(text, page[1]) {
			return nil, errors.Join(err, fmt.Errorf("%s does not show %q:\n%s", page[0], page[1], text))
		}
		table = append(table, figures.Figure{Name: "Load " + page[0], Unit: "ms", Siding: figures.Median(times), LowerIsBetter: true, Target: 200})
	}
	return append(table, idleFigure("up", idle)), nil
}
