package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/creack/pty"
)

func TestAnInterruptedCommandExitsWithThree(t *testing.T) {
	t.Parallel()
	s, _ := newCrashSite(t)
	s.must(s.start(crawl).awaitLog("msg=loading"))
	verify, err := startDaemon(s.dir, nil, filepath.Join(s.dir, "verify.log"), "verify")
	s.must(err)
	defer verify.signal(syscall.SIGKILL)
	// With no terminal, progress comes as log lines.
	s.must(verify.awaitLog(`msg=progress task=load view=contacts percent=\d+`))
	if status := verify.signal(syscall.SIGINT); status != 3 {
		t.Errorf("the exit status is %d:\n%s", status, verify.log())
	}
}

func TestATerminalGetsABarAndTheConsolesLink(t *testing.T) {
	t.Parallel()
	s, _ := newCrashSite(t)
	s.configure(crawl)
	terminal, line, err := pty.Open()
	s.must(err)
	defer terminal.Close()
	s.must(pty.Setsize(terminal, &pty.Winsize{Rows: 24, Cols: 120}))
	screen, err := os.Create(filepath.Join(s.dir, "screen"))
	s.must(err)
	defer screen.Close()
	go func() { _, _ = io.Copy(screen, terminal) }() // It ends when the terminal is closed.

	cmd := exec.Command("siding", "up", "--prepare")
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, line, line
	d, err := launch(cmd, screen.Name())
	s.must(errors.Join(err, line.Close()))
	defer d.signal(syscall.SIGKILL)
	s.must(d.awaitLog(`(?s)msg=listening.*load contacts +\[.*\] *\d+% +[\d,]+ rows read`))
	s.must(d.awaitLog(`http://\S+/welcome`))
	if status := d.signal(syscall.SIGINT); status != 0 {
		t.Errorf("the exit status is %d:\n%s", status, d.log())
	}
}
