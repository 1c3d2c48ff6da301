package node

import (
	"context"
	"log/slog"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mirror/mysql"
	"github.com/sidingdb/siding/internal/mirror/postgres"
	"github.com/sidingdb/siding/internal/mysqlurl"
)

// Source returns a follower's side of its source, which changes the database only if prepare is
// set. log may be nil.
func Source(c *config.Config, f config.Follower, prepare bool, log *slog.Logger) (database.Source, error) {
	settings := database.Config{
		Product: c.Product, Name: f.Name(), URL: string(c.Sources[f.Source]), Views: c.Definitions(), Prepare: prepare, Log: log,
		UnlimitedLog: c.Mirror.UnlimitedLog,
	}
	for _, other := range c.Followers(c.CenterNames()) {
		if other.Source == f.Source && other != f {
			settings.Siblings = append(settings.Siblings, other.Name())
		}
	}
	if mysqlurl.Is(settings.URL) {
		return mysql.New(settings)
	}
	return postgres.New(settings)
}

// Discover lists the tables of a source by name.
func Discover(ctx context.Context, url config.SourceURL) ([]database.TableInfo, error) {
	if mysqlurl.Is(string(url)) {
		return mysql.Discover(ctx, string(url))
	}
	return postgres.Discover(ctx, string(url))
}
