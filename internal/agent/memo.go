package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	memosDir   = "memos"
	memoFormat = 1
	// memoInterval is well below the time after which a primary acknowledges writes without a lost replica.
	memoInterval = time.Second
)

// A memo is what must be known of a dead member of a group, even if its directory or its agent
// has gone with it. It is empty for a server that is alone in its group.
type memo struct {
	Format int `json:"format"`
	// Nodes is a copy of the server's view of the cluster. A server without one starts as an empty
	// stranger, which its replicas would copy all the same, since they follow an address.
	Nodes string `json:"nodes,omitempty"`
	// Logged is a replication offset up to which a primary's log is known to be complete.
	Logged int64 `json:"logged,omitempty"`
}

// A memoFile keeps a server's memo outside the server's directory.
type memoFile struct {
	path      string
	serverDir string

	mu     sync.Mutex
	stored memo
}

func (h *Host) memoPath(name string) string {
	return filepath.Join(h.config.Dir, memosDir, name+".json")
}

// recall returns the stored offset, and puts the server's view back if that has gone.
func (f *memoFile) recall() (logged int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	text, err := os.ReadFile(f.path)
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	if json.Unmarshal(text, &f.stored) != nil || f.stored.Format != memoFormat {
		return 0, fmt.Errorf("%s is damaged, or was written by another version of Siding; delete it if the server has its files", f.path)
	}
	path := filepath.Join(f.serverDir, server.NodesFile)
	if view, _ := os.ReadFile(path); len(view) > 0 || f.stored.Nodes == "" {
		return f.stored.Logged, nil
	}
	return f.stored.Logged, writeFile(path, []byte(f.stored.Nodes))
}

// update stores the server's present view and offset, if they differ from the stored ones.
func (f *memoFile) update(logged func() int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	text, _ := os.ReadFile(filepath.Join(f.serverDir, server.NodesFile))
	view, _ := server.ParseNodes(string(text))
	if len(view) == 0 {
		return nil // this is when the last copy is needed
	}
	next := memo{Format: memoFormat}
	if me := view.Myself(); me.PrimaryID != "" {
		next.Nodes = string(text)
	} else if len(view.ReplicasOf(me.ID)) > 0 {
		next.Nodes, next.Logged = string(text), logged()
	}
	if next == f.stored {
		return nil
	}
	text, err := json.Marshal(next)
	if err == nil {
		err = writeFile(f.path, text)
	}
	if err == nil {
		f.stored = next
	}
	return err
}

// keep updates the memo until stop is called, and once more then. It works apart from the probes,
// so that a slow disk is not taken for a silent server.
func (f *memoFile) keep(logged func() int64, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var keeping sync.WaitGroup
	keeping.Go(func() {
		for going, failing := true, false; going; {
			going = clock.Sleep(ctx, memoInterval)
			err := f.update(logged)
			if err != nil && !failing {
				log.Warn("cannot note a server's place in its group", "error", err)
			}
			failing = err != nil
		}
	})
	return func() {
		cancel()
		keeping.Wait()
	}
}

func writeFile(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, text, 0o600)
}
