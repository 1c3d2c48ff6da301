package rules

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	example "github.com/sidingdb/siding/examples/cdr"
)

func compile(text string) (*Set, error) {
	spec, err := Parse("rules.yaml", []byte(text))
	if err != nil {
		return nil, err
	}
	rows := strings.NewReader("prefix,province,city\n1380013,beijing,beijing\n")
	prefixes, err := spec.Load("prefixes", io.NewSectionReader(rows, 0, rows.Size()))
	if err != nil {
		return nil, err
	}
	return spec.Compile(map[string]Loaded{"prefixes": prefixes})
}

func TestAFaultIsNamedWithItsLine(t *testing.T) {
	for addition, want := range map[string]string{
		"  x: {dir: ../up}":                             "routes.x.dir: must be a path below",
		"  x: {dir: /abs}":                              "routes.x.dir: must be a path below",
		"  x: {dir: [a, a]}":                            "twice",
		"  x: {dir: '{regoin}'}":                        "did you mean region?",
		"  x: {columns: served}":                        "routes.x.dir: name the directory",
		"  x: {dir: a, name: '{source}.csv'}":           "must have {sequence}",
		"  x: {dir: a, name: '../{sequence}'}":          "must have {sequence}",
		"  x: {dir: a, as: xml}":                        "must be csv, fixed or jsonl",
		"  x: {dir: a, as: fixed, columns: imsi}":       "give imsi a width",
		"  x: {dir: a, as: jsonl, header: true}":        "only for `as: csv`",
		"  x: {dir: a, separator: '\"'}":                "routes.x.separator",
		"  x: {dir: a, when: {field: nothing, is: 1}}":  "routes.x.when",
		"merge: {m: {key: node, order: apn, sum: apn}}": "must list fields that are numbers",
	} {
		_, err := compile(example.Data + addition)
		line := fmt.Sprintf("rules.yaml:%d: ", strings.Count(example.Data, "\n")+1)
		if _, inRules := errors.AsType[Error](err); !inRules || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), line) {
			t.Errorf("%s gives %v", addition, err)
		}
	}
}

func TestTheManualsRulesCompile(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/cdr.md")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := compile(regexp.MustCompile("tables:\n[^`]+").FindString(string(manual))); err != nil {
		t.Error(err)
	}
}
