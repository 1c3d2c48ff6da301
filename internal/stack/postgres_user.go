package stack

import (
	"os"
	"path/filepath"
	"syscall"
)

// makeDir creates the server's directory. PostgreSQL refuses to run as root, so root hands the
// directory to nobody.
func (p *Postgres) makeDir() (err error) {
	parent := os.TempDir()
	if os.Geteuid() == 0 {
		p.owner = &syscall.Credential{Uid: nobody, Gid: nobody}
		if !reachableByAll(parent) {
			parent = "/tmp"
		}
	}
	if p.dir, err = newScratch(parent, "postgres"); err != nil {
		return err
	}
	return p.own(p.dir.path)
}

func (p *Postgres) own(path string) error {
	if p.owner == nil {
		return nil
	}
	return os.Chown(path, int(p.owner.Uid), int(p.owner.Gid))
}

// reachableByAll reports whether any user may enter or execute path and all that leads to it.
func reachableByAll(path string) bool {
	for {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o001 == 0 {
			return false
		}
		parent := filepath.Dir(path)
		if parent == path {
			return true
		}
		path = parent
	}
}
