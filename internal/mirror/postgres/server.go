package postgres

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sidingdb/siding/internal/mirror/database"
)

// A server is the state of the database server, as far as following it depends on it.
type server struct {
	version               int
	versionName, walLevel string
	standby               bool
	standbyNames          string
	application           string
	// started tells this server from any other that the URL may lead to.
	started  string
	database uint32
	// role is quoted for SQL.
	role                   string
	mayEmit                bool
	searchPath, monetary   string
	maxSlots, maxSenders   int
	usedSlots, usedSenders int
}

const startedSQL = "extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text"

func readServer(ctx context.Context, db querier) (*server, error) {
	s := new(server)
	err := db.QueryRow(ctx, `
		SELECT current_setting('server_version_num')::int, current_setting('server_version'), current_setting('wal_level'),
			pg_is_in_recovery(), current_setting('synchronous_standby_names'), current_setting('application_name'),
			`+startedSQL+`, (SELECT oid FROM pg_database WHERE datname = current_database()), quote_ident(current_user),
			(SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc
				WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype),
			current_setting('search_path'), current_setting('lc_monetary'),
			current_setting('max_replication_slots')::int, (SELECT count(*) FROM pg_replication_slots),
			current_setting('max_wal_senders')::int, (SELECT count(*) FROM pg_stat_replication)`,
	).Scan(&s.version, &s.versionName, &s.walLevel, &s.standby, &s.standbyNames, &s.application, &s.started, &s.database,
		&s.role, &s.mayEmit, &s.searchPath, &s.monetary, &s.maxSlots, &s.usedSlots, &s.maxSenders, &s.usedSenders)
	if err != nil {
		return nil, fmt.Errorf("read the server's settings: %w", err)
	}
	return s, nil
}

// only returns a hook that pins a new connection's settings, and rejects it if it has reached
// another server. One server's snapshots must never be mixed with another's log.
func (s *server) only(more settings) pgconn.AfterConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		if err := pin(more)(ctx, conn); err != nil {
			return err
		}
		row, err := queryText(ctx, conn, "SELECT "+startedSQL)
		if err == nil && row[0] != s.started {
			return errors.New("the URL now leads to another server, or the server has restarted")
		}
		return err
	}
}

// requirements checks what a session cannot do without.
func (s *server) requirements() []database.Finding {
	return []database.Finding{
		database.Judge("version", s.version >= oldestVersion, "PostgreSQL "+s.versionName, database.Finding{
			Level: database.Failed, Detail: fmt.Sprintf("the server is PostgreSQL %s; Siding needs %d or later", s.versionName, oldestVersion/10000),
		}),
		database.Judge("primary", !s.standby, "the server takes writes", database.Finding{
			Level: database.Failed, Detail: "the server is a standby; point the URL at the primary",
		}),
		database.Judge("wal_level", s.walLevel == "logical", "logical", database.Finding{
			Level: database.Failed, Detail: "wal_level is " + s.walLevel + " and must be logical, which takes a restart of the server",
			Fix: "ALTER SYSTEM SET wal_level = logical;",
		}),
		database.Judge("synchronous_standby_names", !countsAsStandby(s.standbyNames, s.application), "no commit waits for Siding", database.Finding{
			Level: database.Failed, Detail: standbyTrouble,
		}),
		database.Judge("markers", s.mayEmit, s.role+" may write markers into the log", database.Finding{
			Level: database.Failed, Detail: s.role + " may not call pg_logical_emit_message",
			Fix: "GRANT EXECUTE ON FUNCTION " + s.emitFunction() + " TO " + s.role + ";",
		}),
	}
}

func (s *server) emitFunction() string {
	const flushParameterSince = 170000
	if s.version >= flushParameterSince {
		return "pg_logical_emit_message(boolean, text, text, boolean)"
	}
	return "pg_logical_emit_message(boolean, text, text)"
}

const standbyTrouble = "synchronous_standby_names matches Siding's connection, so the application's commits could wait " +
	"for Siding in place of a standby; list the standbys by name, without *"

var standbyName = regexp.MustCompile(`"[^"]*"|[^\s,()"]+`)

// countsAsStandby reports whether synchronous_standby_names matches an application's name.
func countsAsStandby(standbys, application string) bool {
	for _, name := range standbyName.FindAllString(standbys, -1) {
		if name = strings.Trim(name, `"`); name == "*" || strings.EqualFold(name, application) {
			return true
		}
	}
	return false
}
