package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/sidingdb/siding/internal/console/chart"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/monitor"
	"github.com/sidingdb/siding/internal/monitor/figure"
)

const mapSide = 32

// center returns the one that the request names, or else the first.
func (v *visit) center() monitor.Center {
	if len(v.Now.Centers) == 0 {
		return monitor.Center{Seen: true, Problem: "This configuration has no grid."}
	}
	i := slices.IndexFunc(v.Now.Centers, func(c monitor.Center) bool { return c.Name == v.Param("center") })
	return v.Now.Centers[max(i, 0)]
}

type gridPage struct {
	monitor.Center
	Cells  []cell
	Rows   []groupRow
	Charts []chart.Chart
	// Moving counts the slots that the operation has yet to move, and Lost those that nobody serves.
	Moving, Lost int
	Keys, Bytes  int64
}

// A cell is one slot on the map.
type cell struct {
	X, Y         int
	Class, Title string
	// Label is the group's number, on its first slot.
	Label int
}

type groupRow struct {
	plan.Group
	Class, Name, Owns string
}

func showGrid(v *visit) {
	p := gridPage{Center: v.center()}
	for i, g := range p.Groups {
		p.Rows = append(p.Rows, groupRow{g, chart.Colour(i), monitor.GroupName(g), plan.Describe(g.Slots)})
		p.Keys, p.Bytes = p.Keys+g.Primary.Keys, p.Bytes+g.Primary.Bytes
	}
	if len(p.Groups) > 0 {
		p.drawMap()
	}
	for _, k := range []*figure.Kind{figure.GroupCommands, figure.GroupP99, figure.GroupLag, figure.GroupMemory, figure.GroupKeys, figure.GroupClients} {
		p.Charts = append(p.Charts, p.chart(v, k))
	}
	render(v, http.StatusOK, "grid", p)
}

// chart gives the groups that still exist the numbers that they have on the map, and its colours too
// while those are all different.
func (p *gridPage) chart(v *visit, k *figure.Kind) chart.Chart {
	lines, colours := v.lines(k, p.Name), map[string]string{}
	for i, l := range lines {
		if n := slices.IndexFunc(p.Rows, func(r groupRow) bool { return r.Name == l.Labels[0] }); n >= 0 {
			lines[i].Labels = []string{fmt.Sprint("Group ", n+1)}
			colours[lines[i].Labels[0]] = p.Rows[n].Class
		}
	}
	c := chart.New(k, lines, spans[v.Span()])
	for i, l := range c.Lines {
		if len(p.Rows) < chart.Colours {
			c.Lines[i].Colour = cmp.Or(colours[l.Name], chart.Colour(chart.Colours-1))
		}
	}
	return c
}

func (p *gridPage) drawMap() {
	owners, bound := p.Owners(), p.destinations()
	labelled := map[int]bool{}
	for slot := range plan.Slots {
		own := owners[slot*server.SlotWidth:][:server.SlotWidth]
		owner := slices.Min(own)
		c := cell{X: slot % mapSide, Y: slot / mapSide, Class: chart.Colour(owner), Title: fmt.Sprintf("Slot %d: group %d", slot, owner+1)}
		to, planned := bound[slot]
		_, target := p.Find(to)
		switch {
		case owner < 0:
			p.Lost++
			c.Class, c.Title = "lost", fmt.Sprintf("Slot %d: no group", slot)
		case p.Groups[owner].Primary.Problem != "":
			p.Lost++
			c.Class, c.Title = "lost", c.Title+", whose primary is down"
		case planned && (target != owner || slices.Max(own) != owner):
			if target >= 0 {
				c.Class = chart.Colour(target)
			}
			c.Class, c.Title = c.Class+" moving", c.Title+", moving to "+to.String()
			p.Moving++
		case slices.Max(own) != owner:
			c.Title += " and others"
		}
		if owner >= 0 && !labelled[owner] {
			c.Label, labelled[owner] = owner+1, true
		}
		p.Cells = append(p.Cells, c)
	}
}

// destinations returns where the unfinished operation will take slots.
func (p *gridPage) destinations() map[int]plan.Ref {
	bound := map[int]plan.Ref{}
	if op := p.Operation; op != nil && op.Unfinished() {
		for _, step := range op.Steps[min(op.Finished, len(op.Steps)):] {
			if step.Action == plan.MoveSlots {
				for hashSlot := range server.Each(step.Slots) {
					bound[hashSlot/server.SlotWidth] = step.To
				}
			}
		}
	}
	return bound
}
