package preflight

import (
	"log/slog"
	"testing"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/database"
)

func TestARestartIsRefusedOnlyIfNothingCanRun(t *testing.T) {
	for name, c := range map[string]struct {
		found   database.Finding
		refused bool
	}{
		"the source cannot be followed": {database.Finding{Level: database.Failed}, true},
		"one view cannot":               {database.Finding{Level: database.Failed, View: "cards"}, false},
		"a precaution is missing":       {database.Finding{Level: database.Failed, Precaution: true}, false},
	} {
		failures := judgeRestart(&config.Config{}, followers{{found: Findings{c.found}}}, slog.New(slog.DiscardHandler))
		if refused := len(failures) > 0; refused != c.refused {
			t.Errorf("%s: refused is %v", name, refused)
		}
	}
}
