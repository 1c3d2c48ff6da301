package internal_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/sidingdb/siding/"

// layers lists the parts of the program from the bottom up, without "internal/". A part takes in the
// packages beneath its path, except those that are listed themselves. It may import only lower layers.
var layers = []string{
	"clock spell statefile yamlfile freeport programs rawconn resp gtid loopback pool insight admin monitor/figure examples",
	"grid/server mysqlurl pgurl",
	"grid grid/plan coord stack",
	"view agent alert",
	"traffic",
	"mirror api proxy cdr batch grid/control",
	"config admin/ops",
	"monitor",
	"console",
	"node",
	"preflight demo",
	"cli",
	"cmd bench examples/batch/gofee",
}

// place returns the part that a package belongs to, and its layer. That is -1 if there is none.
func place(pkg string) (part string, layer int) {
	for part = strings.TrimPrefix(pkg, "internal/"); part != "."; part = path.Dir(part) {
		for layer, parts := range layers {
			if strings.Contains(" "+parts+" ", " "+part+" ") {
				return part, layer
			}
		}
	}
	return pkg, -1
}

// fault says why one package must not import another, or returns "".
func fault(from, to string) string {
	importer, above := place(from)
	imported, below := place(to)
	switch {
	case helpsTests(from):
	case helpsTests(to) && importer != "bench":
		return "that package is for tests alone"
	case above < 0 || below < 0:
		return "one of them has no layer; give it one here and in docs/architecture.md"
	case importer != imported && below >= above:
		return "that is not in a lower layer"
	}
	return ""
}

func helpsTests(pkg string) bool { return strings.HasSuffix(pkg, "test") }

func TestImportsPointDown(t *testing.T) {
	files, imports := os.DirFS(".."), 0
	visit := func(file string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(file) != ".go" || strings.HasSuffix(file, "_test.go") {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), path.Join("..", file), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range parsed.Imports {
			name, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
			if pkg, own := strings.CutPrefix(name, module); own {
				imports++
				if why := fault(path.Dir(file), pkg); why != "" {
					t.Errorf("%s imports %s, but %s", file, pkg, why)
				}
			}
		}
		return nil
	}
	for _, dir := range []string{"batch", "bench", "cmd", "examples", "internal"} {
		if err := fs.WalkDir(files, dir, visit); err != nil {
			t.Fatal(err)
		}
	}
	if imports == 0 {
		t.Errorf("no file imports anything under %s; has the module been renamed?", module)
	}
}

func TestWrongImportsAreFound(t *testing.T) {
	for _, edge := range [][2]string{
		{"internal/view", "internal/mirror/store"},
		{"internal/api", "internal/proxy"},
		{"internal/admin", "internal/admin/ops"},
		{"internal/grid", "internal/grid/control"},
		{"internal/cli", "internal/stack/stacktest"},
		{"internal/cli", "internal/unlisted"},
	} {
		if fault(edge[0], edge[1]) == "" {
			t.Errorf("%s may import %s", edge[0], edge[1])
		}
	}
}
