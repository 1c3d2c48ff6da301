// Package mysql follows a MySQL or MariaDB database for the mirror: it reads tables from snapshots,
// streams their changes from the row binlog, and checks and prepares the server for both.
package mysql

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	driver "github.com/go-sql-driver/mysql"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mysqlurl"
)

// A Source is a MySQL or MariaDB database and the views of its tables. It implements database.Source.
type Source struct {
	config database.Config
	log    *slog.Logger
	target *driver.Config
	// follower names the bookmark.
	follower string
	// lock and serverID are the follower's alone on the whole server.
	lock     string
	serverID uint32
	charsets charsets
	obstacle obstacle
}

// New checks the configuration. It does not connect.
func New(config database.Config) (*Source, error) {
	if config.Product == "" || config.Name == "" {
		return nil, errors.New("a source needs a product and a name")
	}
	target, err := mysqlurl.Parse(config.URL)
	if err != nil {
		return nil, fmt.Errorf("source %s: %w", config.Name, err)
	}
	sum := database.Fingerprint(target.DBName, config.Product, config.Name)
	return &Source{
		config:   config,
		log:      cmp.Or(config.Log, slog.New(slog.DiscardHandler)).With("source", config.Name),
		target:   target,
		follower: config.Product + "/" + config.Name,
		lock:     fmt.Sprintf("siding_%016x", sum),
		serverID: uint32(sum>>32) | 1<<31, // People give their replicas small numbers.
	}, nil
}
