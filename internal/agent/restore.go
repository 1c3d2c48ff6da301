package agent

import (
	"bytes"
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

func (h *Host) upload(ctx context.Context, o Order) error {
	if _, err := h.existing(o.Name); err != nil {
		return err
	}
	dir := filepath.Join(h.serverDir(o.Name), stagingDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if o.Offset == 0 {
		if err := checkFormat(ctx, dir, o.Data); err != nil {
			return errors.Join(err, os.RemoveAll(dir))
		}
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
	if err := sealSnapshot(filepath.Join(h.serverDir(name), stagingDir)); err != nil {
		return err
	}
	if err := h.swapFiles(name); err != nil {
		return fmt.Errorf("replace the files of the server %s: %w", name, err)
	}
	return awaitUp(ctx, h.watcher(name))
}

// checkFormat makes sure that this host's server can read a snapshot that starts so, before anything
// is lost. It shows the checker an empty one of the same version, since checking all of it would take
// longer than loading it, and the sender has its checksum.
func checkFormat(ctx context.Context, dir string, start []byte) error {
	const (
		headerSize = len("REDIS0010")
		// trailer is the end mark, and a checksum of zero, which stands for none.
		trailer = "\xff\x00\x00\x00\x00\x00\x00\x00\x00"
	)
	checker, err := programs.Grid("check-rdb")
	if err != nil {
		return err
	}
	sample := filepath.Join(dir, baseFile)
	if err := os.WriteFile(sample, slices.Concat(start[:min(len(start), headerSize)], []byte(trailer)), 0o600); err != nil {
		return err
	}
	// Valkey's checker passes a newer or foreign version that its server refuses, and only names the setting.
	if out, err := exec.CommandContext(ctx, checker, sample).CombinedOutput(); err != nil || bytes.Contains(out, []byte("rdb-version-check")) {
		return admin.RequestError("this host's server cannot read the snapshot, which may come from a newer one:\n" + server.LogTail(out))
	}
	return nil
}

// sealSnapshot makes an upload a log that a server can start from.
func sealSnapshot(dir string) error {
	if err := syncFile(filepath.Join(dir, baseFile)); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, manifestFile), []byte(manifestText), 0o600)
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
