package usage_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sidingdb/siding/bench/internal/usage"
)

func TestChildrenAreCounted(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sh", "-c", `i=0; while [ $i -lt 200000 ]; do i=$((i+1)); done; echo; read -r _`)
	in, _ := child.StdinPipe()
	out, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	if _, err := out.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	alone, err := usage.Of(child.Process.Pid)
	if err != nil || alone.CPU <= 0 || alone.PeakBytes == 0 {
		t.Errorf("the child used %+v, %v", alone, err)
	}
	if tree, err := usage.Of(os.Getpid()); err != nil || tree.CPU < alone.CPU || tree.PeakBytes <= alone.PeakBytes {
		t.Errorf("the tree used %+v, %v; its child alone used %+v", tree, err, alone)
	}
	in.Close()
	_ = child.Wait()
	if _, err := usage.Of(child.Process.Pid); err == nil {
		t.Error("a process that has ended has a usage")
	}
}
