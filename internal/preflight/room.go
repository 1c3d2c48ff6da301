package preflight

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/spell"
	"github.com/sidingdb/siding/internal/view"
)

// What the servers and the spill files add to the bytes of keys, fields and values.
const (
	compactRowOverhead, compactHashOverhead = 25, 80
	plainRowOverhead, plainHashOverhead     = 65, 200
	pointerOverhead                         = 130
	spillOverhead                           = 16
)

// gridBytes estimates the memory that one copy of a view takes.
func gridBytes(e database.Estimate, room *gridRoom) int64 {
	perRow, perKey := e.FieldBytes+e.JSONBytes, e.KeyBytes
	if e.JSONBytes <= float64(room.compactValue) && e.Rows <= e.Keys*room.compactEntries {
		perRow, perKey = perRow+compactRowOverhead, perKey+compactHashOverhead
	} else {
		perRow, perKey = perRow+plainRowOverhead, perKey+plainHashOverhead
	}
	for _, value := range e.LookupBytes {
		perRow += pointerOverhead + value + e.KeyBytes + e.FieldBytes
	}
	return int64(perRow*float64(e.Rows) + perKey*float64(e.Keys))
}

// spillBytes estimates the disk that a pass over a view takes.
func spillBytes(e database.Estimate) int64 {
	record := e.KeyBytes + e.FieldBytes + spillOverhead
	perRow := record + e.JSONBytes
	for _, value := range e.LookupBytes {
		perRow += record + value
	}
	return int64(perRow * float64(e.Rows))
}

// checkRoom says whether the views fit in each grid whose room is known, and their spill on the disk.
func (s sizes) checkRoom(ctx context.Context, c *config.Config, rooms map[string]*gridRoom) Findings {
	all, estimates := s.unknown, slices.Concat(slices.Collect(maps.Values(s.bySource))...)
	if len(estimates) == 0 {
		return all
	}
	var spill int64
	for _, center := range c.OwnCenters() {
		var rows, memory int64
		room := rooms[center]
		for _, e := range estimates {
			spill += spillBytes(e)
			if room != nil && (room.views[e.View] == nil || room.views[e.View].State != view.Ready) {
				rows, memory = rows+e.Rows, memory+gridBytes(e, room)
			}
		}
		if room != nil {
			all = append(all, Findings{judgeRoom("grid memory", "loading "+spell.Count(rows, "row", "rows"), memory, room.free,
				"add memory or groups, raise maxmemory, or mirror fewer columns")}.About(c, "", center)...)
		}
	}
	free, err := freeDisk(ctx, string(c.DataDir))
	if err != nil {
		return append(all, warned("spill disk", "the free space in %s is unknown: %v", c.DataDir, err))
	}
	return append(all, judgeRoom("spill disk", "a pass over the views", spill, free, "move data_dir to a larger disk"))
}

func judgeRoom(name, work string, need, free int64, advice string) database.Finding {
	switch {
	case free == math.MaxInt64:
		return warned(name, "%s needs about %s, and the servers do not tell their limit", work, spell.Size(need))
	case need > max(free, 0):
		return failed(name, "%s needs about %s, and only %s is free; %s", work, spell.Size(need), spell.Size(free), advice)
	default:
		return passed(name, "%s needs about %s, and %s is free", work, spell.Size(need), spell.Size(free))
	}
}

// freeDisk returns the free space where dir is, or will be.
func freeDisk(ctx context.Context, dir string) (int64, error) {
	usage, err := disk.UsageWithContext(ctx, dir)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return freeDisk(ctx, parent)
	}
	if err != nil {
		return 0, err
	}
	return int64(usage.Free), nil
}
