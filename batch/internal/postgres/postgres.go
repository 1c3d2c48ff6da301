// Package postgres is the batch engine's dialect for PostgreSQL.
package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
	"github.com/sidingdb/siding/internal/pgurl"
)

const (
	// schema holds the control tables. Its name is fixed: found through search_path, two roles could
	// each have their own, and each run the same job.
	schema = "siding_batch"
	// lockTimeout is far below deadlock_timeout, so the batch lets go before a victim is picked.
	lockTimeout = "10ms"
	// application starts the name of every connection.
	application = "siding batch"
)

// Dialect is a PostgreSQL database.
type Dialect struct{ driver.Connector }

// New reads a URL. It does not connect.
func New(url string) (*Dialect, error) {
	pool, err := pgurl.Parse(url)
	if err != nil {
		return nil, err
	}
	config := pool.ConnConfig
	// Whatever the URL says: only then does the driver ask for addresses and truth values in binary.
	config.DefaultQueryExecMode, config.StatementCacheCapacity = pgx.QueryExecModeCacheStatement, 512
	maps.Copy(config.RuntimeParams, map[string]string{
		"application_name": application, "client_encoding": "UTF8", "default_transaction_isolation": "read committed",
	})
	return &Dialect{stdlib.GetConnector(*config, stdlib.OptionAfterConnect(func(_ context.Context, conn *pgx.Conn) error {
		registerTids(conn.TypeMap())
		return nil
	}))}, nil
}

func (*Dialect) Syntax() sqltext.Syntax { return sqltext.Postgres }

var controlWords = strings.NewReplacer("@", schema+".", "{now}", "clock_timestamp()",
	"{now+?}", "(clock_timestamp() + ?::bigint * interval '1 ms')")

func (*Dialect) Control(query string) string {
	var out strings.Builder
	for i, part := range strings.Split(controlWords.Replace(query), "?") {
		if i > 0 {
			out.WriteString("$" + strconv.Itoa(i))
		}
		out.WriteString(part)
	}
	return out.String()
}

func (*Dialect) Schema() []string {
	return slices.Concat(
		[]string{"CREATE SCHEMA IF NOT EXISTS " + schema},
		dialect.Tables(strings.NewReplacer("@", schema+".", "{name}", `text COLLATE "C"`, "{text}", "text", "{bytes}", "bytea",
			"{time}", "timestamptz", "{options}", "")),
		[]string{
			// Compressing the keys would take longer than reading the table.
			"ALTER TABLE " + schema + ".chunk_keys ALTER row_keys SET STORAGE EXTERNAL, ALTER hints SET STORAGE EXTERNAL",
			fmt.Sprintf("INSERT INTO %s.format VALUES (%d) ON CONFLICT DO NOTHING", schema, dialect.Format),
		})
}

func (*Dialect) Grants(role string) []string {
	return []string{
		fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s", schema, quote(role)),
		fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %s TO %s", schema, quote(role)),
		"GRANT pg_read_all_stats TO " + quote(role),
	}
}

func (*Dialect) Classify(err error) dialect.Fault { return classify(err) }

func classify(err error) dialect.Fault {
	if errors.Is(err, errMoved) {
		return dialect.Conflict
	}
	raised, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting || dialect.IsBroken(err) || errors.Is(err, pgconn.ErrConnClosed) {
			return dialect.Lost
		}
		return dialect.BadData
	}
	has := func(codes ...string) bool {
		return slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(raised.Code, code) })
	}
	switch {
	case has("40001", "40P01", "55P03"):
		return dialect.Conflict
	case has("08", "57P", "25P03", "25P04", "53300"):
		return dialect.Lost
	case has("42P01", "3F000"):
		return dialect.NoTable
	case has("42", "0A"):
		return dialect.BadStatement
	case has("25", "28", "3D", "53", "55", "58", "XX"):
		return dialect.Fatal
	}
	return dialect.BadData
}

func (*Dialect) Enter(ctx context.Context, s *dialect.Session, limits dialect.Limits) error {
	settings := map[string]string{
		"application_name": applicationName(s.Token),
		// Keys are stored as text, which every session must spell alike.
		"DateStyle": "ISO", "IntervalStyle": "postgres", "extra_float_digits": "3", "bytea_output": "hex",
		"standard_conforming_strings": "on",
		// A plan must meet the rows in the order of their pages.
		"synchronize_seqscans": "off", "max_parallel_workers_per_gather": "0", "jit": "off",
		"statement_timeout": "0", "lock_timeout": "0",
		"idle_in_transaction_session_timeout": strconv.FormatInt(limits.Idle.Milliseconds(), 10),
		// These take the locks from a dead host within 20 s.
		"tcp_keepalives_idle": "5", "tcp_keepalives_interval": "3", "tcp_keepalives_count": "5",
		"client_connection_check_interval": "1s",
	}
	if limits.Zone != "" {
		settings["TimeZone"] = limits.Zone
	}
	if limits.Yielding {
		// A plan for the actual keys would be made again for each chunk, and might read the whole table.
		settings["lock_timeout"], settings["plan_cache_mode"] = lockTimeout, "force_generic_plan"
		// The planner charges each key for a look into every partition, and so would read many small ones whole.
		settings["enable_seqscan"], settings["enable_mergejoin"] = "off", "off"
	}
	var names, values []string
	for name, value := range settings {
		names, values = append(names, name), append(values, value)
	}
	_, err := s.ExecContext(ctx, "SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) s (name, value)", names, values)
	return err
}

