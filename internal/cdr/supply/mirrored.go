package supply

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"

	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/cdr/table"
)

const (
	// scanPatience bounds one reading of a whole view.
	scanPatience = 2 * time.Minute
	// restFactor times the length of a scan passes before the next, to spare the grid.
	restFactor = 3
	// rescanEvery catches the changes that move no position, such as repairs.
	rescanEvery = time.Minute
	// maxScans is how often a view is read in the hope of finding it twice the same.
	maxScans = 4
)

// A scan is what is known of a view.
type scan struct {
	// applied is the position of the view's sources before its last reading, which ended at ended.
	applied string
	ended   time.Time
	took    time.Duration
	err     error
}

// A sink takes the rows of one reading of a view.
type sink func(row gjson.Result) error

// rescan reads a view if it may have changed, or in any case if have is zero, and returns the checksum of
// its rows. If that is not have, the sink that start returned last has been given exactly those rows.
//
// A reading is no snapshot, so it counts only if the one before it found the same: a transaction that is
// half applied does not look the same twice.
func (s *Source) rescan(ctx context.Context, user, view string, have uint64, start func() sink) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, scanPatience)
	defer cancel()
	applied, err := s.applied(ctx, view)
	if err != nil {
		return have, err
	}
	if last := s.scans[user]; last != nil && (have != 0 || last.err != nil) {
		if idle := time.Since(last.ended); idle < restFactor*last.took || last.err == nil && applied == last.applied && idle < rescanEvery {
			return have, last.err
		}
	}
	this, use, before := &scan{applied: applied}, sink(nil), have
	s.scans[user] = this
	for range maxScans {
		began := time.Now()
		sum, err := s.read(ctx, view, use)
		this.ended, this.took, this.err = time.Now(), time.Since(began), err
		if err != nil {
			return have, err
		}
		if sum == have || sum == before {
			return sum, nil
		}
		use, before = start(), sum
	}
	this.err = fmt.Errorf("view %q changed during each of %d readings", view, maxScans)
	return have, this.err
}

func (s *Source) applied(ctx context.Context, view string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, gridPatience)
	defer cancel()
	if err := s.connect(ctx); err != nil {
		return "", err
	}
	return s.views.Applied(ctx, view)
}

// read returns a checksum of a view's rows that does not depend on their order, and is never zero.
func (s *Source) read(ctx context.Context, view string, use sink) (sum uint64, err error) {
	seen := map[xxh3.Uint128]struct{}{}
	err = s.views.Scan(ctx, view, func(name, row []byte) error {
		id := xxh3.Hash128(name)
		if _, again := seen[id]; again {
			return nil
		}
		seen[id] = struct{}{}
		if sum += xxh3.Hash(row); use == nil {
			return nil
		}
		return use(gjson.ParseBytes(row))
	})
	return max(sum, 1), err
}

// text spells a column's value with every digit that it has, and NULL as nothing.
func text(value gjson.Result) string {
	if value.Type == gjson.Number {
		return value.Raw
	}
	return value.String()
}

func (s *Source) loadTable(ctx context.Context, name string, t table.Spec) error {
	var builder *table.Builder
	var columns []string
	add := func(row gjson.Result) (err error) {
		if builder == nil {
			columns = columns[:0]
			for column := range row.ForEach {
				columns = append(columns, column.Str)
			}
			if builder, err = table.NewBuilder(t, columns); err != nil {
				return err
			}
		}
		values := make([][]byte, len(columns))
		for column, value := range row.ForEach {
			if i := slices.Index(columns, column.Str); i >= 0 {
				values[i] = []byte(text(value))
			}
		}
		return builder.Add(values)
	}
	have := s.tables[name].Sum
	sum, err := s.rescan(ctx, "table "+name, t.View, have, func() sink {
		builder = nil
		return add
	})
	if err != nil || sum == have {
		return err
	}
	loaded := rules.Loaded{Sum: sum}
	if builder != nil {
		if loaded.Table, err = builder.Table(); err != nil {
			s.scans["table "+name].err = err
			return err
		}
	}
	s.tables[name], s.changed = loaded, true
	return nil
}

// A ruleRow is one row of a view of rules: a format, a route or the like, or with no name a whole section.
type ruleRow struct{ section, name, definition string }

var (
	plainName = regexp.MustCompile(`^[\w-]+$`)
	// lineBreak is all that YAML ends a line at.
	lineBreak = regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`)
)

func (s *Source) loadView(ctx context.Context) error {
	var rows []ruleRow
	add := func(row gjson.Result) error {
		r := ruleRow{text(row.Get("section")), text(row.Get("name")), text(row.Get("definition"))}
		if !plainName.MatchString(r.section) || r.name != "" && !plainName.MatchString(r.name) {
			return fmt.Errorf("each row of view %q needs the columns section, name and definition, the first two of letters, digits, _ and -", s.View)
		}
		rows = append(rows, r)
		return nil
	}
	sum, err := s.rescan(ctx, "rules", s.View, s.viewSum, func() sink {
		rows = nil
		return add
	})
	if err == nil && sum != s.viewSum {
		s.viewSum = sum
		s.adopt("view "+s.View, parse("view "+s.View, compose(rows), nil))
	}
	return err
}

// compose writes rows as a rules file. A definition is indented, and so cannot reach outside its own place.
func compose(rows []ruleRow) []byte {
	slices.SortFunc(rows, func(a, b ruleRow) int { return cmp.Or(cmp.Compare(a.section, b.section), cmp.Compare(a.name, b.name)) })
	var file strings.Builder
	for i, r := range rows {
		if i == 0 || r.section != rows[i-1].section {
			file.WriteString(r.section + ":\n")
		}
		indent := "  "
		if r.name != "" {
			file.WriteString(indent + r.name + ":\n")
			indent += indent
		}
		for _, line := range lineBreak.Split(r.definition, -1) {
			file.WriteString(indent + line + "\n")
		}
	}
	return []byte(file.String())
}
