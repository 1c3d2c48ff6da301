package format_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/table"
	"github.com/sidingdb/siding/internal/yamlfile"
)

const prefixes = "prefix,province,city\n1380013,beijing,beijing\n1390522,jiangsu,xuzhou\n139,china,\n"

// tryCompile compiles the formats of a YAML text, with a small table named prefixes.
func tryCompile(rules string) (*format.Set, error) {
	var specs map[string]format.Spec
	if err := yamlfile.Decode("rules.yaml", []byte(rules), nil, &specs).Err(); err != nil {
		return nil, err
	}
	t, err := table.Read(strings.NewReader(prefixes), table.Spec{Match: "prefix", Country: "86"})
	if err != nil {
		return nil, err
	}
	return format.Compile(specs, map[string]*table.Table{"prefixes": t})
}

func compile(t testing.TB, rules string) *format.Set {
	t.Helper()
	set, err := tryCompile(rules)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// describe gives a line for each record of a block: the named fields, or why there are none.
func describe(set *format.Set, b *format.Block, fields string) (lines []string, rejected []format.Rejection) {
	var d format.Decoder
	for d.Reset(b); d.Next(); {
		switch d.Outcome() {
		case format.Rejected:
			lines, rejected = append(lines, "rejected: "+d.Rejection().Reason), append(rejected, d.Rejection())
		case format.Filtered:
			lines = append(lines, "filtered")
		default:
			var values []string
			for name := range strings.FieldsSeq(fields) {
				f, _ := set.Schema().Field(name)
				values = append(values, d.Record()[f].String())
			}
			lines = append(lines, strings.Join(values, "|"))
		}
	}
	return lines, rejected
}

type result struct {
	reader   *format.Reader
	lines    []string
	rejected []format.Rejection
	err      error
}

// read describes a whole file. One that is set aside has a single line that says why.
func read(set *format.Set, name string, file io.Reader, fields string) (r result) {
	if r.reader, r.err = set.Open(name, file); r.err == nil {
		defer r.reader.Close()
	}
	for b := (format.Block{}); r.err == nil; {
		r.err = r.reader.Next(&b)
		lines, rejected := describe(set, &b, fields)
		r.lines, r.rejected = append(r.lines, lines...), append(r.rejected, rejected...)
	}
	if errors.Is(r.err, io.EOF) {
		r.err = r.reader.Verify()
	}
	if fault, ok := errors.AsType[*format.FileError](r.err); ok {
		r.lines = []string{fmt.Sprintf("%s: %s", fault.Fault, fault.Reason)}
	}
	return r
}

// expect checks what a file gives. A wanted line that ends in … need only start the line.
func expect(t *testing.T, set *format.Set, file, fields string, want ...string) result {
	t.Helper()
	r := read(set, "file", strings.NewReader(file), fields)
	for i, line := range r.lines {
		if i < len(want) && strings.HasSuffix(want[i], "…") && strings.HasPrefix(line, strings.TrimSuffix(want[i], "…")) {
			r.lines[i] = want[i]
		}
	}
	if diff := cmp.Diff(want, r.lines); diff != "" {
		t.Errorf("%.200q (-want +got):\n%s", file, diff)
	}
	return r
}

func packed(content string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	w.Write([]byte(content)) //nolint:errcheck // A buffer takes all.
	w.Close()
	return out.String()
}
