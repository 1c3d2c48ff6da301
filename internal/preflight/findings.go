package preflight

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// Findings are the results of preflight checks, of the grid and this host as well as the source.
type Findings []database.Finding

func passed(name, format string, args ...any) database.Finding {
	return database.Finding{Name: name, Level: database.OK, Detail: fmt.Sprintf(format, args...)}
}

func failed(name, format string, args ...any) database.Finding {
	return database.Finding{Name: name, Level: database.Failed, Detail: fmt.Sprintf(format, args...)}
}

func warned(name, format string, args ...any) database.Finding {
	return database.Finding{Name: name, Level: database.Warning, Detail: fmt.Sprintf(format, args...)}
}

// At returns the findings of one level.
func (fs Findings) At(level database.Level) Findings {
	return slices.DeleteFunc(slices.Clone(fs), func(f database.Finding) bool { return f.Level != level })
}

// About says which source and center the findings are about, where the configuration has several.
func (fs Findings) About(c *config.Config, source, center string) Findings {
	for i := range fs {
		if len(c.Sources) > 1 {
			fs[i].Source = source
		}
		if len(c.Centers) > 1 {
			fs[i].Center = center
		}
	}
	return fs
}

// Title is a finding's name, after any source and center.
func Title(f database.Finding) string {
	where := strings.Join(slices.DeleteFunc([]string{f.Source, f.Center}, func(name string) bool { return name == "" }), " in ")
	return strings.TrimPrefix(where+": "+f.Name, ": ")
}

func logFindings(log *slog.Logger, all Findings) {
	for _, f := range all {
		if f.Level != database.OK {
			log.Warn("a check asks for attention", "check", Title(f), "detail", f.Detail, "fix", f.Fix)
		}
	}
}
