package postgres

import (
	"math"
	"slices"
	"sync"
)

// A snapshot says which transactions a query could see. It holds the low 32 bits of their IDs, as
// the log does. Those compare in a circle, which is sound for IDs less than 2^31 apart.
type snapshot struct {
	// next and all later transactions had not ended.
	next uint32
	// running is sorted.
	running []uint32
}

func (s *snapshot) sees(xid uint32) bool {
	_, running := slices.BinarySearch(s.running, xid)
	return xid-s.next > math.MaxInt32 && !running
}

// unseen lists the transactions that the log has delivered but no snapshot has been found to see.
// A commit is in the log before it is visible: for a moment, or for as long as it waits for a
// synchronous standby. What one snapshot sees, all later ones do.
type unseen struct {
	mu sync.Mutex
	// latest is renewed every second. It keeps a backlog's transactions off the list altogether.
	latest snapshot
	// list is in the order of the log.
	list []delivered
}

type delivered struct {
	xid    uint32
	commit uint64
}

func (u *unseen) add(xid uint32, commit uint64) {
	u.mu.Lock()
	if !u.latest.sees(xid) {
		u.list = append(u.list, delivered{xid, commit})
	}
	u.mu.Unlock()
}

func (u *unseen) observe(s snapshot) {
	slices.Sort(s.running)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.latest = s
	u.list = slices.DeleteFunc(u.list, func(d delivered) bool { return s.sees(d.xid) })
}

// span returns the first and last commit positions on the list. If it is empty, first is beyond
// every position and last is 0.
func (u *unseen) span() (first, last uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.list) == 0 {
		return math.MaxUint64, 0
	}
	return u.list[0].commit, u.list[len(u.list)-1].commit
}
