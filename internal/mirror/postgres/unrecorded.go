package postgres

import (
	"math"
	"slices"
	"sync"
)

// unrecorded lists where the stream began to deliver rows by editions of the catalog that the grid
// may have no record of. The log must be kept from there: a partition that is created, filled and
// dropped leaves the catalog as the grid knows it, and only a replay then tells of its rows.
type unrecorded struct {
	mu sync.Mutex
	// described is the edition that Describe last gave. The mirror has recorded it by the next call.
	described, recorded uint64
	// list is in the order of the log.
	list []firstUse
}

type firstUse struct{ edition, commit uint64 }

func (u *unrecorded) use(edition, commit uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if edition > u.recorded && (len(u.list) == 0 || u.list[len(u.list)-1].edition < edition) {
		u.list = append(u.list, firstUse{edition, commit})
	}
}

func (u *unrecorded) describe(edition uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.recorded, u.described = u.described, edition
	u.list = slices.DeleteFunc(u.list, func(f firstUse) bool { return f.edition <= u.recorded })
}

// first returns the first commit position on the list, or one beyond every position.
func (u *unrecorded) first() uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.list) == 0 {
		return math.MaxUint64
	}
	return u.list[0].commit
}
