package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// TestMySQLScripts runs the transcripts in testdata/mysql on each flavor. $MYSQL is the URL of an
// empty database for a user who has no rights yet. The commands of TestScripts are joined by these:
//
//	mysql STATEMENTS  run SQL there as root, and put the server's GTID set in $GTIDS
//	mend              run the SQL that `siding check` has just printed for a person to run
//	writers on|off    keep changing the table contacts
//	failover PATH SQL promote a replica, run SQL on the old primary until PATH has a row, and kill that
func TestMySQLScripts(t *testing.T) {
	t.Parallel()
	for _, flavor := range stack.Flavors() {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			commands := scriptCommands()
			for name, do := range map[string]func(*mysqlScript, script, []string) error{
				"mysql": (*mysqlScript).run, "mend": (*mysqlScript).mend, "writers": (*mysqlScript).writers, "failover": (*mysqlScript).failover,
			} {
				commands[name] = command(func(s script, args []string) error {
					m, _ := s.Value(mysqlKey{}).(*mysqlScript)
					return do(m, s, args)
				})
			}
			testscript.Run(t, testscript.Params{Dir: "testdata/mysql", WorkdirRoot: stacktest.Dir(t), RequireExplicitExec: true, Cmds: commands, Setup: func(env *testscript.Env) error {
				m := &mysqlScript{stopWriters: func() error { return nil }}
				var err error
				if m.server, err = stack.StartMySQL(context.Background(), stack.MySQLConfig{Flavor: flavor}); err != nil {
					return err
				}
				env.Defer(func() { m.server.Close(); _ = m.stopWriters() })
				env.Values[mysqlKey{}] = m
				env.Setenv("MYSQL", m.url())
				return errors.Join(setUpScript(env), m.server.Exec(context.Background(), "CREATE DATABASE rail; CREATE USER siding IDENTIFIED BY ?", password))
			}})
		})
	}
}

type mysqlKey struct{}

type mysqlScript struct {
	server      *stack.MySQL
	stopWriters func() error
}

func (m *mysqlScript) url() string {
	return (&url.URL{Scheme: string(m.server.Flavor()), User: url.UserPassword("siding", password), Host: m.server.Addr(), Path: "/rail"}).String()
}

func (m *mysqlScript) run(s script, args []string) error {
	ctx := context.Background()
	if err := m.server.Exec(ctx, "USE rail; "+strings.Join(args, " ")); err != nil {
		return err
	}
	executed, err := m.server.Executed(ctx)
	s.Setenv("GTIDS", url.QueryEscape(executed))
	return err
}

func (m *mysqlScript) mend(s script, _ []string) error {
	_, fixes, _ := strings.Cut(s.ReadFile("stdout"), "left to you:\n")
	fixes, _, _ = strings.Cut(fixes, "\n\n")
	return m.run(s, []string{fixes})
}

func (m *mysqlScript) writers(_ script, args []string) error {
	if args[0] == "off" {
		return m.stopWriters()
	}
	db, err := stack.OpenMySQL(m.server.DatabaseURL("rail"))
	if err != nil {
		return err
	}
	stop, ended := make(chan struct{}), make(chan error, 1)
	m.stopWriters = sync.OnceValue(func() error { close(stop); return errors.Join(<-ended, db.Close()) })
	go func() {
		for n := 0; ; n++ {
			_, err := db.Exec(fmt.Sprintf(`BEGIN; REPLACE INTO contacts (id, username, id_no) VALUES (%d, 'w%d', 'n%d');
				UPDATE contacts SET username = 'W%[2]d' WHERE id = %[4]d; DELETE FROM contacts WHERE id = %d; COMMIT; DO SLEEP(0.003)`,
				100+n%500, n%37, n, 100+n*7%500, 100+n*13%500))
			select {
			case <-stop:
			default:
				if err == nil {
					continue
				}
			}
			ended <- err
			return
		}
	}()
	return nil
}

func (m *mysqlScript) failover(s script, args []string) error {
	ctx := context.Background()
	replica, err := m.server.StartReplica(ctx)
	if err != nil {
		return err
	}
	if err = replica.Promote(ctx); err == nil {
		// The replica never gets this, though the grid does.
		err = errors.Join(m.run(s, args[1:]), s.get([]string{args[0] + "?after=" + s.Getenv("GTIDS"), `^200 \[\{`}))
	}
	m.server.Close()
	m.server = replica
	s.Setenv("MYSQL", m.url())
	return err
}
