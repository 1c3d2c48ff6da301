package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

const (
	// patience is generous, because the machine may be busy.
	patience = 2 * time.Minute
	// password has the characters that break a URL.
	password = "s3cr3t@/#x"
)

// leak matches the password, escaped or not.
var leak = regexp.MustCompile("s3cr3t")

var (
	started  *stack.Postgres
	postgres = sync.OnceValues(func() (_ *stack.Postgres, err error) {
		started, err = stack.StartPostgres(context.Background(), stack.PostgresConfig{Password: password})
		return started, err
	})
)

type suite struct{ *testing.M }

func (s suite) Run() int {
	stacktest.RunSideBySide()
	status := s.M.Run()
	if started != nil {
		started.Close()
	}
	return status
}

// TestMain puts this program on PATH as "siding", so that tests run main in processes of its own.
func TestMain(m *testing.M) { testscript.Main(suite{m}, map[string]func(){"siding": main}) }

// await calls check until it succeeds, and gives its last complaint if patience runs out.
func await(check func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if _, hopeless := errors.AsType[endedError](err); err == nil || hopeless || time.Now().After(deadline) {
			return err
		}
	}
}

type endedError struct{ error }

// A daemon is a siding command that runs in the background.
type daemon struct {
	cmd   *exec.Cmd
	file  string
	ended <-chan struct{}
}

func startDaemon(dir string, env []string, logFile string, args ...string) (*daemon, error) {
	log, err := os.Create(logFile)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("siding", args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), env...), log, log
	return launch(cmd, logFile)
}

// launch starts a command whose output ends up in logFile.
func launch(cmd *exec.Cmd, logFile string) (*daemon, error) {
	ended, err := stack.Start(cmd, syscall.SIGKILL)
	return &daemon{cmd: cmd, file: logFile, ended: ended}, err
}

func (d *daemon) log() string {
	text, _ := os.ReadFile(d.file)
	return string(text)
}

func (d *daemon) hasEnded() bool {
	select {
	case <-d.ended:
		return true
	default:
		return false
	}
}

func (d *daemon) awaitLog(pattern string) error {
	want := regexp.MustCompile(pattern)
	return await(func() error {
		ended := d.hasEnded()
		log := d.log()
		if want.MatchString(log) {
			return nil
		}
		err := fmt.Errorf("siding did not print %q:\n%s", pattern, log)
		if ended {
			return endedError{err}
		}
		return err
	})
}

// signal sends a signal and returns the exit status, which is -1 after a kill.
func (d *daemon) signal(signal syscall.Signal) int {
	_ = d.cmd.Process.Signal(signal) // It may have ended already.
	defer time.AfterFunc(patience, func() { _ = d.cmd.Process.Kill() }).Stop()
	<-d.ended
	return d.cmd.ProcessState.ExitCode()
}

// killLocalGrids ends the servers that a killed process leaves for its successor. That must happen before
// its directory is removed, since only that says who they are.
func killLocalGrids(dir string) (err error) {
	grids, _ := filepath.Glob(filepath.Join(dir, "*", "grid*")) // The pattern is valid.
	for _, grid := range grids {
		err = errors.Join(err, agent.KillAll(grid))
	}
	return err
}

// apiOf returns the start of the URLs of a running configuration's HTTP API.
func apiOf(c *config.Config) (string, error) {
	record, err := node.DataDir(c.DataDir).Running(node.APIRole)
	if record == nil {
		return "", errors.Join(errors.New("the API is not running"), err)
	}
	return "http://" + record.Addr, nil
}

var web = &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: readers}}

func get(url string) (status int, body json.RawMessage, err error) {
	response, err := web.Get(url)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
