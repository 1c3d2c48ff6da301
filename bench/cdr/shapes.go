package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/demo"
)

// tinyRecords is what each of the tiny files has.
const tinyRecords = 5

// shapes times very many files and one very large one, each at two sizes to show how the time grows.
func (b *bench) shapes(ctx context.Context) (table []figures.Figure, err error) {
	for _, files := range []int{200, 2000} {
		tiny, err := b.tiny(ctx, files)
		if err != nil {
			return nil, err
		}
		table = append(table, tiny...)
	}
	for _, files := range []int{max(b.files/10, 1), b.files} {
		if err := b.joinAll(files); err != nil {
			return nil, err
		}
		huge, err := b.repeated(ctx, "data.yaml", "huge", files*b.records)
		if err != nil {
			return nil, err
		}
		name := fmt.Sprintf("One file of %d records", files*b.records)
		table = append(table, figures.Figure{Name: name, Unit: "s", Siding: huge.seconds()}, memoryFigure(name, huge))
	}
	return table, os.RemoveAll(b.path("huge"))
}

func (b *bench) tiny(ctx context.Context, files int) ([]figures.Figure, error) {
	for file := 1; file <= files; file++ {
		if err := b.write(fileName("tiny", file), demo.Records(file, tinyRecords, prefixes)); err != nil {
			return nil, err
		}
	}
	run, err := b.repeated(ctx, "data.yaml", "tiny", files*tinyRecords)
	if err != nil {
		return nil, err
	}
	_, audit, err := timed(ctx, b.binary, "cdr", "audit", "-c", b.path("data.yaml"))
	if err != nil {
		return nil, err
	}
	watch, err := b.watchOnce(ctx, "tiny", files, tinyRecords)
	name := fmt.Sprintf("%d files of %d records, ", files, tinyRecords)
	return []figures.Figure{
		{Name: name + "run", Unit: "s", Siding: run.seconds()}, {Name: name + "watch", Unit: "s", Siding: watch.seconds},
		{Name: name + "audit", Unit: "s", Siding: audit.seconds}, memoryFigure(name+"run", run),
	}, err
}

func (b *bench) joinAll(files int) error {
	if err := b.write(fileName("huge", 1), nil); err != nil {
		return err
	}
	huge, err := os.OpenFile(b.path(fileName("huge", 1)), os.O_WRONLY, 0)
	for file := 1; file <= files && err == nil; file++ {
		var part *os.File
		if part, err = os.Open(b.path(fileName("all", file))); err == nil {
			_, err = io.Copy(huge, part)
			err = errors.Join(err, part.Close())
		}
	}
	return errors.Join(err, huge.Close())
}

// watch drops all files at once on a watcher that has finished a first, and times them until the last commit.
func (b *bench) watch(ctx context.Context) ([]figures.Figure, error) {
	batch, err := b.repeated(ctx, "data.yaml", "all", b.files*b.records)
	if err != nil {
		return nil, err
	}
	var watched costs
	for range b.rounds {
		c, err := b.watchOnce(ctx, "all", b.files, b.records)
		if err != nil {
			return nil, err
		}
		watched = append(watched, c)
	}
	name := fmt.Sprint(b.files, " files at once")
	return []figures.Figure{
		{Name: name, Unit: "s", Siding: watched.seconds(), Baseline: batch.seconds(), Peer: "cdr run", LowerIsBetter: true, Target: slowest},
		memoryFigure(name, watched),
	}, nil
}

func (b *bench) watchOnce(ctx context.Context, in string, files, records int) (c cost, err error) {
	if err := errors.Join(b.clear(), b.write(fileName("inbox", 0), demo.Records(0, 1, prefixes))); err != nil {
		return c, err
	}
	cmd := exec.CommandContext(ctx, b.binary, "cdr", "watch", "--settle", "0s", "-c", b.path("data.yaml"), "--in", b.path("inbox"), "--out", b.path("out"))
	settle()
	if err := cmd.Start(); err != nil {
		return c, err
	}
	err = b.awaitWritten(ctx, 1)
	began := time.Now()
	for file := 1; file <= files && err == nil; file++ {
		err = os.Link(b.path(fileName(in, file)), b.path(fileName("inbox", file)))
	}
	if err == nil {
		err = b.awaitWritten(ctx, 1+files*records)
	}
	c.seconds = time.Since(began).Seconds()
	if err := errors.Join(err, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()); err != nil {
		return c, err
	}
	c.megabytes = peakMegabytes(cmd)
	return c, nil
}

func (b *bench) awaitWritten(ctx context.Context, records int) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for clock.Sleep(ctx, 50*time.Millisecond) {
		if audit, err := cdr.ReadAudit(ctx, b.path("data", "cdr"), "", time.Time{}); err != nil || audit.Written == int64(records) {
			return err
		}
	}
	return fmt.Errorf("wait for %d records: %w", records, ctx.Err())
}
