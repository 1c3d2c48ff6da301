package mysql

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/gtid"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// A server is the state of the database server, as far as following it depends on it.
type server struct {
	mariaDB   bool
	variables map[string]string
	// bypassed says that it takes writes and may also be replicating, with no trace of that in its binlog.
	bypassed bool
}

func readServer(ctx context.Context, c *conn) (*server, error) {
	variables, err := c.pairs(ctx, `SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'server_uuid', 'server_id', 'hostname', 'port',
		'read_only', 'log_bin', 'binlog_format', 'binlog_row_image', 'binlog_row_metadata', 'binlog_row_value_options', 'gtid_mode',
		'binlog_order_commits', 'log_slave_updates', 'log_replica_updates', 'sync_binlog', 'innodb_flush_log_at_trx_commit',
		'binlog_expire_logs_seconds', 'lower_case_table_names', 'innodb_native_foreign_keys', 'wsrep_on')`)
	if err != nil {
		return nil, fmt.Errorf("read the server's settings: %w", err)
	}
	s := &server{mariaDB: c.mariaDB, variables: variables}
	if !s.logsReplicated() && variables["read_only"] == "OFF" {
		s.bypassed, err = s.mayReplicate(ctx, c)
	}
	return s, err
}

// identity outlasts a restart, and a move to another host.
func (s *server) identity() string {
	return cmp.Or(s.variables["server_uuid"], s.variables["server_id"])
}

// instance also tells the server from a careless copy of it.
func (s *server) instance() string {
	return s.identity() + " " + s.variables["hostname"] + " " + s.variables["port"]
}

// durable reports whether the binlog and the tables agree after a power cut.
func (s *server) durable() bool {
	return s.variables["sync_binlog"] == "1" && s.variables["innodb_flush_log_at_trx_commit"] == "1"
}

// logsCascades reports whether the binlog has the rows that foreign keys change, as from MySQL 9.6.
func (s *server) logsCascades() bool { return s.variables["innodb_native_foreign_keys"] == "OFF" }

// fold returns the form in which the server compares the names of tables.
func (s *server) fold(name tableName) tableName {
	if s.variables["lower_case_table_names"] == "0" {
		return name
	}
	return tableName{strings.ToLower(name.schema), strings.ToLower(name.table)}
}

// version leaves out the name of the build.
func (s *server) version() string {
	number, _, _ := strings.Cut(s.variables["version"], "-")
	return number
}

func (s *server) atLeast(version ...int) bool {
	var parts []int
	for part := range strings.SplitSeq(s.version(), ".") {
		n, _ := strconv.Atoi(part) // Anything else counts as old.
		parts = append(parts, n)
	}
	return slices.Compare(parts, version) >= 0
}

// requirements checks what a session cannot do without.
func (s *server) requirements() []database.Finding {
	// Earlier releases log no sign for a YEAR, so the columns after one would be read with the wrong signs.
	name, recent := "MySQL", s.atLeast(8, 0, 22)
	if s.mariaDB {
		name, recent = "MariaDB", s.atLeast(10, 11)
	}
	name += " " + s.version()
	findings := []database.Finding{
		database.Judge("version", recent, name, database.Finding{
			Level: database.Failed, Detail: "the server is " + name + "; Siding needs MySQL 8.0.22 or MariaDB 10.11, or later",
		}),
	}
	if !recent {
		return findings
	}
	findings = append(findings,
		database.Judge("primary", s.variables["read_only"] == "OFF", "the server takes writes", database.Finding{
			Level: database.Failed, Detail: readOnly,
		}),
		database.Judge("log_bin", s.variables["log_bin"] == "ON", "ON", database.Finding{
			Level: database.Failed, Detail: "the server writes no binlog; put log_bin in its option file, and restart it",
		}),
		s.require("binlog_format", "ROW"), s.require("binlog_row_image", "FULL"), s.require("binlog_row_metadata", "FULL"))
	if s.bypassed {
		findings = append(findings, replicatesUnlogged)
	}
	if s.mariaDB {
		return findings
	}
	return append(findings, s.require("binlog_row_value_options", ""), s.require("binlog_order_commits", "ON"), s.checkGTIDMode())
}

const readOnly = "the server is read-only, as a replica is; point the URL at the primary"

func (s *server) require(name, value string) database.Finding {
	detail := fmt.Sprintf("%s is %s and must be %s", name, s.variables[name], cmp.Or(value, "empty"))
	if s.mariaDB {
		detail += ", in the option file too"
	}
	if name != "binlog_row_metadata" && name != "binlog_order_commits" {
		detail += "; applications get the new value when they reconnect"
	}
	return database.Judge(name, s.variables[name] == value, cmp.Or(value, "empty"), database.Finding{
		Level: database.Failed, Detail: detail, Fix: s.set(name, "'"+value+"'"),
	})
}

func (s *server) set(name, value string) string {
	if s.mariaDB {
		return "SET GLOBAL " + name + " = " + value + ";"
	}
	return "SET PERSIST " + name + " = " + value + ";"
}

func (s *server) checkGTIDMode() database.Finding {
	modes := []string{"OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"}
	mode := s.variables["gtid_mode"]
	steps := []string{s.set("enforce_gtid_consistency", "ON")}
	for _, next := range modes[slices.Index(modes, mode)+1:] {
		steps = append(steps, s.set("gtid_mode", next))
	}
	return database.Judge("gtid_mode", mode == "ON", "ON", database.Finding{
		Level: database.Failed, Fix: strings.Join(steps, "\n"),
		Detail: "gtid_mode is " + mode + " and must be ON; with replicas, take each step on every server before the next",
	})
}

// advice checks what makes reloads rare.
func (s *server) advice() []database.Finding {
	const day = 24 * 60 * 60
	kept, _ := strconv.Atoi(s.variables["binlog_expire_logs_seconds"])
	retention := fmt.Sprintf("%d hours", kept/3600)
	if kept == 0 {
		retention = "until it is purged"
	}
	findings := []database.Finding{
		database.Judge("binlog retention", kept == 0 || kept >= day, retention, database.Finding{
			Level: database.Warning, Fix: s.set("binlog_expire_logs_seconds", strconv.Itoa(3*day)),
			Detail: fmt.Sprintf("the server keeps its binlog for %d s, and after a longer stop Siding reads the views again", kept),
		}),
		database.Judge("durability", s.durable(), "a crash loses no commit", database.Finding{
			Level: database.Warning, Fix: s.set("sync_binlog", "1") + "\n" + s.set("innodb_flush_log_at_trx_commit", "1"),
			Detail: "a crash may leave the binlog and the tables apart, so Siding reads the views again after each",
		}),
	}
	if !s.logsReplicated() && !s.bypassed {
		findings = append(findings, database.Finding{
			Name: "log_slave_updates", Level: database.Warning,
			Detail: "should this server replicate from another, the views stop, since those changes would not be in its binlog; put log_slave_updates in its option file",
		})
	}
	return findings
}

// readGTIDs reads the set of what the server has committed. MariaDB's has what is about to be, too.
func readGTIDs(ctx context.Context, c *conn) (gtid.Set, error) {
	return readSet(ctx, c, c.choose("gtid_executed", "gtid_binlog_state"))
}

func readSet(ctx context.Context, c *conn, variable string) (gtid.Set, error) {
	text, err := c.value(ctx, "SELECT @@global."+variable)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", variable, err)
	}
	return gtid.Parse(text)
}
