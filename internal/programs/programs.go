// Package programs finds the database, Valkey and Redis programs installed on this host.
//
// It looks on PATH, then in Debian's usual places, then where scripts/setup.sh installs them.
package programs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
)

// Postgres returns the path of a PostgreSQL program such as "postgres", "psql" or "pgbench".
// All of them come from one installation: the first that has a server.
func Postgres(name string) (string, error) {
	for _, dir := range searchPath("servers", debianPostgres()...) {
		if !executable(filepath.Join(dir, "postgres")) {
			continue
		}
		server, err := filepath.EvalSymlinks(filepath.Join(dir, "postgres"))
		if err != nil {
			return "", fmt.Errorf("find PostgreSQL: %w", err)
		}
		return beside(server, name)
	}
	return "", errors.New("no PostgreSQL server is installed: run `apt-get install postgresql` or " +
		"`brew install postgresql@18`, or put the directory that holds `postgres` on PATH")
}

// Grid returns the path of the Valkey or Redis program with the given suffix: "server", "cli" or
// "benchmark". All of them come from one installation: the first that has a server.
func Grid(suffix string) (string, error) {
	for _, dir := range searchPath("servers", "/usr/bin") {
		for _, prefix := range []string{"valkey-", "redis-"} {
			if server := filepath.Join(dir, prefix+"server"); executable(server) {
				return beside(server, prefix+suffix)
			}
		}
	}
	return "", errors.New("no Valkey or Redis server is installed: run `apt-get install redis-server` or " +
		"`brew install valkey`, or put the directory that holds `valkey-server` on PATH")
}

// searchPath lists where to look. set is the directory that scripts/setup.sh installs the program in.
func searchPath(set string, debian ...string) []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		return !filepath.IsAbs(dir)
	})
	dirs = append(dirs, debian...)
	if home, err := os.UserHomeDir(); err == nil {
		dirs = append(dirs, filepath.Join(home, ".local/share/siding", set, "bin"))
	}
	return append(dirs, filepath.Join("/opt/siding", set, "bin"))
}

// debianPostgres lists Debian's per-version directories, newest first.
func debianPostgres() []string {
	dirs, _ := filepath.Glob("/usr/lib/postgresql/*/bin") // fails only on a malformed pattern
	version := func(dir string) int {
		n, _ := strconv.Atoi(filepath.Base(filepath.Dir(dir))) // 9.x sorts last, as it should
		return n
	}
	slices.SortFunc(dirs, func(a, b string) int { return version(b) - version(a) })
	return dirs
}

func beside(server, name string) (string, error) {
	path := filepath.Join(filepath.Dir(server), name)
	if !executable(path) {
		return "", fmt.Errorf("%s is missing: install the client tools that belong to %s", path, server)
	}
	return path, nil
}

func executable(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}
