// Package pgurl turns a PostgreSQL URL into a configuration for the driver.
package pgurl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/loopback"
)

const defaultTimeout = 10 * time.Second

var namesMode = regexp.MustCompile(`(^|[?&\s])sslmode\s*=`)

// Parse reads a URL or a connection string as libpq does. Its errors quote no part that could be a
// password. Three defaults differ from libpq's:
//
//	sslmode               verify-full, unless every host is this one
//	target_session_attrs  primary, if there are several hosts
//	connect_timeout       10
func Parse(url string) (*pgxpool.Config, error) {
	pool, err := pgxpool.ParseConfig(url)
	if err != nil || spillsPassword(url, &pool.ConnConfig.Config) {
		// The driver's error quotes the URL, and cannot find the password in a malformed one.
		reason := "write it as postgres://user:password@host:port/database, with special characters percent-encoded"
		if file, ok := errors.AsType[*fs.PathError](err); ok {
			reason = file.Error()
		}
		return nil, errors.New("the database URL cannot be used: " + reason)
	}
	config := &pool.ConnConfig.Config
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, defaultTimeout)
	if config.ValidateConnect == nil && slices.ContainsFunc(config.Fallbacks, func(a *pgconn.FallbackConfig) bool {
		return a.Host != config.Host || a.Port != config.Port
	}) {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	if !namesMode.MatchString(url) && os.Getenv("PGSSLMODE") == "" {
		verifyOtherHosts(config)
	}
	return pool, nil
}

// spillsPassword reports whether a special character has made a part of the password count as the
// host, the database or a parameter, all of which errors quote.
func spillsPassword(url string, config *pgconn.Config) bool {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return false
	}
	parts := slices.AppendSeq([]string{config.Host, config.Database}, maps.Keys(config.RuntimeParams))
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(part, "@") && strings.Contains(url, part) })
}

// verifyOtherHosts replaces the mode prefer, which gives the password and the rows to whoever answers.
// The driver's attempt without TLS stays, and ends before anything is sent with an error that says what to do.
func verifyOtherHosts(config *pgconn.Config) {
	attempts := append([]*pgconn.FallbackConfig{{Host: config.Host, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
	attempts = slices.DeleteFunc(attempts, func(a *pgconn.FallbackConfig) bool { return a.TLSConfig == nil })
	if !slices.ContainsFunc(attempts, func(a *pgconn.FallbackConfig) bool { return !loopback.Is(a.Host) }) {
		return
	}
	for _, a := range attempts {
		a.TLSConfig.InsecureSkipVerify, a.TLSConfig.ServerName = false, a.Host
	}
	config.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		if _, encrypted := conn.(*tls.Conn); encrypted || conn.RemoteAddr().Network() == "unix" {
			return conn, nil
		}
		return conn, errors.New("a server on another host must show a trusted certificate: add sslrootcert=FILE to the URL " +
			"to name its authority or, on a network that you trust, sslmode=require or sslmode=disable")
	}
}
