//go:build linux

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/sidingdb/siding/bench/internal/site"
)

func TestMain(m *testing.M) {
	site.ServeIfMember()
	os.Exit(m.Run())
}

// It has no network namespace, so that any user can run it.
func TestAShortSoakBreaksNoPromise(t *testing.T) {
	siding := filepath.Join(t.TempDir(), "siding")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", siding, "../../cmd/siding").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if err := soak(t.Context(), settings{siding: siding, seed: 1, duration: 20 * time.Second}, t.Output()); err != nil {
		t.Fatal(err)
	}
}
