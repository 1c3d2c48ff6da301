package config

import (
	"encoding"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/yamlfile"
)

func readManual(t *testing.T, pages string) (all string) {
	t.Helper()
	files, _ := filepath.Glob("../../docs/" + pages)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		all += string(text) + "\n"
	}
	return all
}

// paths lists the settings of a type, with NAME for a name that the user chooses.
func paths(t reflect.Type, path string) (all []string) {
	switch {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
	case t.Kind() == reflect.Pointer, t.Kind() == reflect.Slice:
		return paths(t.Elem(), path)
	case t.Kind() == reflect.Map:
		return paths(t.Elem(), path+".NAME")
	case t.Kind() == reflect.Struct:
		names, fields := yamlfile.Settings(t)
		for i, name := range names {
			all = append(all, paths(fields[i].Type, path+"."+name)...)
		}
		return all
	}
	return []string{strings.TrimPrefix(path, ".")}
}

func TestTheManualListsExactlyTheSettings(t *testing.T) {
	var listed []string
	for _, table := range regexp.MustCompile(`(?m)^\| Setting .*\n(?:\|.*\n)+`).FindAllString(readManual(t, "*.md"), -1) {
		for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)`").FindAllStringSubmatch(table, -1) {
			listed = append(listed, row[1])
		}
	}
	real := paths(reflect.TypeFor[Config](), "")
	for _, path := range real {
		// A center's grid and agents are described once, as those of a configuration without centers.
		if !slices.Contains(listed, path) && !slices.Contains(listed, strings.TrimPrefix(path, "centers.NAME.")) {
			t.Errorf("the manual has no row for %s", path)
		}
	}
	for _, path := range listed {
		if !slices.Contains(real, path) {
			t.Errorf("the manual has a row for %s, which is no setting", path)
		}
	}
}

func TestTheManualsExamplesAreValid(t *testing.T) {
	// The other pages' examples name files that a user has, or are no configuration.
	var manual string
	for _, page := range []string{"alerts", "configuration", "console", "mirror", "operations", "queue", "two-centers"} {
		manual += readManual(t, page+".md")
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual, -1)
	if len(examples) == 0 {
		t.Fatal("found no example")
	}
	for _, example := range examples {
		text := example[1]
		if !strings.Contains(text, "sources:") { // It shows one section.
			text = minimal + text
		}
		if _, err := Parse("example", []byte(text), func(string) (string, bool) { return "value", true }); err != nil {
			t.Errorf("%v\n%s", err, text)
		}
	}
}
