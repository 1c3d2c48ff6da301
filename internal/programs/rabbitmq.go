package programs

import (
	"errors"
	"fmt"
	"path/filepath"
)

// RabbitMQ returns the directory of RabbitMQ's own scripts, such as rabbitmq-server, and the
// directory of the Erlang that goes with them.
func RabbitMQ() (scripts, erlang string, err error) {
	dirs := searchPath("rabbitmq", "/usr/sbin", "/opt/homebrew/sbin", "/usr/local/sbin")
	for _, dir := range dirs {
		server := filepath.Join(dir, "rabbitmq-server")
		if !executable(server) {
			continue
		}
		// Packages link that name to a wrapper, which changes user or directory. The script lies beside it.
		if server, err = filepath.EvalSymlinks(server); err != nil {
			return "", "", fmt.Errorf("find RabbitMQ: %w", err)
		}
		for _, erlang := range append([]string{dir, filepath.Join(dir, "../bin")}, dirs...) {
			if executable(filepath.Join(erlang, "erl")) {
				return filepath.Dir(server), erlang, nil
			}
		}
		return "", "", fmt.Errorf("%s needs Erlang: put the directory that holds `erl` on PATH", server)
	}
	return "", "", errors.New("no RabbitMQ server is installed: run `apt-get install rabbitmq-server` or " +
		"`brew install rabbitmq`, or put the directory that holds `rabbitmq-server` on PATH")
}
