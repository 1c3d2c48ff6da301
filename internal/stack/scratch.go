package stack

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// scratch is a temporary directory that a small shell removes once its input closes, which also
// happens when this process is killed.
type scratch struct {
	path    string
	janitor *exec.Cmd
	alive   io.Closer
}

// An agent's processes are meant to outlive it, so the janitor kills them. While one holds its lock,
// the recorded ID cannot have passed to a stranger. The pauses give orphaned servers time to stop writing.
const janitorScript = `read -r _
find "$1" -name process.lock 2>/dev/null | while read -r lock; do
	flock -n -s -E 9 "$lock" true 2>/dev/null
	[ $? = 9 ] && pid=$(cat "${lock%lock}pid") && [ "$pid" -gt 1 ] && kill -9 "-$pid"
done
for pause in 1 1 2 4; do rm -rf "$1" && [ ! -e "$1" ] && exit; sleep $pause; done`

func newScratch(parent, kind string) (*scratch, error) {
	path, err := os.MkdirTemp(parent, "siding-"+kind+"-")
	if err != nil {
		return nil, err
	}
	s := &scratch{path: path, janitor: exec.Command("/bin/sh", "-c", janitorScript, "janitor", path)}
	s.janitor.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if s.alive, err = s.janitor.StdinPipe(); err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return s, nil
}

// NewScratch makes a temporary directory that goes away when remove is called or this process dies.
// On Linux, so does whatever an agent has started in it.
func NewScratch(kind string) (path string, remove func(), err error) {
	s, err := newScratch("", kind)
	if err != nil {
		return "", nil, err
	}
	return s.path, s.remove, nil
}

func (s *scratch) remove() {
	if s == nil {
		return
	}
	_ = s.alive.Close()
	_ = s.janitor.Wait() // a second call has nothing to wait for
}
