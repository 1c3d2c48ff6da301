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

func TestALoadShowsABarOnATerminal(t *testing.T) {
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
	if status := d.signal(syscall.SIGINT); status != 0 {
		t.Errorf("the exit status is %d:\n%s", status, d.log())
	}
}
