package agent

import (
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	// drainGrace is how long a replica gets to read what its dead primary had sent.
	drainGrace = 300 * time.Millisecond
	// replicaGrace is how long a primary that has its files stays down for a silent replica, which
	// may hold the last second or two of writes that the files lack. It is shorter than the
	// cluster's node time-out, after which the cluster might promote a replica that is far behind.
	replicaGrace = 3 * time.Second
)

// A vacancy is a primary that is known to be dead, and what is known of its replicas.
type vacancy struct {
	hasFiles  bool
	migrating bool
	// rebooted is whether its host has gone down with it, and taken the end of its log.
	rebooted bool
	logged   int64 // see gridServer
	waited   time.Duration
	replicas []heir
}

// migrating reports whether a move makes a primary's replicas unfit to succeed it. Those of older
// servers do not know of a slot that is moving key by key, and would take the keys that have left
// for missing. And the keys of a slot that has arrived since the last probe may not have reached them.
func migrating(probed, last server.Node) bool {
	for slot := range server.Each(last.Slots) {
		if probed.Is("master") && !probed.Owns(slot) {
			return true
		}
	}
	return len(last.Migrating)+len(last.Importing) > 0
}

// An heir is a replica of a dead primary.
type heir struct {
	addr     string
	silent   bool // it did not answer
	stopped  bool // nothing listens at its address
	promoted bool
	linked   bool // it has not noticed the death, so it may still be reading
	// streamed is whether it has had the primary's data since it started. Otherwise its data is of
	// unknown age.
	streamed bool
	offset   int64
}

// A verdict says what to do about a vacancy. With neither field set, the primary is restarted.
type verdict struct {
	promote string // a replica's address
	wait    string // the reason
}

// decide never lets a primary come back with less data than a replica has, since the replica
// would copy it, and never promotes a replica that has less than the primary's files.
func (v vacancy) decide() verdict {
	var best *heir
	var silent, draining bool
	for i, h := range v.replicas {
		switch {
		case h.promoted:
			return verdict{}
		case h.silent || h.stopped:
			silent = silent || !h.stopped
		case h.streamed || !v.hasFiles:
			draining = draining || h.linked
			if best == nil || h.offset > best.offset {
				best = &v.replicas[i]
			}
		}
	}
	switch {
	case len(v.replicas) == 0:
		return verdict{}
	case v.hasFiles && v.migrating && v.rebooted && best != nil:
		return verdict{wait: "its host went down while slots moved, so a replica has writes that its log lacks; " +
			"the controller promotes that, or `siding grid failover --force` does"}
	case v.hasFiles && v.migrating && (!v.rebooted || !silent):
		return verdict{}
	case draining && v.waited < drainGrace:
		return verdict{wait: "a replica is reading its last writes"}
	case best != nil && (!v.hasFiles || best.offset >= v.logged):
		return verdict{promote: best.addr}
	case !v.hasFiles:
		return verdict{wait: "its files are gone and no replica answers; starting it empty would wipe them, so start a replica"}
	case silent && v.waited < replicaGrace:
		return verdict{wait: "a replica that may be ahead of its files does not answer"}
	}
	return verdict{}
}
