package stack

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/go-sql-driver/mysql"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/mysqlurl"
	"github.com/sidingdb/siding/internal/programs"
)

// A Flavor tells MySQL from MariaDB. It is also the scheme of a server's URLs.
type Flavor string

// The flavors.
const (
	OracleMySQL Flavor = "mysql"
	MariaDB     Flavor = "mariadb"
)

// Flavors lists both flavors, for tests that run on each.
func Flavors() []Flavor { return []Flavor{OracleMySQL, MariaDB} }

// MySQLConfig describes a MySQL or MariaDB server. The zero value is a MySQL server that writes a
// row binlog with GTIDs, full images and full metadata.
type MySQLConfig struct {
	Flavor   Flavor
	Fsync    bool              // make commits survive a power cut; they survive Kill anyway
	TLS      bool              // accept TLS connections only
	Settings map[string]string // server options, spelled with underscores
}

// MySQL is a throwaway MySQL or MariaDB server. Its user root has no password.
type MySQL struct {
	daemon
	config    MySQLConfig
	databases atomic.Int64
}

// StartMySQL creates and starts a server. The context bounds the start only; call Close.
func StartMySQL(ctx context.Context, config MySQLConfig) (_ *MySQL, err error) {
	config.Flavor = cmp.Or(config.Flavor, OracleMySQL)
	m := &MySQL{daemon: daemon{stop: syscall.SIGTERM, kill: syscall.SIGKILL}, config: config}
	defer closeIfFailed(m, string(config.Flavor), &err)
	if m.port, err = freeport.Reserve(); err != nil {
		return nil, err
	}
	if m.dir, err = newScratch("", string(config.Flavor)); err != nil {
		return nil, err
	}
	if config.TLS {
		if m.Cert, err = NewCert(m.dir.path); err != nil {
			return nil, err
		}
	}
	if err := m.install(ctx); err != nil {
		return nil, err
	}
	return m, m.Restart(ctx)
}

// Flavor says which server this is.
func (m *MySQL) Flavor() Flavor { return m.config.Flavor }

// URL connects to the database "mysql" as root.
func (m *MySQL) URL() string { return m.DatabaseURL("mysql") }

// DatabaseURL connects to a database as root. It always has a query string.
func (m *MySQL) DatabaseURL(name string) string {
	u := url.URL{Scheme: string(m.Flavor()), User: url.User("root"), Host: m.Addr(), Path: "/" + name, RawQuery: "ssl-mode=disabled"}
	if m.Cert != nil {
		u.RawQuery = url.Values{"ssl-ca": {m.Cert.CertFile}}.Encode()
	}
	return u.String()
}

// Client returns the command-line client, set to connect to a database as root.
func (m *MySQL) Client(ctx context.Context, database string, args ...string) (*exec.Cmd, error) {
	path, err := m.program("mysql", "mariadb")
	if err != nil {
		return nil, err
	}
	connect := []string{"--no-defaults", "--user=root", "--host=127.0.0.1", "--port=" + strconv.Itoa(m.port.Number),
		"--default-character-set=utf8mb4", "--database=" + database}
	return exec.CommandContext(ctx, path, append(connect, args...)...), nil
}

// OpenMySQL returns a pool for a URL. A call may hold several statements.
func OpenMySQL(url string) (*sql.DB, error) {
	config, err := mysqlurl.Parse(url)
	if err != nil {
		return nil, err
	}
	config.MultiStatements, config.InterpolateParams, config.Timeout = true, true, patience
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// Exec runs statements in the database "mysql".
func (m *MySQL) Exec(ctx context.Context, statements string, args ...any) error {
	db, err := OpenMySQL(m.URL())
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, statements, args...)
	return errors.Join(err, db.Close())
}

// Value runs a query for one value in the database "mysql".
func (m *MySQL) Value(ctx context.Context, query string, args ...any) (string, error) {
	db, err := OpenMySQL(m.URL())
	if err != nil {
		return "", err
	}
	var value sql.NullString
	err = db.QueryRowContext(ctx, query, args...).Scan(&value)
	return value.String, errors.Join(err, db.Close())
}

// CreateDatabase makes an empty database and returns its name.
func (m *MySQL) CreateDatabase(ctx context.Context) (string, error) {
	name := "db" + strconv.FormatInt(m.databases.Add(1), 10)
	return name, m.Exec(ctx, "CREATE DATABASE "+name)
}

