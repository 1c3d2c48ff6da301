// Package postgres follows a PostgreSQL database for the mirror: it reads tables from snapshots,
// streams their changes by logical replication, and checks and prepares the server for both.
package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/mirror/database"
)

// Config describes one follower. Its URL is a connection string as libpq takes it.
type Config = database.Config

// A Source is a PostgreSQL database and the views of its tables. It implements database.Source.
type Source struct {
	config database.Config
	log    *slog.Logger
	pool   *pgxpool.Config
	// publication is also the start of the slot's name. It needs no quoting.
	publication string
	lockKey     int64
	// senderTimeout is how long the server keeps the stream and the lock of a silent follower.
	senderTimeout time.Duration
	// patience is how long a stream may be silent. It doubles whenever it runs out, so that a
	// transaction that keeps the server quiet for longer is got through in the end.
	patience atomic.Int64
	// siblingLimit is in bytes.
	siblingLimit atomic.Int64
}

var unfitForName = regexp.MustCompile(`[^a-z0-9]+`)

// New checks the configuration. It does not connect.
func New(config database.Config) (*Source, error) {
	if config.Product == "" || config.Name == "" {
		return nil, errors.New("a source needs a product and a name")
	}
	pool, err := parseURL(config.URL)
	if err != nil {
		return nil, fmt.Errorf("source %s: %w", config.Name, err)
	}
	s := &Source{
		config:        config,
		log:           cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		pool:          pool,
		publication:   publicationName(config.Product, config.Name),
		senderTimeout: database.LockTimeout,
		lockKey:       int64(database.Fingerprint(config.Product, config.Name) >> 1),
	}
	s.patience.Store(int64(30 * time.Second))
	s.siblingLimit.Store(defaultSiblingLimit)
	return s, nil
}

// publicationName ends in a hash, which keeps apart names that read alike once cut to what a slot's
// 63 bytes leave for them.
func publicationName(product, follower string) string {
	readable := unfitForName.ReplaceAllString(strings.ToLower(product+"_"+follower), "_")
	return fmt.Sprintf("siding_%.29s_%08x", readable, database.Fingerprint(product, follower)>>32)
}
