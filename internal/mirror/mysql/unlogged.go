package mysql

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sidingdb/siding/internal/gtid"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// What a server replicates from another is in its binlog only with log_slave_updates, which MariaDB
// has off by default. So a primary that was a replica for a time may have a binlog with no break in it,
// and without the changes of that time.
const tookUnlogged = "the server has taken transactions that are not in its binlog, as a replica without log_slave_updates or from a dump"

func (s *server) logsReplicated() bool {
	return cmp.Or(s.variables["log_replica_updates"], s.variables["log_slave_updates"]) == "ON"
}

// mayReplicate reports whether the server may be applying another's changes. Only MariaDB tells that
// without a privilege, and not of a Galera cluster.
func (s *server) mayReplicate(ctx context.Context, c *conn) (bool, error) {
	if !s.mariaDB || s.variables["wsrep_on"] == "ON" {
		return true, nil
	}
	status, err := c.pairs(ctx, "SHOW GLOBAL STATUS LIKE 'slaves\\_running'")
	if err != nil {
		return false, fmt.Errorf("read the state of replication: %w", err)
	}
	return status["slaves_running"] != "0", nil
}

var replicatesUnlogged = database.Finding{
	Name: "log_slave_updates", Level: database.Failed,
	Detail: "what the server replicates from another is not in its binlog; " +
		"put log_slave_updates in its option file and restart it, or point the URL at the primary if it is a replica",
}

// readUnlogged returns GTIDs that the server has committed and that none of its binlogs has.
func readUnlogged(ctx context.Context, c *conn) (gtid.Set, error) {
	set, err := readSet(ctx, c, c.choose("gtid_purged", "gtid_slave_pos"))
	if err != nil || !c.mariaDB {
		return set, err
	}
	// This is read second, since a server that logs what it replicates may be doing so right now.
	logged, err := readGTIDs(ctx, c)
	if logged.Contains(set) {
		return gtid.Set{}, err
	}
	return set, err
}
