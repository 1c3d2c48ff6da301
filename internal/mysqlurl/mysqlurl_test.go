package mysqlurl_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/sidingdb/siding/internal/mysqlurl"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestPartsOfAURL(t *testing.T) {
	for raw, want := range map[string]string{
		"mysql://app:p%40%2F@db1/rail":                       "app p@/ tcp db1:3306 rail 10s",
		"mariadb://app@[::1]:3307/a%20b?connect-timeout=3":   "app  tcp [::1]:3307 a b 3s",
		"mysql://app:s@/rail?socket=/run/mysqld/mysqld.sock": "app s unix /run/mysqld/mysqld.sock rail 10s",
	} {
		c, err := mysqlurl.Parse(raw)
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join([]string{c.User, c.Passwd, c.Net, c.Addr, c.DBName, c.Timeout.String()}, " "); got != want {
			t.Errorf("%s gives %q, want %q", raw, got, want)
		}
	}
}

func TestBadURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	for raw, want := range map[string]string{
		"postgres://app:secret@db/rail":                       "write it as",
		"mysql://app:1/secret@db/rail":                        "percent-encoded",
		"mysql://app:a@b/secret@db/rail":                      "percent-encoded",
		"mysql://app:1?secret@db/rail":                        "percent-encoded",
		"mysql://app:secret%zz@db/rail":                       "percent-encoded",
		"mysql://app:secret@db":                               "names no database",
		"mysql://app@db/rail?password=secret":                 "unknown parameter",
		"mysql://app:secret@db/rail?ssl-mode=on":              "ssl-mode must be",
		"mysql://app:secret@db/rail?ssl-ca=/none.pem":         "ssl-ca: open /none.pem",
		"mysql://app:secret@db/r?ssl-ca=a&ssl-mode=required":  "would ignore ssl-ca",
		"mysql://app:secret@db/rail?ssl-mode=verify_ca":       "needs ssl-ca",
		"mysql://app:secret@db/rail?ssl-cert=/none.pem":       "ssl-cert and ssl-key",
		"mysql://app:secret@db/rail?connect-timeout=a-moment": "number of seconds",
	} {
		if _, err := mysqlurl.Parse(raw); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v, want %q", raw, err, want)
		}
	}
}

func TestEachTLSModeChecksWhatItSays(t *testing.T) {
	server := stacktest.MySQL(t, stack.MySQLConfig{Flavor: stack.MariaDB, TLS: true})
	ours, theirs := url.QueryEscape(server.Cert.CertFile), url.QueryEscape(stacktest.Cert(t).CertFile)
	const works, here, elsewhere = "<nil>", "localhost/mysql?", "db1/mysql?"
	for place, want := range map[string]string{
		here: works, here + "ssl-mode=REQUIRED": works, here + "ssl-mode=disabled": "Error", here + "ssl-mode=verify_identity": "ssl-ca=FILE",
		here + "ssl-ca=" + ours: works, here + "ssl-ca=" + theirs: "unknown authority",
		elsewhere: "ssl-ca=FILE", elsewhere + "ssl-ca=" + ours: "not db1", elsewhere + "ssl-mode=required": works,
		elsewhere + "ssl-mode=verify_ca&ssl-ca=" + ours: works, elsewhere + "ssl-mode=verify_ca&ssl-ca=" + theirs: "unknown authority",
	} {
		config, err := mysqlurl.Parse("mysql://root@" + place)
		if err != nil {
			t.Fatal(err)
		}
		config.Addr = server.Addr()
		connector, err := mysql.NewConnector(config)
		if err != nil {
			t.Fatal(err)
		}
		db := sql.OpenDB(connector)
		if err := mysqlurl.Explain(db.PingContext(t.Context())); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %q", place, err, want)
		}
		db.Close()
	}
}