func applicationName(token string) string { return application + " " + token }

// Awaited leaves out the waits of other workers, and that of a pause.
func (*Dialect) Awaited(ctx context.Context, q dialect.Querier, tokens []string) (awaited []string, err error) {
	const query = `SELECT token FROM unnest($1::text[]) token JOIN pg_stat_activity own ON application_name = $2 || ' ' || token
WHERE pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks JOIN pg_stat_activity USING (pid)
	WHERE NOT granted AND NOT starts_with(application_name, $2))`
	err = dialect.Each(ctx, q, query, []any{tokens, application}, func(rows *sql.Rows) error {
		awaited = append(awaited, "")
		return rows.Scan(&awaited[len(awaited)-1])
	})
	return awaited, err
}

func (*Dialect) Terminate(ctx context.Context, q dialect.Querier, token string) error {
	_, err := q.ExecContext(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1", applicationName(token))
	return err
}

func (*Dialect) TryLock(ctx context.Context, s *dialect.Session, name string) (locked bool, err error) {
	err = dialect.One(ctx, s, "SELECT pg_try_advisory_lock(hashtextextended($1, 0))", []any{schema + " " + name}, &locked)
	return locked, err
}

func (*Dialect) Zone(ctx context.Context, q dialect.Querier) (zone string, err error) {
	err = dialect.One(ctx, q, "SELECT current_setting('TimeZone')", nil, &zone)
	return zone, err
}

func (*Dialect) Bind(text sqltext.Text, args dialect.Args) (string, []any) {
	var b binder
	return b.render(text, args, nil), b.args
}

// The sender of a logical slot is in pg_stat_replication too, and is measured by its slot.
const lagsQuery = `
SELECT coalesce(r.name, ''), coalesce(r.seconds, 0), EXISTS (SELECT FROM pg_stat_replication WHERE state IS NULL
		AND pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_type = 'logical' AND active)),
	coalesce(s.name, ''), coalesce(s.bytes, 0)
FROM (SELECT) one
LEFT JOIN (SELECT application_name name, extract(epoch FROM replay_lag)::float8 seconds FROM pg_stat_replication
	WHERE replay_lag IS NOT NULL AND replay_lsn < pg_current_wal_flush_lsn()
		AND pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_type = 'logical' AND active)
	ORDER BY 2 DESC LIMIT 1) r ON true
LEFT JOIN (SELECT slot_name::text name, (pg_current_wal_lsn() - coalesce(confirmed_flush_lsn, restart_lsn))::bigint bytes
	FROM pg_replication_slots WHERE restart_lsn IS NOT NULL ORDER BY 2 DESC LIMIT 1) s ON true`

func (*Dialect) Lags(ctx context.Context, q dialect.Querier) (lags dialect.Lags, err error) {
	var seconds float64
	err = dialect.One(ctx, q, lagsQuery, nil, &lags.Replica, &seconds, &lags.Hidden, &lags.Slot, &lags.SlotBytes)
	lags.ReplicaTime = time.Duration(seconds * float64(time.Second))
	return lags, err
}

func (*Dialect) OwnLag(ctx context.Context, q dialect.Querier) (time.Duration, error) {
	var seconds sql.NullFloat64
	err := dialect.One(ctx, q, `SELECT CASE WHEN NOT EXISTS (SELECT FROM pg_stat_wal_receiver) THEN NULL
		WHEN pg_last_wal_receive_lsn() <= pg_last_wal_replay_lsn() THEN 0
		ELSE extract(epoch FROM now() - coalesce(pg_last_xact_replay_timestamp(), pg_postmaster_start_time())) END::float8`, nil, &seconds)
	if err == nil && !seconds.Valid {
		err = errors.New("it is not replicating")
	}
	return time.Duration(seconds.Float64 * float64(time.Second)), err
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// raw gives f the driver's own connection, for the reads and writes of many rows.
func raw(s *dialect.Session, f func(*pgx.Conn) error) error {
	return s.Conn.Raw(func(conn any) error { return f(conn.(*stdlib.Conn).Conn()) })
}
