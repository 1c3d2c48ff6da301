package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"syscall"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/programs"
)

// aofDir is where a server keeps its append-only log.
const aofDir = "appendonlydir"

// serverSettings are what a lasting server needs beyond package server's defaults.
func serverSettings() map[string]string {
	return map[string]string{
		"appendonly":  "yes",
		"appendfsync": "no", // see syncLog
		// The log is what a restart reads. The snapshot is a spare, so it is rare, skipped at a stop,
		// and no reason to refuse writes when it fails.
		"stop-writes-on-bgsave-error": "no",
		"save":                        "3600 1",
		"shutdown-on-sigterm":         "nosave",
		// A load only adds data, so rewriting its log gains little. The default of 64 MB would fork
		// and write everything again at each doubling from there.
		"auto-aof-rewrite-min-size": "1gb",
		// A load outruns a replica for a while. Dropping it then would start a full copy, again and again.
		"client-output-buffer-limit": "replica 1gb 0 0",
		"repl-backlog-size":          "64mb",
		// One group's failure must not take the others' slots down with it.
		"cluster-require-full-coverage": "no",
		// The watchdog is faster than the vote, which is left to deal with dead hosts.
		"cluster-node-timeout": "5000",
		// For server.Gate. Other hosts are refused.
		"enable-debug-command": "local",
	}
}

// A gridServer is the program of one Valkey or Redis server.
type gridServer struct {
	config server.Config
	auth   server.Auth
	conn   *server.Conn
	log    *slog.Logger

	memo       *memoFile
	stopChores func()
	// logged is a replication offset up to which the server's log is known to be complete.
	logged atomic.Int64
	// seen is the server as it described itself just before it reached logged. It is zero until the
	// server has answered this agent.
	seen server.Node
	// hasSpare is whether, when it last answered, the server was a primary with a replica.
	hasSpare atomic.Bool
	// restored is whether its files have just been replaced, and its replicas are meant to copy them.
	restored bool
}

func (s *gridServer) prepare(ctx context.Context, waiting func(string)) ([]string, error) {
	if !s.restored {
		if err := s.handOver(ctx, waiting); err != nil {
			return nil, err
		}
	}
	s.seen, s.restored = server.Node{}, false
	s.hasSpare.Store(false)
	s.logged.Store(0)
	// Offsets start afresh. One that a full disk leaves in the memo only favours the server's own log.
	_ = s.memo.update(s.logged.Load)
	s.conn.Close()
	// After a reboot the log may lack a MIGRATE that was completed, whose keys must stay at the target.
	if !daemon(s.config.Dir).predatesBoot(ctx) {
		if err := server.ShutSaved(ctx, s.config.Dir, s.auth); err != nil {
			return nil, err
		}
	}
	program, err := programs.Grid("server")
	if err != nil {
		return nil, err
	}
	file, err := s.config.Write()
	return []string{program, file}, err
}

func (s *gridServer) probe(ctx context.Context) State {
	view, err := s.conn.Nodes(ctx)
	var info server.Fields
	if err == nil {
		info, err = s.conn.Fields(ctx, "INFO", "persistence", "replication")
	}
	switch {
	case server.Code(err) == "BUSY": // A script that has written cannot be stopped in any other way.
		return Silent
	case server.IsReply(err) || errors.Is(err, syscall.ECONNREFUSED) || info["loading"] == "1":
		return Starting
	case err != nil:
		return Silent
	}
	s.seen = view.Myself()
	s.logged.Store(info.Int("master_repl_offset") - info.Int("aof_buffer_length"))
	s.hasSpare.Store(info["role"] == "master" && info.Int("connected_slaves") > 0)
	return Up
}

// replaceable is false for a source in mid-move, which is just as silent and idle while MIGRATE waits
// for a frozen target. It may have become one since the last probe, so its files are asked.
func (s *gridServer) replaceable() bool {
	view, _ := server.SavedView(s.config.Dir) // one that is unreadable shows no move
	return s.hasSpare.Load() && len(view.Myself().Migrating) == 0
}

func (s *gridServer) close() {
	s.stopChores()
	s.conn.Close()
}