// DropDatabase removes a database that CreateDatabase made, with its sessions.
func (m *MySQL) DropDatabase(ctx context.Context, name string) error {
	return await(ctx, func(ctx context.Context) error { // a session may end before it is killed
		kills, err := m.Value(ctx, "SELECT GROUP_CONCAT('KILL ', id, ';' SEPARATOR '') FROM information_schema.processlist WHERE db = ?", name)
		if err != nil {
			return err
		}
		return m.Exec(ctx, kills+"SET lock_wait_timeout = 5; DROP DATABASE IF EXISTS "+name)
	})
}

// Restart stops the server if it runs, and starts it on the same port with the same files.
func (m *MySQL) Restart(ctx context.Context) error {
	path, err := m.program("mysqld", "mariadbd")
	if err != nil {
		return err
	}
	cmd := exec.Command(path, m.arguments(m.serverOptions())...)
	cmd.Env = m.environment()
	return m.launch(ctx, cmd, func(ctx context.Context) error { return m.Exec(ctx, "DO 1") })
}

func (m *MySQL) program(ofMySQL, ofMariaDB string) (string, error) {
	if m.Flavor() == MariaDB {
		return programs.MariaDB(ofMariaDB)
	}
	return programs.MySQL(ofMySQL)
}

// environment leaves out the caller's MYSQL_* variables, which are meant for another server.
func (m *MySQL) environment() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + m.dir.path, "LC_ALL=C"}
}

func (m *MySQL) install(ctx context.Context) error {
	path, err := m.program("mysqld", "mariadb-install-db")
	if err != nil {
		return err
	}
	args := m.arguments(m.storageOptions())
	if m.Flavor() == MariaDB {
		args = append(args, "--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve")
	} else {
		args = append(args, "--initialize-insecure", "--skip-log-bin")
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = m.environment()
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", path, err, out)
	}
	return nil
}

func (m *MySQL) arguments(options map[string]string) []string {
	args := []string{"--no-defaults", "--datadir=" + m.file("data")}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		args = append(args, "--"+name+"="+options[name])
	}
	return args
}

// storageOptions apply both to the making of the data directory and to the server.
func (m *MySQL) storageOptions() map[string]string {
	options := map[string]string{"innodb_use_native_aio": "OFF"} // the kernel's contexts run out with many servers
	if m.Flavor() == OracleMySQL {
		options["auto_generate_certs"], options["performance_schema"] = "OFF", "OFF"
	}
	if !m.config.Fsync {
		options["innodb_doublewrite"], options["innodb_flush_log_at_trx_commit"] = "OFF", "2"
		if m.Flavor() == MariaDB {
			options["innodb_flush_method"], options["debug_no_sync"] = "nosync", "ON"
		} else {
			options["innodb_flush_method"], options["innodb_log_writer_threads"] = "nosync", "OFF"
		}
	}
	if value, ok := m.config.Settings["lower_case_table_names"]; ok {
		options["lower_case_table_names"] = value
	}
	return options
}

func (m *MySQL) serverOptions() map[string]string {
	options := m.storageOptions()
	port := strconv.Itoa(m.port.Number)
	maps.Copy(options, map[string]string{
		"bind_address": "127.0.0.1", "port": port, "server_id": port, "max_connections": "500",
		"socket": "server.sock", "pid_file": "server.pid", // in the data directory, however long its path
		"log_bin": "binlog", "relay_log": "relay", "binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_metadata": "FULL",
		"character_set_server": "utf8mb4", "default_time_zone": "+00:00", "max_allowed_packet": "256M", "sync_binlog": "0",
	})
	if m.Flavor() == MariaDB {
		options["log_slave_updates"], options["gtid_strict_mode"] = "ON", "ON"
	} else {
		options["gtid_mode"], options["enforce_gtid_consistency"], options["mysqlx"] = "ON", "ON", "OFF"
	}
	if m.config.Fsync {
		options["sync_binlog"] = "1"
	}
	if m.Cert != nil {
		options["ssl_cert"], options["ssl_key"], options["require_secure_transport"] = m.Cert.CertFile, m.Cert.KeyFile, "ON"
	}
	maps.Copy(options, m.config.Settings)
	return options
}
