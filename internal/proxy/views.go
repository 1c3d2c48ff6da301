package proxy

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// markLife is how long a good mark is believed.
	markLife = time.Second
	// forgetAfter is how long a view that has left the directory stays guarded. The directory may
	// have been lost with the view's rows, in which case the mirror soon writes it again.
	forgetAfter = time.Minute
)

// A coarseTime is a loop's time in units of 67 ms, rounded down.
type coarseTime uint32

func coarse(t time.Duration) coarseTime { return coarseTime(t >> 26) }

// A servedView is what the proxy needs to know of a view. It never changes.
type servedView struct {
	name, layout string
	// sources is empty if no slot can be read.
	sources []string
	ready   bool
}

func (v *servedView) incomplete() string {
	return fmt.Sprintf("INCOMPLETE the view %s is not complete in this key's hash slot; try again once it has loaded", v.name)
}

// A catalog is the views at one moment, and what follows from them. It never changes.
type catalog struct {
	views map[string]*servedView
	// initials has the first bytes of keys that may be Siding's own or a view's.
	initials [256]bool
	// confinements is parallel to the proxy's accounts.
	confinements []*confinement
}

func (cat *catalog) viewOf(key []byte) *servedView {
	if i := bytes.IndexByte(key, ':'); i > 0 {
		return cat.views[string(key[:i])]
	}
	return nil
}

// A directory follows the grid's directory of views. Only one goroutine at a time uses it.
type directory struct {
	catalog *catalog
	// absences counts, for each view that has been listed, the readings since that have not.
	absences map[string]int
}

// readViews brings the catalog up to date, and reports whether that changed it.
func (p *Proxy) readViews(ctx context.Context) (bool, error) {
	descriptors, err := view.LoadDirectory(ctx, p.grid)
	if err != nil {
		return false, err
	}
	d, views := &p.directory, map[string]*servedView{}
	for name := range d.absences {
		if d.absences[name]++; d.absences[name] > int(forgetAfter/viewPeriod) {
			delete(d.absences, name)
		}
	}
	for _, name := range slices.AppendSeq(slices.Clone(p.options.Views), maps.Keys(d.absences)) {
		views[name] = &servedView{name: name}
	}
	for _, descriptor := range descriptors {
		v := &servedView{name: descriptor.Name}
		if descriptor.Layout != "" {
			v.layout, v.sources, v.ready = descriptor.Layout, descriptor.Sources, descriptor.State == view.Ready
		}
		views[v.name], d.absences[v.name] = v, 0
	}
	if d.catalog != nil && maps.EqualFunc(views, d.catalog.views, func(a, b *servedView) bool {
		return a.layout == b.layout && a.ready == b.ready && slices.Equal(a.sources, b.sources)
	}) {
		return false, nil
	}
	d.catalog = &catalog{views: views}
	d.catalog.initials[view.Reserved[0]] = true
	for name := range views {
		d.catalog.initials[view.RowPrefix(name)[0]] = true
	}
	for _, a := range p.accounts {
		d.catalog.confinements = append(d.catalog.confinements, newConfinement(a, views, p.options.Grid.Password))
	}
	return true, nil
}

func (l *loop) forgetMarks() {
	for _, ln := range l.lanes {
		clear(ln.marks)
	}
}

// readMarks puts ahead of a read the reading of those of its views' marks that are not known to be
// good. They travel with it on its link, so they cost no round trip.
func (c *client) readMarks(keys [][]byte) {
	for i, key := range keys {
		if v := c.loop.catalog.viewOf(key); v != nil {
			c.readMark(v, int(c.loop.slots[i]))
		}
	}
}

func (c *client) readMark(v *servedView, slot int) {
	l := c.loop
	if good := c.lane.marks[v]; good != nil && coarse(l.now) < good[slot] {
		return
	}
	for at, source := range v.sources {
		l.answer = resp.AppendCommand(l.answer[:0], "HGET", view.SlotKey(grid.Tag(slot), source), view.MarkField(v.name))
		r, i := c.begin(nil, slot)
		r.view, r.merge, r.more = v, marking, at < len(v.sources)-1
		c.send(i, l.answer)
	}
}

// checkMarks vetoes the next reply unless the marks of a slot, one for each source, are good.
func (c *client) checkMarks(marks []request) {
	v, direct := marks[0].view, true
	for i := range marks {
		reply := c.heldReply(&marks[i])
		if reply.IsError() {
			c.veto = bytes.Clone(reply)
			return
		}
		if view.Mark(reply.Bytes()).Layout() != v.layout {
			c.veto = resp.AppendError(nil, v.incomplete())
			return
		}
		direct = direct && marks[i].retry == nil
	}
	// A mark vouches only for the server that the lane reads from.
	if direct && c.epoch == c.loop.epoch {
		if c.lane.marks[v] == nil {
			c.lane.marks[v] = new([grid.Slots]coarseTime)
		}
		c.lane.marks[v][marks[0].slot] = coarse(marks[0].start + markLife)
	}
}
