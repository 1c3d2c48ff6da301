package statefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyAWholeFileOfTheSameFormatIsRead(t *testing.T) {
	f := File[*int]{Path: filepath.Join(t.TempDir(), "state.json"), Format: 2, Remedy: "call for help"}
	if value, err := f.Read(); value != nil || err != nil {
		t.Errorf("before any write: got %v, %v", value, err)
	}
	if err := f.Write(new(7)); err != nil {
		t.Fatal(err)
	}
	if value, err := f.Read(); err != nil || *value != 7 {
		t.Errorf("got %v, %v", value, err)
	}
	for _, text := range []string{"", `{"format":2,"val`, `{"format":1,"value":7}`, `{"format":2,"value":"7"}`, "null"} {
		if err := os.WriteFile(f.Path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := f.Read(); err == nil || !strings.HasSuffix(err.Error(), f.Remedy) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
