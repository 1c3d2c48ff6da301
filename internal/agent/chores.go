package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// choreInterval is what a power cut can take from a server's log. It is also well below the time
// after which a primary acknowledges writes without a lost replica, which the memo must know by then.
const choreInterval = time.Second

// startChores does a server's work on the disk until stop is called, and once more then. That goes on
// apart from the probes, so that a slow disk is not taken for a silent server.
func (s *gridServer) startChores() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var chores sync.WaitGroup
	repeat := func(complaint string, chore func() error) {
		chores.Go(func() {
			for going, failing := true, false; going; {
				going = clock.Sleep(ctx, choreInterval)
				err := chore()
				if err != nil && !failing {
					s.log.Warn(complaint, "error", err)
				}
				failing = err != nil
			}
		})
	}
	repeat("cannot note a server's place in its group", func() error { return s.memo.update(s.logged.Load) })
	repeat("cannot sync a server's log to the disk", func() error { return syncLog(s.config.Dir) })
	return func() {
		cancel()
		chores.Wait()
	}
}

// syncLog does what appendfsync everysec would. A server that does so itself keeps answered writes in
// memory for as long as a sync takes, and loses them if it is killed.
func syncLog(serverDir string) error {
	dir := filepath.Join(serverDir, aofDir)
	entries, _ := os.ReadDir(dir) // it is made when the server starts
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".incr.aof") {
			// A rewrite of the log deletes its older parts.
			if err := syncFile(filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
