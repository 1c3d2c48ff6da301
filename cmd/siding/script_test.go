package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/programs"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// TestScripts runs the transcripts in testdata. Each has a database of its own in $DB, whose
// password is $DB_PASSWORD, and an empty server at $GRID. These commands are added:
//
//	status N COMMAND..  run a command that must exit with N and must not print the password
//	start NAME ARG..    run siding in the background, with its output in NAME.log
//	await NAME PATTERN  wait for that output
//	quit NAME           send SIGTERM, and expect status 0; testscript's own stop ends a script as passed
//	crash NAME          send SIGKILL
//	sql STATEMENT       run SQL in $DB
//	released            wait until the server has let go of an ended follower
//	grid ARG..          run a command in the grid of siding.yaml
//	get PATH PATTERN    wait until the API's status and body match
//	mirrored            compare every view of siding.yaml with the database
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata", WorkdirRoot: stacktest.Dir(t), Setup: setUpScript, RequireExplicitExec: true,
		Cmds: scriptCommands(),
	})
}

func scriptCommands() map[string]func(*testscript.TestScript, bool, []string) {
	return map[string]func(*testscript.TestScript, bool, []string){
		"status": command(script.status), "start": command(script.start), "await": command(script.await),
		"quit": command(script.quit), "crash": command(script.crash), "sql": command(script.sql),
		"grid": command(script.grid), "get": command(script.get), "mirrored": command(script.mirrored),
		"released": command(script.released),
	}
}

type script struct {
	*testscript.TestScript
	daemons map[string]*daemon
}

type daemonsKey struct{}

func command(do func(script, []string) error) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		err := do(script{ts, ts.Value(daemonsKey{}).(map[string]*daemon)}, args)
		if !negated {
			ts.Check(err)
		} else if err == nil {
			ts.Fatalf("the command did not fail")
		}
	}
}

func setUpScript(env *testscript.Env) error {
	ctx := context.Background()
	server, err := postgres()
	if err != nil {
		return err
	}
	database, err := server.CreateDatabase(ctx)
	if err != nil {
		return err
	}
	env.Defer(func() { _ = server.DropDatabase(ctx, database) })
	servers, err := stack.StartGrid(ctx, stack.GridConfig{})
	if err != nil {
		return err
	}
	env.Defer(servers.Close)
	psql, err := programs.Postgres("psql")
	if err != nil {
		return err
	}
	daemons := map[string]*daemon{}
	env.Values[daemonsKey{}] = daemons
	env.Defer(func() {
		for name, d := range daemons {
			d.signal(syscall.SIGKILL)
			if env.T().Log(name, "printed:\n", d.log()); leak.MatchString(d.log()) {
				env.T().Fatal(name, "printed the password")
			}
		}
		_ = killLocalGrids(env.WorkDir)
	})
	env.Setenv("PATH", env.Getenv("PATH")+string(os.PathListSeparator)+filepath.Dir(psql))
	// Servers may be installed under the home directory.
	for _, name := range []string{"HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"} {
		env.Setenv(name, os.Getenv(name))
	}
	env.Setenv("DB", server.DatabaseURL(database))
	env.Setenv("DB_PLACE", server.Addr()+"/"+database)
	env.Setenv("DB_NAME", database)
	env.Setenv("DB_PASSWORD", password)
	env.Setenv("GRID", servers.Addrs()[0])
	return nil
}

func (s script) status(args []string) error {
	status := 0
	err := s.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else if err != nil {
		return err
	}
	if strconv.Itoa(status) != args[0] {
		return fmt.Errorf("the exit status is %d", status)
	}
	if leak.MatchString(s.ReadFile("stdout") + s.ReadFile("stderr")) {
		return errors.New("the password was printed")
	}
	return nil
}

func (s script) start(args []string) error {
	var env []string
	for _, name := range []string{"DB", "DB_PLACE", "DB_PASSWORD", "GRID", "MYSQL"} {
		env = append(env, name+"="+s.Getenv(name))
	}
	d, err := startDaemon(s.MkAbs("."), env, s.MkAbs(args[0]+".log"), args[1:]...)
	if err == nil {
		s.daemons[args[0]] = d
	}
	return err
}

func (s script) await(args []string) error { return s.daemons[args[0]].awaitLog(args[1]) }

func (s script) quit(args []string) error {
	if status := s.daemons[args[0]].signal(syscall.SIGTERM); status != 0 {
		return fmt.Errorf("the exit status is %d", status)
	}
	return nil
}

func (s script) crash(args []string) error {
	s.daemons[args[0]].signal(syscall.SIGKILL)
	return nil
}

func (s script) sql(args []string) error {
	return s.Exec("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", strings.Join(args, " "), s.Getenv("DB"))
}

func (s script) released([]string) error {
	return await(func() error {
		return s.sql([]string{`DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM pg_stat_activity
			WHERE datname = current_database() AND application_name = 'siding'); END $$`})
	})
}

func (s script) config() *config.Config {
	c, err := config.Parse(s.MkAbs("siding.yaml"), []byte(s.ReadFile("siding.yaml")), func(name string) (string, bool) { return s.Getenv(name), true })
	s.Check(err)
	return c
}

func (s script) grid(args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, err := node.ConnectGrid(ctx, s.config())
	if err != nil {
		return err
	}
	defer client.Close()
	for i, arg := range args {
		args[i] = strings.ReplaceAll(arg, "<ESC>", "\x1b")
	}
	reply, err := client.Command(ctx, grid.Slot(args[min(1, len(args)-1)]), args...)
	if err == nil {
		fmt.Fprintf(s.Stdout(), "%s\n", reply.Bytes())
	}
	return err
}

func (s script) get(args []string) error {
	want, c := regexp.MustCompile(args[1]), s.config()
	return await(func() error {
		api, err := apiOf(c)
		if err != nil {
			return err
		}
		status, body, err := get(api + args[0])
		if got := fmt.Sprintf("%d %s", status, body); err == nil && !want.MatchString(got) {
			return fmt.Errorf("got %s", got)
		}
		return err
	})
}

func (s script) mirrored([]string) error {
	rows, err := equalsDatabase(context.Background(), s.config())
	fmt.Fprintln(s.Stdout(), rows, "rows")
	return err
}
