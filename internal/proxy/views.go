package proxy

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

// forgetAfter is how long a view that has left the directory stays guarded. The directory may have
// been lost with the view's rows, in which case the mirror soon writes it again.
const forgetAfter = time.Minute

// A servedView is what the proxy needs to know of a view. It never changes.
type servedView struct {
	name, layout string
	// sources is empty if no slot can be read.
	sources []string
	ready   bool
	// markField is encoded as an argument. markStart starts every mark of the layout.
	markField, markStart []byte
	// slotKeys has, for each source, what comes before and after the tag in the key of a slot's hash.
	slotKeys [][2]string
}

func newServedView(d *view.Descriptor) *servedView {
	if d.Layout == "" {
		return &servedView{name: d.Name}
	}
	v := &servedView{
		name: d.Name, layout: d.Layout, sources: d.Sources, ready: d.State == view.Ready,
		markField: resp.AppendBulk(nil, view.MarkField(d.Name)), markStart: []byte(view.NewMark(d.Layout, "")),
	}
	for _, source := range d.Sources {
		before, after, _ := strings.Cut(view.SlotKey("\x00", source), "\x00")
		v.slotKeys = append(v.slotKeys, [2]string{before, after})
	}
	return v
}

func (v *servedView) incomplete() string {
	return fmt.Sprintf("INCOMPLETE the view %s is not complete in this key's hash slot; try again once it has loaded", v.name)
}

// appendMarkRead appends the command that reads a slot's mark for one of the view's sources.
func (v *servedView) appendMarkRead(dst []byte, source, slot int) []byte {
	var space [64]byte
	key := append(append(append(space[:0], v.slotKeys[source][0]...), grid.Tag(slot)...), v.slotKeys[source][1]...)
	return append(resp.AppendBulk(append(dst, "*3\r\n$4\r\nHGET\r\n"...), key), v.markField...)
}

// judge returns nil if a reply is a good mark, and otherwise the error that the read gets.
func (v *servedView) judge(mark resp.Value) resp.Value {
	switch {
	case mark.IsError():
		return bytes.Clone(mark)
	case !bytes.HasPrefix(mark.Bytes(), v.markStart):
		return resp.AppendError(nil, v.incomplete())
	}
	return nil
}

// A catalog is the views at one moment, and what follows from them. It never changes.
type catalog struct {
	views map[string]*servedView
	// initials has the first bytes of keys that may be Siding's own or a view's.
	initials [256]bool
	// Both are parallel to the proxy's accounts. Only viewing may read views.
	confinements, viewing []*confinement
}

func (cat *catalog) viewOf(key []byte) *servedView {
	if i := bytes.IndexByte(key, ':'); i > 0 {
		return cat.views[string(key[:i])]
	}
	return nil
}

func (cat *catalog) has(c *confinement) bool {
	return slices.Contains(cat.confinements, c) || slices.Contains(cat.viewing, c)
}

// useCatalog also forgets the lanes of former confinements, whose links close once they are idle.
func (l *loop) useCatalog(cat *catalog) {
	l.catalog = cat
	maps.DeleteFunc(l.lanes, func(key laneKey, _ *lane) bool { return key.kind == confinedLane && !cat.has(key.confinement) })
}

// A directory follows the grid's directory of views. Only one goroutine at a time uses it.
type directory struct {
	catalog *catalog
	// absences counts, for each view that has been listed, the readings since that have not.
	absences map[string]int
	// confinements has the catalog's, by name, so that equal ones share their lanes.
	confinements map[string]*confinement
}

// readViews brings the catalog up to date, and reports whether that changed it.
func (p *Proxy) readViews(ctx context.Context) (bool, error) {
	descriptors, err := view.LoadDirectory(ctx, p.grid)
	if err != nil {
		return false, err
	}
	return p.listViews(descriptors), nil
}

func (p *Proxy) listViews(descriptors map[string]*view.Descriptor) (changed bool) {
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
		views[descriptor.Name], d.absences[descriptor.Name] = newServedView(descriptor), 0
	}
	if d.catalog != nil && maps.EqualFunc(views, d.catalog.views, func(a, b *servedView) bool {
		return a.layout == b.layout && a.ready == b.ready && slices.Equal(a.sources, b.sources)
	}) {
		return false
	}
	d.catalog = &catalog{views: views}
	d.catalog.initials[view.Reserved[0]] = true
	for name := range views {
		d.catalog.initials[view.RowPrefix(name)[0]] = true
	}
	confine := func(a *account, viewing bool) *confinement {
		made := newConfinement(a, views, viewing, p.options.Grid.Password)
		if d.confinements[made.name] == nil {
			d.confinements[made.name] = made
		}
		return d.confinements[made.name]
	}
	for _, a := range p.accounts {
		d.catalog.confinements = append(d.catalog.confinements, confine(a, false))
		d.catalog.viewing = append(d.catalog.viewing, confine(a, true))
	}
	maps.DeleteFunc(d.confinements, func(_ string, c *confinement) bool { return !d.catalog.has(c) })
	return true
}

// readMarks puts the reading of its views' marks ahead of a read. They travel with it on its link, so
// they cost no round trip. None is remembered: a server can lose its keys at any moment, and a row
// that is lost looks like one that never was.
func (c *client) readMarks(keys [][]byte) {
	for i, key := range keys {
		if v := c.loop.catalog.viewOf(key); v != nil {
			c.readMark(v, int(c.loop.slots[i]))
		}
	}
}

func (c *client) readMark(v *servedView, slot int) {
	l := c.loop
	for at := range v.sources {
		l.answer = v.appendMarkRead(l.answer[:0], at, slot)
		r, i := c.begin(nil, slot)
		r.view, r.merge, r.more = v, marking, at < len(v.sources)-1
		c.send(i, l.answer)
	}
}

// checkMarks vetoes the next reply unless the marks of a slot, one for each source, are good.
func (c *client) checkMarks(marks []request) {
	for i := range marks {
		if refusal := marks[i].view.judge(c.heldReply(&marks[i])); refusal != nil {
			c.veto = refusal
			return
		}
	}
}
