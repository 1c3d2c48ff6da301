package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/pgurl"
)

const (
	oldestVersion = 150000
	// publishesGenerated is the first version whose log can carry generated columns.
	publishesGenerated = 180000
	connectTimeout     = 10 * time.Second
)

// settings are the run-time parameters of a connection.
type settings map[string]string

// pinnedSettings overrides whatever the server, database, role or URL says about how values are
// spelled and how long a connection may live.
func pinnedSettings() settings {
	return settings{
		"TimeZone":                    "UTC",
		"DateStyle":                   "ISO, MDY",
		"IntervalStyle":               "postgres",
		"extra_float_digits":          "3",
		"bytea_output":                "hex",
		"array_nulls":                 "on",
		"quote_all_identifiers":       "off",
		"standard_conforming_strings": "on",
		// A policy that would hide rows makes the query fail instead.
		"row_security":                  "off",
		"default_transaction_isolation": "read committed",
		"default_transaction_read_only": "off",
		// A marker must be flushed, but must not wait for a standby.
		"synchronous_commit":                  "local",
		"jit":                                 "off",
		"statement_timeout":                   "60s",
		"lock_timeout":                        "0",
		"transaction_timeout":                 "0",
		"idle_session_timeout":                "0",
		"idle_in_transaction_session_timeout": "0",
		// These take the locks from a dead host within database.LockTimeout. tcp_user_timeout would
		// also end a connection whose reader is merely slow.
		"tcp_keepalives_idle":     "3",
		"tcp_keepalives_interval": "1",
		"tcp_keepalives_count":    "5",
		"tcp_user_timeout":        "0",
	}
}

// A querier is a connection, a pool or a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

func parseURL(url string) (*pgxpool.Config, error) {
	config, err := pgurl.Parse(url)
	if err != nil {
		return nil, err
	}
	conn := config.ConnConfig
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "siding")
	delete(conn.RuntimeParams, "replication")
	dial := conn.DialFunc
	conn.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		raw, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return database.NewWire(raw), nil
	}
	conn.AfterConnect = pin(nil)
	return config, nil
}

// requireOwnBackend goes by the process ID, since a pooler makes up the one that it greets with.
// Through one, the pinned settings would reach other clients' transactions and miss Siding's own.
func requireOwnBackend(ctx context.Context, conn *pgconn.PgConn) error {
	row, err := queryText(ctx, conn, "SELECT pg_catalog.pg_backend_pid()")
	if err == nil && row[0] != fmt.Sprint(conn.PID()) {
		return errors.New("the URL leads to a pooler, such as PgBouncer; point it at the server itself")
	}
	return err
}

// pin returns a hook that gives a new connection the pinned settings and some more.
func pin(more settings) pgconn.AfterConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		all := pinnedSettings()
		maps.Copy(all, more)
		var rows []string
		for name, value := range all {
			rows = append(rows, "("+literal(name)+", "+literal(value)+")")
		}
		encoding := "UTF8"
		if holdsRawBytes(conn) {
			encoding = "SQL_ASCII"
		}
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		if err := requireOwnBackend(ctx, conn); err != nil {
			return err
		}
		if err := conn.Exec(ctx, "SET client_encoding = "+literal(encoding)).Close(); err != nil {
			return err
		}
		// Settings that this version of the server lacks are left out.
		return conn.Exec(ctx, `SELECT pg_catalog.set_config(name, value, false) FROM (VALUES `+strings.Join(rows, ", ")+
			`) s (name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`).Close()
	}
}

// holdsRawBytes reports whether the database takes any bytes as text. Asking such a database for
// UTF-8 would let one bad value block the log for good.
func holdsRawBytes(conn *pgconn.PgConn) bool {
	return conn.ParameterStatus("server_encoding") == "SQL_ASCII"
}

// withConn runs f on a connection of its own.
func withConn[T any](ctx context.Context, config *pgxpool.Config, f func(*pgx.Conn) (T, error)) (T, error) {
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		var none T
		return none, err
	}
	defer hangUp(conn.PgConn())
	return f(conn)
}

func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // The socket is closed whatever the outcome.
}

// literal quotes a string for SQL, whatever standard_conforming_strings is.
func literal(s string) string {
	return "E'" + strings.ReplaceAll(strings.ReplaceAll(s, `\`, `\\`), `'`, `''`) + "'"
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

// The SQLSTATE codes and classes that get a treatment of their own.
const (
	classUnsupported      = "0A"
	classBadData          = "22"
	classBadSchemaName    = "3F"
	classBadStatement     = "42"
	classLimitExceeded    = "54"
	uniqueViolation       = "23505"
	deadlockDetected      = "40P01"
	undefinedTable        = "42P01"
	duplicateObject       = "42710"
	insufficientPrivilege = "42501"
	syntaxError           = "42601"
	nameTooLong           = "42622"
	lockNotAvailable      = "55P03"
)

// hasCode reports whether the server raised err with one of the given codes or classes.
func hasCode(err error, codes ...string) bool {
	raised, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(raised.Code, code) })
}

func wireOf(conn *pgconn.PgConn) *database.Wire {
	socket := conn.Conn()
	if encrypted, ok := socket.(*tls.Conn); ok {
		socket = encrypted.NetConn()
	}
	w, _ := socket.(*database.Wire) // parseURL lets nothing else be dialed.
	return w
}
