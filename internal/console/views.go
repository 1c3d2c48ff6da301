package console

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/mirror"
)

const (
	mirrorRole = "mirror"
	// A page shows at most shownRows of a key's rows, and shownBytes of each.
	shownRows, shownBytes = 100, 8 << 10
	shownDifferences      = 10
	inspectTimeout        = 30 * time.Second
)

// onMirror returns an action's run, given what it asks of the process that mirrors the order's center.
func onMirror(do func(context.Context, order, *admin.Client) (flash, error)) func(context.Context, order) (flash, error) {
	return func(ctx context.Context, o order) (flash, error) {
		client, err := o.reach(ctx, mirrorRole)
		if err != nil {
			return flash{}, err
		}
		return do(ctx, o, client)
	}
}

func viewActions() map[string]action {
	view := func(v *visit) field {
		return field{Name: "view", Label: "View", Kind: "select", Options: options(v.Views...), Required: true}
	}
	return map[string]action{
		"verify": {
			Title: "Verify", About: "Compares every row of the source with the grid. It reads the whole table.", back: "/views", long: true,
			fields: fieldsOf(view, checkbox("repair", "Repair the keys that differ", "")), run: onMirror(verify),
		},
		"reload": {
			Title: "Reload", About: "Rebuilds a view in place, while reads and streaming go on.", back: "/views", long: true, fields: fieldsOf(view),
			Warning: "This puts the load of a full table scan on the source.",
			plan: func(_ context.Context, o order) ([]string, error) {
				return []string{
					"read all rows of " + o.Get("view") + " from " + strings.Join(o.Sources, ", "),
					"replace each of its keys in " + o.Get("center") + ", and remove those that the source lacks",
				}, nil
			},
			run: onMirror(func(ctx context.Context, o order, client *admin.Client) (flash, error) {
				_, err := ops.Reload.Call(ctx, client, ops.ReloadRequest{Center: o.Get("center"), View: o.Get("view")})
				return flash{Text: "Reloaded."}, err
			}),
		},
		"refresh": {
			Title: "Refresh keys", About: "Reads keys again from the source, and replaces what the grid holds for them.", back: "/views", long: true,
			fields: fieldsOf(view, fixed(field{Name: "keys", Label: "Keys", Kind: "textarea", Required: true, Help: "One on each line, without the view's name."})),
			run: onMirror(func(ctx context.Context, o order, client *admin.Client) (flash, error) {
				keys := bytes.FieldsFunc([]byte(o.Get("keys")), func(r rune) bool { return r == '\n' || r == '\r' })
				_, err := ops.Refresh.Call(ctx, client, ops.RefreshRequest{Center: o.Get("center"), View: o.Get("view"), Keys: keys})
				return flash{Text: plural(len(keys), "key") + " refreshed."}, err
			}),
		},
	}
}

func verify(ctx context.Context, o order, client *admin.Client) (flash, error) {
	results, err := ops.Verify.Call(ctx, client, ops.VerifyRequest{Center: o.Get("center"), View: o.Get("view"), Repair: o.Has("repair")})
	var rows, differing int
	outcome, repaired := flash{}, true
	for _, r := range results {
		rows, differing, repaired = rows+int(r.SourceRows), differing+int(r.Differing), repaired && (r.Repaired || r.Differing == 0)
		for _, d := range r.Differences[:min(len(r.Differences), shownDifferences)] {
			outcome.Lines = append(outcome.Lines, fmt.Sprintf("%q: %d missing, %d wrong, %d stray", d.Key, d.Missing, d.Wrong, d.Stray))
		}
	}
	switch outcome.Text = plural(rows, "row") + " compared. "; {
	case differing == 0:
		outcome.Text += "No differences."
	case repaired:
		outcome.Tone, outcome.Text = warn, outcome.Text+plural(differing, "key")+" differed; all are repaired."
	default:
		outcome.Tone, outcome.Text = bad, outcome.Text+plural(differing, "key")+" differed."
	}
	return outcome, err
}

// A comparison is one key in one center, beside the source.
type comparison struct {
	Center, Problem string
	mirror.Explanation
	Rows []comparedRow
	// Differing counts all rows that differ, and Hidden those that are not shown.
	Differing, Hidden int
}

type comparedRow struct {
	Field, Source, Grid string
	Verdict             pill
}

func showKey(v *visit) {
	ctx, cancel := context.WithTimeout(v.r.Context(), inspectTimeout)
	defer cancel()
	var all []comparison
	for _, center := range v.Now.Centers {
		c := comparison{Center: center.Name}
		client, err := v.Reach(ctx, v.User, mirrorRole, center.Name)
		if err == nil {
			c.Explanation, err = ops.Explain.Call(ctx, client, ops.ExplainRequest{Center: center.Name, View: v.Param("view"), Key: []byte(v.Param("key"))})
		}
		if c.compare(); err != nil {
			c.Problem = err.Error()
		}
		all = append(all, c)
	}
	render(v, http.StatusOK, "key", all)
}

// compare lists the rows that differ first.
func (c *comparison) compare() {
	fields := slices.AppendSeq(slices.Collect(maps.Keys(c.Source)), maps.Keys(c.Grid))
	slices.Sort(fields)
	var same []comparedRow
	for _, field := range slices.Compact(fields) {
		source, grid := c.Source[field], c.Grid[field]
		row := comparedRow{Field: field, Source: indent(source), Grid: indent(grid), Verdict: pill{bad, "differs"}}
		switch {
		case bytes.Equal(source, grid):
			row.Verdict = pill{good, "same"}
			same = append(same, row)
			continue
		case grid == nil:
			row.Verdict.Text = "missing"
		case source == nil:
			row.Verdict.Text = "stray"
		}
		c.Rows = append(c.Rows, row)
	}
	c.Differing, c.Rows = len(c.Rows), append(c.Rows, same...)
	c.Hidden = max(len(c.Rows)-shownRows, 0)
	c.Rows = c.Rows[:len(c.Rows)-c.Hidden]
}

func indent(row json.RawMessage) string {
	if len(row) > shownBytes {
		return strings.ToValidUTF8(string(row[:shownBytes]), "") + "…"
	}
	var out bytes.Buffer
	_ = json.Indent(&out, row, "", "  ") // A row that is absent stays empty.
	return out.String()
}
