package console

import (
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/monitor/figure"
)

// A section is an entry of the navigation.
type section struct {
	Name, Path string
	areas      []figure.Area
	Current    bool
	// Tone is that of its worst alert, and Alerts their number.
	Tone   tone
	Alerts int
}

// Sections returns the navigation.
func (v *visit) Sections() []section {
	sections := []section{
		{Name: "Overview", Path: "/"},
		{Name: "Views", Path: "/views", areas: []figure.Area{figure.Sources, figure.Queue, figure.Mirror}},
		{Name: "Grid", Path: "/grid", areas: []figure.Area{figure.Grid}},
		{Name: "Proxies", Path: "/proxies", areas: []figure.Area{figure.Serving}},
		{Name: "Traffic", Path: "/traffic", areas: []figure.Area{figure.Traffic}},
		{Name: "Batch", Path: "/batch", areas: []figure.Area{figure.Batch}},
		{Name: "CDR", Path: "/cdr", areas: []figure.Area{figure.CDR}},
		{Name: "Hosts", Path: "/hosts", areas: []figure.Area{figure.Hosts}},
		{Name: "Alerts", Path: "/alerts"},
		{Name: "Audit", Path: "/audit"},
	}
	if v.Operator() {
		sections = append(sections, section{Name: "Access", Path: "/access"})
	}
	for i := range sections {
		s := &sections[i]
		s.Current = v.r.URL.Path == s.Path || strings.HasPrefix(v.r.URL.Path, s.Path+"/")
		for _, a := range slices.Backward(v.Status.Firing) {
			if s.Name == "Alerts" || slices.Contains(s.areas, a.Area) {
				s.Tone, s.Alerts = tone(a.Level), s.Alerts+1
			}
		}
	}
	return sections
}

// Concerns returns the firing alerts that belong on the present page.
func (v *visit) Concerns() []alert.Marked {
	var areas []figure.Area
	for _, s := range v.Sections() {
		if s.Current {
			areas = s.areas
		}
	}
	return slices.DeleteFunc(slices.Clone(v.Status.Firing), func(a alert.Marked) bool { return !slices.Contains(areas, a.Area) })
}
