// Package postgres follows a PostgreSQL database for the mirror: it reads tables from snapshots,
// streams their changes by logical replication, and checks and prepares the server for both.
package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"log/slog"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/view"
)

// Config describes one source.
type Config struct {
	// Product and Name together name the source's publication, replication slot and lock.
	Product, Name string
	// URL is a connection string as libpq takes it.
	URL   string
	Views []view.Definition
	// Prepare lets a session change the publication and tables' replica identities as needed.
	Prepare bool
	Log     *slog.Logger
}

// A Source is a PostgreSQL database and the views of its tables. It implements mirror.Source, and
// holds no connection between calls.
type Source struct {
	config Config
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
}

var unfitForName = regexp.MustCompile(`[^a-z0-9]+`)

// New checks the configuration. It does not connect.
func New(config Config) (*Source, error) {
	if config.Product == "" || config.Name == "" {
		return nil, errors.New("a source needs a product and a name")
	}
	pool, err := parseURL(config.URL)
	if err != nil {
		return nil, fmt.Errorf("source %s: %w", config.Name, err)
	}
	// The hash keeps apart names that read alike once cut to what a slot's 63 bytes leave for them.
	sum := fingerprint(config.Product, config.Name)
	readable := unfitForName.ReplaceAllString(strings.ToLower(config.Product+"_"+config.Name), "_")
	s := &Source{
		config:        config,
		log:           cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		pool:          pool,
		publication:   fmt.Sprintf("siding_%.29s_%08x", readable, sum>>32),
		senderTimeout: 20 * time.Second,
		lockKey:       int64(sum >> 1),
	}
	s.patience.Store(int64(30 * time.Second))
	return s, nil
}

// fingerprint hashes a list of strings. Its results are stored in the grid and in the source's
// catalog, so they must never change.
func fingerprint(parts ...string) uint64 {
	h := fnv.New64a()
	for _, part := range parts {
		_, _ = h.Write(append([]byte(part), 0))
	}
	return h.Sum64()
}
