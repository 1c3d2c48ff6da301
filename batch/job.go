package batch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A Job says what to do to which rows. It has either SQL or a Func.
type Job struct {
	// Name is the job's identity in its database. It may hold {{parameters}}.
	Name string `json:"-"`
	// Table is written as in SQL.
	Table string `json:"-"`
	// Key names the columns of a unique index that allows no NULL. The default is the primary key.
	Key []string `json:"-"`
	// Where is the condition that makes a row eligible. The default is every row.
	Where string `json:"where,omitempty"`
	// Params holds the values of {{names}}. They are bound, as numbers if they are plainly written so.
	Params map[string]string `json:"params,omitempty"`

	// SQL runs for each chunk, in order. Each statement must have {{chunk}}.
	SQL []Statement `json:"sql,omitempty"`

	// Func runs for each chunk. It may be called several times for the same rows, and by several
	// workers at once, so it must have no effect except through tx.
	Func func(ctx context.Context, tx *Tx, rows []Row) error `json:"-"`
	// Columns lists the columns or expressions that Func gets of each row.
	Columns []string `json:"columns,omitempty"`
	// Totals names the control totals that Func adds to.
	Totals []string `json:"totals,omitempty"`
	// FuncVersion stands for Func's code, which cannot be compared. Change it when the logic changes.
	FuncVersion string `json:"func_version,omitempty"`

	// Assert holds SQL conditions on a chunk's totals and its number of rows, such as
	// "succeeded + failed = rows". If one is not true, the chunk is rolled back and the job fails.
	Assert []string `json:"assert,omitempty"`
	// Checks holds queries that must return true at the end. They may use the job's {{totals}} and {{rows}}.
	Checks []string `json:"checks,omitempty"`
	// RebuildIndexes names output tables whose indexes are dropped first and built again at the end.
	RebuildIndexes []string `json:"rebuild_indexes,omitempty"`
}

// A Statement is one step of a job. Each numeric column that it returns is summed into the control
// total of the column's name.
type Statement struct {
	SQL string `json:"run"`
	// Count, if set, names the control total of the rows that the statement matches or returns.
	Count string `json:"count,omitempty"`
}

// maxName is the size of the control tables' columns for names.
const maxName = 200

// rowsTotal is the total that every job has: the rows processed.
const rowsTotal = "rows"

var (
	totalName     = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)
	paramName     = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	nameParameter = regexp.MustCompile(`\{\{\s*\w+\s*\}\}`)
)

// A program is a job whose texts have been read and found well-formed.
type program struct {
	// Job has its name filled in, and its texts without surrounding space and closing semicolons.
	Job
	args                        dialect.Args
	where                       sqltext.Text
	statements, asserts, checks []sqltext.Text
	// used holds the parameters that some text uses.
	used map[string]bool
}

func compile(job Job, syntax sqltext.Syntax) (*program, error) {
	p := &program{Job: job, args: dialect.Args{}, used: map[string]bool{}}
	for name, value := range job.Params {
		if !paramName.MatchString(name) || name == "chunk" || name == rowsTotal {
			return nil, invalidf("params: %q cannot be a parameter's name; use letters, digits and _, and not chunk or rows", name)
		}
		p.args[name] = dialect.Literal(value)
	}
	for _, step := range []func(sqltext.Syntax) error{p.fillName, p.checkShape, p.parseStatements, p.parseConditions} {
		if err := step(syntax); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(job.Params)) {
		if !p.used[name] && job.Func == nil {
			return nil, invalidf("params: nothing uses {{%s}}; check its spelling, or remove it", name)
		}
	}
	return p, nil
}

func (p *program) fillName(sqltext.Syntax) (err error) {
	p.Name = nameParameter.ReplaceAllStringFunc(p.Name, func(match string) string {
		name := strings.Trim(match, "{} \t")
		err = cmp.Or(err, p.use("name", name))
		return p.Params[name]
	})
	switch {
	case err != nil:
		return err
	case p.Name == "":
		return invalidf("name: a job needs a name, such as annual-fee-2027")
	case len(p.Name) > maxName || !utf8.ValidString(p.Name) || strings.TrimSpace(p.Name) != p.Name ||
		strings.ContainsFunc(p.Name, func(r rune) bool { return !unicode.IsPrint(r) || r == '{' || r == '}' }):
		return invalidf("name: it takes up to %d bytes of printable text, with no space at either end and no braces but those of a {{parameter}}", maxName)
	}
	return nil
}

func (p *program) use(part, name string) error {
	if _, ok := p.Params[name]; !ok {
		return invalidf("%s: {{%s}} has no value; give it one under params, or with --param %[2]s=VALUE", part, name)
	}
	p.used[name] = true
	return nil
}

