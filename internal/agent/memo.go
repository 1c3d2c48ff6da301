package agent

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/statefile"
)

const memosDir = "memos"

// A memo is what must be known of a dead member of a group, even if its directory or its agent
// has gone with it. It is empty for a server that is alone in its group.
type memo struct {
	// Nodes is a copy of the server's view of the cluster. A server without one starts as an empty
	// stranger, which its replicas would copy all the same, since they follow an address.
	Nodes string `json:"nodes,omitempty"`
	// Logged is a replication offset up to which a primary's log is known to be complete.
	Logged int64 `json:"logged,omitempty"`
}

// A memoFile keeps a server's memo outside the server's directory.
type memoFile struct {
	file      statefile.File[memo]
	serverDir string

	mu     sync.Mutex
	stored memo
}

func newMemoFile(path, serverDir string) *memoFile {
	return &memoFile{file: statefile.File[memo]{Path: path, Format: 1, Remedy: "delete it if the server has its files"}, serverDir: serverDir}
}

func (h *Host) memoPath(name string) string {
	return filepath.Join(h.config.Dir, memosDir, name+".json")
}

// recall returns the stored offset, and puts the server's view back if that has gone.
func (f *memoFile) recall() (logged int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stored, err = f.file.Read(); err != nil {
		return 0, err
	}
	path := filepath.Join(f.serverDir, server.NodesFile)
	if view, _ := os.ReadFile(path); len(view) > 0 || f.stored.Nodes == "" {
		return f.stored.Logged, nil
	}
	if err := os.MkdirAll(f.serverDir, 0o700); err != nil {
		return 0, err
	}
	return f.stored.Logged, renameio.WriteFile(path, []byte(f.stored.Nodes), 0o600)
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
	var next memo
	if me := view.Myself(); me.PrimaryID != "" {
		next.Nodes = string(text)
	} else if len(view.ReplicasOf(me.ID)) > 0 {
		next.Nodes, next.Logged = string(text), logged()
	}
	if next == f.stored {
		return nil
	}
	err := os.MkdirAll(filepath.Dir(f.file.Path), 0o700)
	if err == nil {
		err = f.file.Write(next)
	}
	if err == nil {
		f.stored = next
	}
	return err
}
