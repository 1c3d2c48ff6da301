// Package mysql is the batch engine's dialect for MySQL and MariaDB.
package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
	"github.com/sidingdb/siding/internal/mysqlurl"
)

// prefix starts the names of the control tables, which are in the URL's database.
const prefix = "siding_batch_"

// Dialect is a MySQL or MariaDB database.
type Dialect struct {
	driver.Connector
	database string
}

// New reads a URL. It does not connect.
func New(url string) (*Dialect, error) {
	config, err := mysqlurl.Parse(url)
	if err != nil {
		return nil, err
	}
	config.ClientFoundRows = true // A row counts as updated even if its values stay the same.
	connector, err := mysql.NewConnector(config)
	return &Dialect{connector, config.DBName}, err
}

// Connect sets what every connection needs. At REPEATABLE READ, InnoDB would also lock the gaps
// between rows and the rows that an INSERT reads.
func (d *Dialect) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := d.Connector.Connect(ctx)
	if err != nil {
		return nil, mysqlurl.Explain(err)
	}
	for _, set := range []string{"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "SET autocommit = 1, completion_type = 0, sql_select_limit = DEFAULT"} {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, set, nil); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
	return conn, nil
}

func (*Dialect) Syntax() sqltext.Syntax { return sqltext.MySQL }

var controlWords = strings.NewReplacer("@", prefix, "{now}", "UTC_TIMESTAMP(6)", "{now+?}", "(UTC_TIMESTAMP(6) + INTERVAL ? * 1000 MICROSECOND)")

func (*Dialect) Control(query string) string { return skipping(controlWords.Replace(query)) }

// skipping guards a query that ends in SKIP LOCKED. With innodb_lock_wait_timeout at 0, MariaDB fails
// such a query when it meets a lock. MySQL takes the guard for a comment.
func skipping(query string) string {
	if strings.HasSuffix(query, "SKIP LOCKED") {
		return "/*M! SET STATEMENT innodb_lock_wait_timeout = 1 FOR */ " + query
	}
	return query
}

func (*Dialect) Schema() []string {
	return append(dialect.Tables(strings.NewReplacer("@", prefix, "{name}", "varchar(200)", "{text}", "longtext", "{bytes}", "longblob",
		"{time}", "datetime(6)", "{options}", " ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin")),
		fmt.Sprintf("INSERT IGNORE INTO %sformat VALUES (%d)", prefix, dialect.Format))
}

// Grants takes a role as user or user@host.
func (d *Dialect) Grants(role string) (grants []string) {
	account := quote(role)
	if at := strings.LastIndexByte(role, '@'); at >= 0 {
		account = quote(role[:at]) + "@" + quote(role[at+1:])
	}
	for _, name := range dialect.ControlTables() {
		grants = append(grants, fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE ON %s.%s%s TO %s", quote(d.database), prefix, name, account))
	}
	return grants
}

func number(err error) uint16 {
	if raised, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return raised.Number
	}
	return 0
}

func (*Dialect) Classify(err error) dialect.Fault {
	switch number(err) {
	case 0:
		if dialect.IsBroken(err) || errors.Is(err, mysql.ErrInvalidConn) {
			return dialect.Lost
		}
		return dialect.BadData
	case 1020, 1205, 1213, 1412, 3572: // changed record, lock wait, deadlock, changed table, NOWAIT
		return dialect.Conflict
	case 1040, 1053, 1152, 1158, 1159, 1160, 1161, 1927, 3169, 4031: // too many connections, shutdown, network, killed, idle
		return dialect.Lost
	case 1146:
		return dialect.NoTable
	case 1052, 1093, 1111, 1136, 1241, 1267, 1364, 1390, 1665: // ambiguity, own subquery, counts, collations, no default, binlog format
		return dialect.BadStatement
	case 3, 1021, 1030, 1037, 1041, 1045, 1114, 1197, 1290, 1792, 1836: // disk, memory, password, full table, read-only
		return dialect.Fatal
	}
	if raised, _ := errors.AsType[*mysql.MySQLError](err); string(raised.SQLState[:2]) == "42" {
		return dialect.BadStatement
	}
	return dialect.BadData
}

func isMariaDB(ctx context.Context, q dialect.Querier) (bool, error) {
	var version string
	err := dialect.One(ctx, q, "SELECT VERSION()", nil, &version)
	return strings.Contains(version, "MariaDB"), err
}

