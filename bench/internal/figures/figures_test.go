package figures_test

import (
	"strings"
	"testing"

	"github.com/sidingdb/siding/bench/internal/figures"
)

func TestPrintJudgesEachFigure(t *testing.T) {
	var out strings.Builder
	err := figures.Print(&out, "Title", []figures.Figure{
		{Name: "load", Unit: "rows/s", Siding: 3000, Baseline: 1000, Peer: "psql", Target: 2},
		{Name: "cpu", Unit: "µs", Siding: 10, Baseline: 19.99, Peer: "Nginx", LowerIsBetter: true, Target: 2},
		{Name: "p99", Unit: "ms", Siding: figures.Median([]float64{30, 0.5, 1, 0.25}), LowerIsBetter: true, Target: 20},
	})
	if err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"| load | rows/s | 3000 | 1000 psql | 3.00x | 2x, met |",
		"| cpu | µs | 10.0 | 20.0 Nginx | 1.99x | 2x, MISSED |",
		"| p99 | ms | 0.750 | | | 20, met |",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no line %q in\n%s", want, &out)
		}
	}
}
