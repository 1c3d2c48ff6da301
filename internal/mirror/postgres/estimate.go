package postgres

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/view"
)

// samplePages is about how many pages of a table an estimate reads.
const samplePages = 200

// Estimate implements database.Source.
func (s *Source) Estimate(ctx context.Context) ([]database.Estimate, error) {
	return withConn(ctx, s.pool, func(conn *pgx.Conn) ([]database.Estimate, error) {
		estimates := make([]database.Estimate, len(s.config.Views))
		for i, def := range s.config.Views {
			if err := estimate(ctx, conn, def, &estimates[i]); err != nil {
				return nil, fmt.Errorf("estimate view %s: %w", def.Name, err)
			}
		}
		return estimates, nil
	})
}

func estimate(ctx context.Context, conn *pgx.Conn, def view.Definition, e *database.Estimate) error {
	e.View, e.LookupBytes = def.Name, make([]float64, len(def.Lookups))
	p, err := readProjection(ctx, conn, def, publication{})
	if err != nil || p.refusal != nil {
		return err
	}
	e.Table = p.forReaders()
	// The share of pages to read comes from the table's size, which is right even without statistics.
	var pages float64
	err = conn.QueryRow(ctx, `SELECT coalesce(sum(pg_relation_size(leaf)), 0) / current_setting('block_size')::int
		FROM unnest($1::oid[]) leaf`, leafOIDs(p.table.Leaves)).Scan(&pages)
	if err != nil {
		return err
	}
	share := samplePages / max(pages, samplePages)
	sample := database.Sample{Estimate: e}
	err = p.scan(ctx, conn.PgConn(), fmt.Sprintf(" TABLESAMPLE SYSTEM (%g)", 100*share), nil, sample.Add)
	if err != nil || share == 1 {
		return err
	}
	e.Rows = cmp.Or(p.table.rows(), int64(float64(e.Rows)/share))
	e.Keys, err = p.distinctKeys(ctx, conn, e.Rows, float64(e.Keys)/share)
	return err
}

// distinctKeys multiplies the columns' numbers of distinct values. Without statistics it returns
// the sample's figure, which errs on the high side.
func (p *projection) distinctKeys(ctx context.Context, db querier, rows int64, sampled float64) (int64, error) {
	keys := 1.0
	for _, c := range p.layout.key {
		var distinct float64
		err := db.QueryRow(ctx, `
			SELECT coalesce(max(CASE WHEN n_distinct < 0 THEN -n_distinct * $3::int8 ELSE n_distinct END), 0)
			FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
			JOIN pg_stats ON (schemaname, tablename) = (n.nspname, c.relname)
			WHERE c.oid = $1 AND attname = $2`, p.table.OID, c.name, rows).Scan(&distinct)
		if err != nil {
			return 0, err
		}
		keys *= distinct
	}
	return int64(min(cmp.Or(keys, sampled), float64(rows))), nil
}
