package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/server"
)

// askTimeout bounds a question to another server while writes are held up.
const askTimeout = 200 * time.Millisecond

// handOver promotes a replica of this dead server, if it was a primary and that is the safer way.
// It needs no lease and no coordinator: the server stays dead until this returns, which fences it,
// and no other agent acts for it.
func (s *gridServer) handOver(ctx context.Context, waiting func(string)) error {
	if _, err := s.memo.recall(); err != nil {
		return err
	}
	view, err := server.SavedView(s.config.Dir)
	me := view.Myself()
	if err != nil || len(me.Slots) == 0 {
		return err
	}
	_, err = os.Stat(filepath.Join(s.config.Dir, aofDir, manifestFile)) // without it, a server reads no other
	v := vacancy{hasFiles: err == nil, migrating: migrating(s.seen, me), rebooted: daemon(s.config.Dir).predatesBoot(ctx), logged: s.logged.Load()}
	var lastReason string
	for began := time.Now(); ; {
		v.replicas, v.waited = s.askReplicas(ctx, view), time.Since(began)
		verdict := v.decide()
		if verdict.promote != "" {
			if err := s.promote(ctx, verdict.promote); err != nil {
				verdict.wait = err.Error()
			} else {
				s.log.Warn("promoted a replica in place of a dead primary", "replica", verdict.promote)
			}
		}
		if verdict.wait == "" {
			return ctx.Err()
		}
		if verdict.wait != lastReason && v.waited > drainGrace {
			lastReason = verdict.wait
			s.log.Warn("keeping a dead primary down", "reason", lastReason)
			waiting(lastReason)
		}
		if !clock.Sleep(ctx, min(exitPoll+v.waited/10, time.Second)) {
			return ctx.Err()
		}
	}
}

func (s *gridServer) askReplicas(ctx context.Context, view server.Nodes) []heir {
	replicas := view.ReplicasOf(view.Myself().ID)
	heirs := make([]heir, len(replicas))
	var asking sync.WaitGroup
	for i, replica := range replicas {
		asking.Go(func() { heirs[i] = s.ask(ctx, replica.Addr, view.Myself()) })
	}
	asking.Wait()
	return heirs
}

func (s *gridServer) ask(ctx context.Context, addr string, primary server.Node) heir {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	conn := server.NewConn(addr, s.auth)
	defer conn.Close()
	info, err := conn.Fields(ctx, "INFO", "persistence", "replication")
	var view server.Nodes
	if err == nil {
		view, err = conn.Nodes(ctx)
	}
	if err != nil || info["loading"] == "1" {
		return heir{addr: addr, silent: true, stopped: errors.Is(err, syscall.ECONNREFUSED)}
	}
	owner, owned := view.Find(func(n server.Node) bool { return n.Owns(primary.Slots[0].First) })
	if follows := view.Myself().PrimaryID == primary.ID; !follows {
		// It has a new primary or is one. If nobody has the slots, it has left the cluster.
		replaced := owned && owner.ID != primary.ID
		return heir{addr: addr, promoted: replaced, stopped: !replaced}
	}
	return heir{addr: addr, linked: info["master_link_status"] == "up", offset: info.Int("slave_repl_offset"), streamed: info.Streamed()}
}

func (s *gridServer) promote(ctx context.Context, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn := server.NewConn(addr, s.auth)
	defer conn.Close()
	return conn.Replace(ctx)
}