func (*Dialect) Enter(ctx context.Context, s *dialect.Session, limits dialect.Limits) error {
	maria, err := isMariaDB(ctx, s)
	if err != nil {
		return err
	}
	// The reader of a plan is slowed by its writer. A list of keys must become look-ups in the index,
	// without a dive into it for each. No statement may make others queue for a table for long.
	settings := []string{"net_write_timeout = 3600", "eq_range_index_dive_limit = 1", "max_seeks_for_key = 1", "lock_wait_timeout = 1"}
	idle := strconv.Itoa(int((limits.Idle + time.Second - 1) / time.Second))
	if maria {
		settings = append(settings, "in_predicate_conversion_threshold = 0", "max_statement_time = 0", "idle_transaction_timeout = "+idle)
	} else {
		settings = append(settings, "range_optimizer_max_mem_size = 0", "max_execution_time = 0")
		if limits.Idle > 0 {
			settings = append(settings, "wait_timeout = "+idle)
		}
	}
	if limits.Yielding {
		settings = append(settings, "innodb_lock_wait_timeout = 0") // MySQL raises it to its least, a second.
		// Otherwise a value that does not fit its column would be cut to size, and its row count as processed.
		settings = append(settings, "sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')")
	}
	if _, err := s.ExecContext(ctx, "SET "+strings.Join(settings, ", ")); err != nil {
		return err
	}
	if limits.Zone != "" {
		if _, err := s.ExecContext(ctx, "SET time_zone = ?", limits.Zone); err != nil {
			return err
		}
	}
	return dialect.One(ctx, s, "SELECT GET_LOCK(?, 0)", []any{prefix + s.Token}, new(int))
}

func (*Dialect) Terminate(ctx context.Context, q dialect.Querier, token string) error {
	const unknownThread = 1094
	var id sql.NullInt64
	if err := dialect.One(ctx, q, "SELECT IS_USED_LOCK(?)", []any{prefix + token}, &id); err != nil || !id.Valid {
		return err
	}
	if _, err := q.ExecContext(ctx, fmt.Sprint("KILL ", id.Int64)); number(err) != unknownThread {
		return err
	}
	return nil
}

// Awaited returns all or none. Any user may see whether some transaction waits for a row, but it takes
// rights on the whole server, and performance_schema, to see for whose.
func (*Dialect) Awaited(ctx context.Context, q dialect.Querier, tokens []string) ([]string, error) {
	var waits string
	if err := dialect.One(ctx, q, "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'", nil, new(string), &waits); err != nil || waits == "0" {
		return nil, err
	}
	return tokens, nil
}

func (*Dialect) TryLock(ctx context.Context, s *dialect.Session, name string) (locked bool, err error) {
	err = dialect.One(ctx, s, "SELECT GET_LOCK(SHA2(CONCAT(DATABASE(), ?), 256), 0) <=> 1", []any{" " + prefix + name}, &locked)
	return locked, err
}

func (*Dialect) Zone(ctx context.Context, q dialect.Querier) (zone string, err error) {
	err = dialect.One(ctx, q, "SELECT @@time_zone", nil, &zone)
	return zone, err
}

func (*Dialect) Bind(text sqltext.Text, args dialect.Args) (string, []any) {
	var b binder
	return b.render(text, args, nil), b.args
}

// Lags finds none: a source does not know how far its replicas have come.
func (*Dialect) Lags(context.Context, dialect.Querier) (dialect.Lags, error) {
	return dialect.Lags{}, nil
}

func (*Dialect) OwnLag(ctx context.Context, q dialect.Querier) (lag time.Duration, err error) {
	status, err := dialect.All(ctx, q, "SHOW REPLICA STATUS")
	if err != nil {
		return 0, err
	}
	stopped := errors.New("it is not replicating")
	behind := slices.IndexFunc(status.Names(), func(name string) bool { return strings.HasPrefix(name, "Seconds_Behind_") })
	if behind < 0 || len(status.Rows) == 0 {
		return 0, stopped
	}
	for _, channel := range status.Rows {
		seconds, err := strconv.Atoi(dialect.Text(channel[behind]))
		if err != nil {
			return 0, stopped
		}
		lag = max(lag, time.Duration(seconds)*time.Second)
	}
	return lag, nil
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func quoteAll(names []string, separator string) string {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, quote(name))
	}
	return strings.Join(quoted, separator)
}
