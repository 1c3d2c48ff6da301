package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/programs"
)

// A server with an append-only log ignores dump.rdb, so a snapshot is restored as the base of a new log.
const (
	stagingDir   = "restoring"
	baseFile     = "appendonly.aof.1.base.rdb"
	manifestFile = "appendonly.aof.manifest"
	manifestText = "file " + baseFile + " seq 1 type b\n"
)

func (h *Host) upload(o Order) error {
	if _, err := h.existing(o.Name); err != nil {
		return err
	}
	dir := filepath.Join(h.serverDir(o.Name), stagingDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, baseFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err = file.Truncate(o.Offset); err == nil {
		_, err = file.WriteAt(o.Data, o.Offset)
	}
	return errors.Join(err, file.Close())
}

func (h *Host) loadServer(ctx context.Context, name string) error {
	if _, err := h.existing(name); err != nil {
		return err
	}
	if err := prepareSnapshot(ctx, filepath.Join(h.serverDir(name), stagingDir)); err != nil {
		return err
	}
	if err := h.swapFiles(name); err != nil {
		return fmt.Errorf("replace the files of the server %s: %w", name, err)
	}
	return awaitUp(ctx, h.watcher(name))
}

// prepareSnapshot makes sure that this host's server can read the upload, before anything is lost.
func prepareSnapshot(ctx context.Context, dir string) error {
	checker, err := programs.Grid("check-rdb")
	if err != nil {
		return err
	}
	snapshot := filepath.Join(dir, baseFile)
	if out, err := exec.CommandContext(ctx, checker, snapshot).CombinedOutput(); err != nil {
		return errors.Join(admin.RequestError("this host's server cannot read the snapshot, which may come from a newer one:\n"+
			server.LogTail(out)), os.RemoveAll(dir))
	}
	file, err := os.Open(snapshot)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), renameio.WriteFile(filepath.Join(dir, manifestFile), []byte(manifestText), 0o600))
}

func (h *Host) swapFiles(name string) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	w, err := h.existing(name)
	if err != nil {
		return err
	}
	w.release()
	dir := h.serverDir(name)
	if err = w.daemon.end(syscall.SIGKILL, stopGrace); err == nil {
		err = os.RemoveAll(filepath.Join(dir, aofDir))
	}
	if err == nil {
		err = os.Rename(filepath.Join(dir, stagingDir), filepath.Join(dir, aofDir))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.state.Servers, func(a assignment) bool { return a.Name == name })
	h.watchServer(h.state.Servers[i], err == nil)
	return err
}
