package stack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/programs"
)

// PostgresConfig describes a PostgreSQL server. The zero value is ready for logical replication.
type PostgresConfig struct {
	Fsync    bool              // make commits durable, as a benchmark may need
	Password string            // of the superuser, "postgres"; empty trusts every local client
	TLS      bool              // accept TLS connections only
	Settings map[string]string // added to postgresql.conf; ALTER SYSTEM can override them
}

// Postgres is a throwaway PostgreSQL server.
type Postgres struct {
	daemon
	config    PostgresConfig
	owner     *syscall.Credential // nil unless this process is root
	databases atomic.Int64
}

// StartPostgres creates and starts a server. The context bounds the start only; call Close.
func StartPostgres(ctx context.Context, config PostgresConfig) (*Postgres, error) {
	return startPostgres(ctx, config, (*Postgres).initdb)
}

// StartStandby starts a streaming standby of p, whose application_name is "standby".
func (p *Postgres) StartStandby(ctx context.Context) (*Postgres, error) {
	return startPostgres(ctx, p.config, func(standby *Postgres, ctx context.Context) error {
		source := fmt.Sprintf("host=127.0.0.1 port=%d user=postgres application_name=standby", p.port.Number)
		return standby.run(ctx, "pg_basebackup", "-d", source, "-D", standby.dataDir(), "-R", "--no-sync", "--checkpoint=fast")
	})
}

func startPostgres(ctx context.Context, config PostgresConfig, create func(*Postgres, context.Context) error) (_ *Postgres, err error) {
	p := &Postgres{daemon: daemon{stop: syscall.SIGINT, kill: syscall.SIGQUIT}, config: config}
	defer closeIfFailed(p, "PostgreSQL", &err)
	if p.port, err = freeport.Reserve(); err != nil {
		return nil, err
	}
	if err := p.makeDir(); err != nil {
		return nil, err
	}
	if err := create(p, ctx); err != nil {
		return nil, err
	}
	if err := p.configure(); err != nil {
		return nil, err
	}
	return p, p.Restart(ctx)
}

// URL connects to the database "postgres" as the superuser.
func (p *Postgres) URL() string { return p.DatabaseURL("postgres") }

// DatabaseURL connects to a database as the superuser. It always has a query string.
func (p *Postgres) DatabaseURL(name string) string {
	u := url.URL{Scheme: "postgres", User: url.User("postgres"), Host: p.Addr(), Path: "/" + name, RawQuery: "sslmode=disable"}
	if p.config.Password != "" {
		u.User = url.UserPassword("postgres", p.config.Password)
	}
	if p.Cert != nil {
		u.RawQuery = url.Values{"sslmode": {"verify-full"}, "sslrootcert": {p.Cert.CertFile}}.Encode()
	}
	return u.String()
}

// Exec runs statements in the database "postgres".
func (p *Postgres) Exec(ctx context.Context, sql string, args ...any) error {
	conn, err := pgx.Connect(ctx, p.URL())
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql, args...)
	return errors.Join(err, conn.Close(ctx))
}

// CreateDatabase makes an empty database and returns its name.
func (p *Postgres) CreateDatabase(ctx context.Context) (string, error) {
	name := "db" + strconv.FormatInt(p.databases.Add(1), 10)
	return name, p.Exec(ctx, "CREATE DATABASE "+name+" TEMPLATE template0")
}

// DropDatabase removes a database with its sessions and replication slots.
func (p *Postgres) DropDatabase(ctx context.Context, name string) error {
	return await(ctx, func(ctx context.Context) error { // a slot stays active until its session has gone
		if err := p.Exec(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name); err != nil {
			return err
		}
		return p.Exec(ctx, "DROP DATABASE IF EXISTS "+pgx.Identifier{name}.Sanitize()+" WITH (FORCE)")
	})
}

// Promote makes a standby a primary.
func (p *Postgres) Promote(ctx context.Context) error { return p.Exec(ctx, "SELECT pg_promote()") }

// Restart stops the server if it runs, and starts it on the same port with the same files.
func (p *Postgres) Restart(ctx context.Context) error {
	cmd, err := p.command(context.WithoutCancel(ctx), "postgres", "-D", p.dataDir())
	if err != nil {
		return err
	}
	return p.launch(ctx, cmd, func(ctx context.Context) error { return p.Exec(ctx, "SELECT 1") })
}

func (p *Postgres) dataDir() string { return p.file("data") }

func (p *Postgres) initdb(ctx context.Context) error {
	args := []string{"-D", p.dataDir(), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"}
	if p.config.Password != "" {
		file := p.file("password")
		if err := p.writeFile(file, p.config.Password); err != nil {
			return err
		}
		args = append(args, "--pwfile", file)
	}
	return p.run(ctx, "initdb", args...)
}

func (p *Postgres) configure() (err error) {
	settings := map[string]string{
		"listen_addresses": "127.0.0.1", "port": strconv.Itoa(p.port.Number), "unix_socket_directories": "",
		"wal_level": "logical", "max_replication_slots": "64", "max_wal_senders": "64", "max_connections": "200",
		"max_wal_size": "4GB", "max_slot_wal_keep_size": "1TB", "timezone": "UTC", "log_timezone": "UTC",
		"dynamic_shared_memory_type": "mmap", // files in the data directory, so that none can be left elsewhere
	}
	if !p.config.Fsync {
		settings["fsync"], settings["full_page_writes"] = "off", "off"
	}
	kind, method := "host", "trust"
	if p.config.Password != "" {
		method = "scram-sha-256"
	}
	if p.config.TLS {
		if p.Cert, err = NewCert(p.dir.path); err != nil {
			return err
		}
		if err := errors.Join(p.own(p.Cert.CertFile), p.own(p.Cert.KeyFile)); err != nil {
			return err
		}
		kind = "hostssl"
		settings["ssl"], settings["ssl_cert_file"], settings["ssl_key_file"] = "on", p.Cert.CertFile, p.Cert.KeyFile
	}
	maps.Copy(settings, p.config.Settings)

	var conf strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&conf, "%s = '%s'\n", name, strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(value))
	}
	hba := fmt.Sprintf("%[1]s all all 127.0.0.1/32 %[2]s\n%[1]s replication all 127.0.0.1/32 %[2]s\n", kind, method)
	return errors.Join(
		p.writeFile(filepath.Join(p.dataDir(), "postgresql.conf"), conf.String()),
		p.writeFile(filepath.Join(p.dataDir(), "pg_hba.conf"), hba))
}

func (p *Postgres) writeFile(path, text string) error {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	return p.own(path)
}

func (p *Postgres) command(ctx context.Context, name string, args ...string) (*exec.Cmd, error) {
	path, err := programs.Postgres(name)
	if err != nil {
		return nil, err
	}
	if p.owner != nil && !reachableByAll(path) {
		return nil, fmt.Errorf("PostgreSQL does not run as root, and other users cannot reach %s: "+
			"install it outside a private directory, or run as an ordinary user", path)
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = p.dir.path
	// The caller's PG* variables are meant for another server.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "PGPASSWORD=" + p.config.Password}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: p.owner}
	return cmd, nil
}

func (p *Postgres) run(ctx context.Context, name string, args ...string) error {
	cmd, err := p.command(ctx, name, args...)
	if err != nil {
		return err
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, out)
	}
	return nil
}