func (p *program) checkShape(sqltext.Syntax) error {
	switch {
	case strings.TrimSpace(p.Table) == "":
		return invalidf("table: a job needs the table whose rows it goes through")
	case p.Func == nil && len(p.SQL) == 0:
		return invalidf("sql: a job needs at least one statement")
	case p.Func != nil && len(p.SQL) > 0:
		return invalidf("a job has either SQL or a Func, not both")
	case (p.Func != nil) != (len(p.Columns) > 0):
		return invalidf("a job with a Func needs Columns, and one with SQL takes none")
	}
	for _, name := range p.declaredTotals() {
		if err := p.checkTotal(name); err != nil {
			return &InvalidError{err}
		}
	}
	return nil
}

func (p *program) declaredTotals() []string {
	names := slices.Clone(p.Totals)
	for _, s := range p.SQL {
		if s.Count != "" {
			names = append(names, s.Count)
		}
	}
	return names
}

func (p *program) checkTotal(name string) error {
	if _, taken := p.Params[name]; taken || name == rowsTotal || name == "chunk" || !totalName.MatchString(name) {
		return dialect.Refusef("%q cannot be a total's name; use lower-case letters, digits and _, and not chunk, rows or a parameter's name", name)
	}
	return nil
}

// parse reads one text of the job. With open set, it may have {{names}} that are no parameters.
func (p *program) parse(part, sql string, syntax sqltext.Syntax, open bool) (sqltext.Text, error) {
	text, err := sqltext.Parse(sql, syntax)
	if err != nil {
		return text, invalidf("%s: %w", part, err)
	}
	for _, name := range text.Quoted() {
		if _, ok := p.Params[name]; ok {
			return text, invalidf("%s: {{%s}} stands within quotes, where it would not be bound; remove the quotes", part, name)
		}
	}
	for _, name := range text.Params() {
		if err := p.use(part, name); err != nil && !open {
			return text, err
		}
	}
	return text, nil
}

func statementPart(i int) string { return fmt.Sprintf("statement %d", i+1) }

func (p *program) parseStatements(syntax sqltext.Syntax) error {
	p.SQL = slices.Clone(p.SQL)
	for i, s := range p.SQL {
		text, err := p.parse(statementPart(i), s.SQL, syntax, false)
		if err != nil {
			return err
		}
		if err := text.CheckConfined(); err != nil {
			return invalidf("%s: %w", statementPart(i), err)
		}
		p.statements, p.SQL[i].SQL = append(p.statements, text), text.Source
	}
	return nil
}

// parseCondition reads a text that must not have {{chunk}}.
func (p *program) parseCondition(part, sql string, syntax sqltext.Syntax, open bool) (sqltext.Text, error) {
	text, err := p.parse(part, sql, syntax, open)
	if err == nil && len(text.Chunks()) > 0 {
		err = invalidf("%s: {{chunk}} belongs in the job's statements only", part)
	}
	return text, err
}

func (p *program) parseConditions(syntax sqltext.Syntax) (err error) {
	if p.where, err = p.parseCondition("where", cmp.Or(p.Where, "TRUE"), syntax, false); err != nil {
		return err
	}
	p.Where = p.where.Source
	parseAll := func(part string, all []string) (sources []string, texts []sqltext.Text) {
		for i, sql := range all {
			text, failure := p.parseCondition(fmt.Sprintf("%s %d", part, i+1), sql, syntax, true)
			sources, texts, err = append(sources, text.Source), append(texts, text), cmp.Or(err, failure)
		}
		return sources, texts
	}
	p.Assert, p.asserts = parseAll("assert", p.Assert)
	p.Checks, p.checks = parseAll("check", p.Checks)
	return err
}

// mostChunks returns the greatest number of times that one statement has {{chunk}}.
func (p *program) mostChunks() (most int) {
	for _, text := range p.statements {
		most = max(most, len(text.Chunks()))
	}
	return most
}

// definition returns what the control tables keep of a version of the job.
func (p *program) definition() string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(p.Job) // It holds only text.
	return out.String()
}

// differences names the parts in which two definitions differ.
func differences(a, b string) (parts []string) {
	var first, second map[string]json.RawMessage
	if json.Unmarshal([]byte(a), &first) != nil || json.Unmarshal([]byte(b), &second) != nil {
		return []string{"definition"}
	}
	for name, value := range first {
		if !bytes.Equal(value, second[name]) {
			parts = append(parts, name)
		}
		delete(second, name)
	}
	return slices.Sorted(slices.Values(slices.AppendSeq(parts, maps.Keys(second))))
}
