package programs

import (
	"errors"
	"path/filepath"
)

// MySQL returns the path of a MySQL program such as "mysqld" or "mysql". All of them come from one
// installation: the first that has a server. MariaDB's links of the same names do not count.
func MySQL(name string) (string, error) {
	for _, dir := range searchPath("mysql", "/usr/sbin") {
		server, err := filepath.EvalSymlinks(filepath.Join(dir, "mysqld"))
		if err == nil && filepath.Base(server) != "mariadbd" && executable(server) {
			return besideOrInBin(server, name)
		}
	}
	return "", errors.New("no MySQL server is installed: run `scripts/setup.sh mysql` or `brew install mysql`, " +
		"or put the directory that holds `mysqld` on PATH")
}

// MariaDB returns the path of a MariaDB program such as "mariadbd" or "mariadb". All of them come
// from one installation: the first that has a server.
func MariaDB(name string) (string, error) {
	for _, dir := range searchPath("mysql", "/usr/sbin") {
		if server := filepath.Join(dir, "mariadbd"); executable(server) {
			return besideOrInBin(server, name)
		}
	}
	return "", errors.New("no MariaDB server is installed: run `apt-get install mariadb-server` or `brew install mariadb`, " +
		"or put the directory that holds `mariadbd` on PATH")
}

// besideOrInBin also serves for a server in sbin whose tools are in bin.
func besideOrInBin(server, name string) (string, error) {
	if path := filepath.Join(filepath.Dir(server), "..", "bin", name); executable(path) {
		return path, nil
	}
	return beside(server, name)
}
