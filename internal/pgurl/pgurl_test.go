package pgurl_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/pgurl"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// connect leads every host's name to this host.
func connect(t *testing.T, url string) (*pgx.Conn, error) {
	config, err := pgurl.Parse(url)
	if err != nil {
		t.Fatal(err)
	}
	config.ConnConfig.LookupFunc = func(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil }
	conn, err := pgx.ConnectConfig(t.Context(), config.ConnConfig)
	if err == nil {
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
	}
	return conn, err
}

func TestAnotherHostMustProveItselfUnlessTheURLSaysOtherwise(t *testing.T) {
	t.Setenv("PGSSLMODE", "")
	plain, secure := stacktest.Postgres(t, stack.PostgresConfig{}), stacktest.Postgres(t, stack.PostgresConfig{TLS: true})
	named := func(host string, server *stack.Postgres) string {
		return strings.Replace(server.Addr(), "127.0.0.1", host, 1)
	}
	trust := "?sslrootcert=" + url.QueryEscape(secure.Cert.CertFile)
	for place, want := range map[string]string{
		plain.Addr(): "<nil>", named("localhost", secure): "<nil>",
		named("db1", plain): "sslmode=disable", named("db1", plain) + "?sslmode=disable": "<nil>",
		named("db1", secure): "sslrootcert=FILE", named("db1", secure) + "?sslmode=require": "<nil>",
		named("db1", secure) + trust:                      "not db1",
		named("db1", plain) + "," + secure.Addr():         "unknown authority",
		named("db1", plain) + "," + secure.Addr() + trust: "<nil>",
	} {
		if _, err := connect(t, "postgres://postgres@"+place); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %q", place, err, want)
		}
	}
}
