package step

import (
	"errors"
	"slices"
	"time"
	_ "time/tzdata" // The binary is static, and its host may have no zone files.

	"github.com/sidingdb/siding/internal/cdr/record"
)

// A zone is a fixed offset or a named time zone.
type zone struct {
	fixed    int16
	location *time.Location
	// offsets[i] holds from starts[i] on. For recent years the time package works the rules out anew
	// at every call.
	starts  []int64
	offsets []int16
	// takesFirst says that a reading which the clocks showed twice is taken as the first.
	takesFirst bool
}

// listedUntil is the end of the years whose offsets a zone lists: 2100.
const listedUntil = 4102444800

func findZone(name string) (*zone, error) {
	if offset, ok := record.ParseOffset([]byte(name)); ok {
		return &zone{fixed: offset}, nil
	}
	location, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, errors.New("the zone must be an offset such as \"+08:00\", or a name such as Asia/Shanghai or UTC")
	}
	z := &zone{location: location}
	for at := int64(0); at < listedUntil; {
		t := time.Unix(at, 0).In(location)
		_, offset := t.Zone()
		z.starts, z.offsets = append(z.starts, at), append(z.offsets, int16(offset/60))
		_, end := t.ZoneBounds()
		if end.IsZero() {
			break
		}
		// On the last day of a leap year the bounds may end before t, though the offset holds.
		if end.Unix() > at {
			at = end.Unix()
		} else {
			at += 3600
		}
	}
	return z, nil
}

func (z *zone) offsetAt(instant int64) int16 {
	switch {
	case z.location == nil:
		return z.fixed
	case instant < 0 || instant >= listedUntil:
		_, offset := time.Unix(instant, 0).In(z.location).Zone()
		return int16(offset / 60)
	}
	i, exact := slices.BinarySearch(z.starts, instant)
	if !exact {
		i--
	}
	return z.offsets[i]
}

var (
	errSkipped  = errors.New("was skipped when the clocks went forward; check the zone")
	errRepeated = errors.New("occurred twice when the clocks went back; have the element write UTC, or give the format `repeated_time: first`")
)

// place puts a time into the zone.
func (z *zone) place(v *record.Value, instant bool) error {
	if instant {
		v.Offset = z.offsetAt(v.Int)
		return nil
	}
	if z.location == nil {
		v.Int, v.Offset = v.Int-int64(z.fixed)*60, z.fixed
		return v.CheckTime()
	}
	const day = 86400
	for _, near := range [2]int64{v.Int - day, v.Int + day} {
		offset := z.offsetAt(near)
		if at := v.Int - int64(offset)*60; z.offsetAt(at) == offset {
			after := z.offsetAt(v.Int + day)
			if again := v.Int - int64(after)*60; again > at && z.offsetAt(again) == after {
				if v.Again = int32(again - at); !z.takesFirst {
					return errRepeated
				}
			}
			v.Int, v.Offset = at, offset
			return v.CheckTime()
		}
	}
	return errSkipped
}
