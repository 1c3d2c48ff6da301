// Package server configures and administers individual Valkey or Redis servers, and joins them
// into a cluster.
package server

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Names of the files in a server's directory.
const (
	ConfigFile = "server.conf"
	LogFile    = "server.log"
	NodesFile  = "nodes.conf"
)

// Config describes one server.
type Config struct {
	Dir      string // absolute
	Host     string // the IP address to bind
	Port     int
	BusPort  int // the cluster bus; 0 makes a standalone server
	Password string
	TLS      *TLSFiles // when set, clients, replication and the bus all use TLS
	Witness  bool      // see WitnessName
	// Settings add to or replace the defaults. A value is written as it is, so it may hold
	// several arguments.
	Settings map[string]string
}

// TLSFiles are the paths of PEM files.
type TLSFiles struct{ Cert, Key, CA string }

// Write stores the configuration in Dir, readable by its owner alone, and returns the file's path.
// A file keeps the password out of the server's arguments.
func (c Config) Write() (string, error) {
	settings := c.directives()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s %s\n", name, settings[name])
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return "", fmt.Errorf("configure server: %w", err)
	}
	if c.Witness {
		if err := markWitness(c.Dir); err != nil {
			return "", fmt.Errorf("configure server: %w", err)
		}
	}
	path := filepath.Join(c.Dir, ConfigFile)
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		return "", fmt.Errorf("configure server: %w", err)
	}
	return path, nil
}

func (c Config) directives() map[string]string {
	d := map[string]string{
		"dir":              quote(c.Dir),
		"bind":             quote(c.Host),
		"port":             strconv.Itoa(c.Port),
		"maxmemory-policy": "noeviction",
		// The default of 64 bytes is shorter than a row, and would make every key a hash table.
		"hash-max-listpack-value":  "1024",
		"repl-diskless-sync-delay": "0",
		// A replica is listed by CLUSTER SLOTS only once its offset has left zero.
		"repl-ping-replica-period": "1",
	}
	if c.Password != "" {
		d["requirepass"], d["masterauth"] = quote(c.Password), quote(c.Password)
	}
	if c.BusPort != 0 {
		d["cluster-enabled"] = "yes"
		d["cluster-port"] = strconv.Itoa(c.BusPort)
		d["cluster-config-file"] = NodesFile
		// A lone server does not otherwise know its address, and reports an empty one.
		d["cluster-announce-ip"] = quote(c.Host)
		d["bind-source-addr"] = quote(c.Host)
		// Roles change only on request or by failover.
		d["cluster-allow-replica-migration"] = "no"
	}
	if c.TLS != nil {
		d["port"], d["tls-port"] = "0", strconv.Itoa(c.Port)
		d["tls-cert-file"], d["tls-key-file"], d["tls-ca-cert-file"] = quote(c.TLS.Cert), quote(c.TLS.Key), quote(c.TLS.CA)
		d["tls-auth-clients"], d["tls-replication"], d["tls-cluster"] = "no", "yes", "yes"
	}
	maps.Copy(d, c.Settings)
	return d
}

// quote makes any bytes one argument of a directive.
func quote(s string) string {
	var b strings.Builder
	b.WriteByte('"')
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\x%02x`, c)
		} else {
			b.WriteByte(c)
		}
	}
	b.WriteByte('"')
	return b.String()
}
