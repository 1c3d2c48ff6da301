// Package mysqlurl turns a mysql:// or mariadb:// URL into a configuration for the MySQL driver.
package mysqlurl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sidingdb/siding/internal/loopback"
)

const defaultTimeout = 10 * time.Second

// Is reports whether a URL has the scheme mysql or mariadb. Either serves for both servers.
func Is(rawURL string) bool {
	return strings.HasPrefix(rawURL, "mysql://") || strings.HasPrefix(rawURL, "mariadb://")
}

// Parse reads mysql://user:password@host:port/database. Its errors quote no part of the URL that
// could be a password. The parameters are those of the mysql client:
//
//	ssl-mode          disabled, preferred, required, verify_ca or verify_identity
//	ssl-ca            a PEM file of authorities, in place of the system's
//	ssl-cert, ssl-key PEM files with the client's certificate
//	socket            a Unix socket, in place of the host and port
//	connect-timeout   seconds; 10 by default
//
// The default ssl-mode is verify_identity. For this host and without ssl-ca, it is required if
// ssl-cert is given, and else preferred.
func Parse(rawURL string) (*mysql.Config, error) {
	config, err := parse(rawURL)
	if err != nil {
		return nil, fmt.Errorf("the database URL cannot be used: %w", err)
	}
	return config, nil
}

func parse(rawURL string) (*mysql.Config, error) {
	malformed := errors.New("write it as mysql://user:password@host:port/database, with special characters percent-encoded")
	u, err := url.Parse(rawURL)
	// An '@' after the host means that a '/', '?' or '#' in the password has ended the host early.
	if err != nil || !Is(rawURL) || strings.Contains(rawURL, "#") || u.User == nil && strings.Contains(rawURL, "@") {
		return nil, malformed
	}
	_, location, _ := strings.Cut(strings.SplitN(rawURL, "://", 2)[1], "/")
	path, _, _ := strings.Cut(location, "?")
	params, err := url.ParseQuery(u.RawQuery)
	if err != nil || strings.Contains(path, "@") {
		return nil, malformed
	}
	known := []string{"ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket", "connect-timeout"}
	for name := range params {
		if !slices.Contains(known, name) {
			return nil, errors.New("it has an unknown parameter; use only " + strings.Join(known, ", "))
		}
	}

	config := mysql.NewConfig()
	config.Logger = &mysql.NopLogger{} // Whatever the driver would print, it also returns.
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" {
		return nil, errors.New("it names no database; write it as mysql://user:password@host:port/database")
	}
	host := cmp.Or(u.Hostname(), "localhost")
	config.Net, config.Addr = "tcp", net.JoinHostPort(host, cmp.Or(u.Port(), "3306"))
	if socket := params.Get("socket"); socket != "" {
		config.Net, config.Addr = "unix", socket
	}
	config.Timeout = defaultTimeout
	if params.Has("connect-timeout") {
		seconds, err := strconv.ParseUint(params.Get("connect-timeout"), 10, 16)
		if err != nil || seconds == 0 {
			return nil, errors.New("connect-timeout must be a number of seconds from 1 to 65535")
		}
		config.Timeout = time.Duration(seconds) * time.Second
	}
	return config, secure(config, host, params)
}

func secure(config *mysql.Config, host string, params url.Values) error {
	ca, cert, key := params.Get("ssl-ca"), params.Get("ssl-cert"), params.Get("ssl-key")
	mode := strings.ReplaceAll(strings.ToLower(params.Get("ssl-mode")), "-", "_")
	switch {
	case mode != "":
	case ca != "", config.Net == "tcp" && !loopback.Is(host):
		mode = "verify_identity"
	case cert != "":
		mode = "required"
	default:
		mode = "preferred"
	}
	settings := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	switch mode {
	case "disabled", "preferred", "required":
		if ca != "" {
			return fmt.Errorf("ssl-mode=%s would ignore ssl-ca; use verify_ca or verify_identity", mode)
		}
		if mode == "disabled" {
			return nil
		}
		settings.InsecureSkipVerify, config.AllowFallbackToPlaintext = true, mode == "preferred"
	case "verify_ca":
		if ca == "" {
			return errors.New("ssl-mode=verify_ca needs ssl-ca, or any certificate that a public authority has signed would pass")
		}
		settings.InsecureSkipVerify = true
		settings.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state, settings.RootCAs) }
	case "verify_identity":
	default:
		return errors.New("ssl-mode must be disabled, preferred, required, verify_ca or verify_identity")
	}
	if ca != "" {
		text, err := os.ReadFile(ca)
		if err != nil {
			return fmt.Errorf("ssl-ca: %w", err)
		}
		if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM(text) {
			return fmt.Errorf("ssl-ca: %s holds no PEM certificate", ca)
		}
	}
	if cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return fmt.Errorf("ssl-cert and ssl-key: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	config.TLS = settings
	return nil
}

// Explain adds what to do to the error of a connection that has failed over TLS.
func Explain(err error) error {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w; add ssl-ca=FILE to the URL to name the server's authority, with ssl-mode=verify_ca if its certificate "+
			"has another name, or ssl-mode=required on a network that you trust", err)
	}
	if errors.Is(err, mysql.ErrNoTLS) {
		return fmt.Errorf("%w; give the server a certificate, or put ssl-mode=disabled in the URL on a network that you trust", err)
	}
	return err
}

// verifyChain checks who signed the server's certificate, but not whose it is.
func verifyChain(state tls.ConnectionState, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, cert := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := state.PeerCertificates[0].Verify(options)
	return err
}
