package console

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/console/chart"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/monitor/history"
)

var spans = map[string]time.Duration{"5m": 5 * time.Minute, "15m": 15 * time.Minute, "1h": time.Hour, "6h": 6 * time.Hour, "24h": history.Span}

// Spans lists the choices of how far back charts go.
func (*visit) Spans() []string {
	return slices.SortedFunc(maps.Keys(spans), func(a, b string) int { return int(spans[a] - spans[b]) })
}

// Span is the one that is chosen.
func (v *visit) Span() string {
	if _, valid := spans[v.Param("span")]; valid {
		return v.Param("span")
	}
	if time.Since(v.started) < spans["5m"] { // There may be no more to show.
		return "5m"
	}
	return "15m"
}

func kindOf(name string) (*figure.Kind, error) {
	if k := figure.Find(name); k != nil {
		return k, nil
	}
	return nil, fmt.Errorf("there is no figure %s", name)
}

// Chart draws the series of a figure whose labels start as given.
func (v *visit) Chart(name string, labels ...string) (chart.Chart, error) {
	k, err := kindOf(name)
	if err != nil {
		return chart.Chart{}, err
	}
	return chart.New(k, v.lines(k, labels...), spans[v.Span()]), nil
}

// lines leaves out the given labels, unless no other remains.
func (v *visit) lines(k *figure.Kind, labels ...string) []history.Line {
	lines := slices.DeleteFunc(v.History.Read(k, v.Now.Time, spans[v.Span()], chart.Points), func(l history.Line) bool {
		return !slices.Equal(l.Labels[:len(labels)], labels)
	})
	for i := range lines {
		if len(labels) < len(k.Labels) {
			lines[i].Labels = lines[i].Labels[len(labels):]
		}
	}
	return lines
}

// Show spells the present value of a figure.
func (v *visit) Show(name string, labels ...string) (string, error) {
	k, err := kindOf(name)
	if err != nil {
		return "", err
	}
	return v.show(k, labels...), nil
}

func (v *visit) show(k *figure.Kind, labels ...string) string {
	return k.Unit.Format(v.Now.Value(k, labels...))
}
