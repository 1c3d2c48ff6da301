package postgres

import (
	"cmp"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/view"
)

// samplePages is about how many pages of a table an estimate reads.
const samplePages = 200

// An Estimate is the rough size of a view. It is zero for one that cannot be mirrored.
type Estimate struct {
	View string `json:"view"`
	Rows int64  `json:"rows"`
	// Keys counts distinct keys.
	Keys int64 `json:"keys"`
	// The sizes are averages for one row. LookupBytes has one for each lookup column.
	KeyBytes    float64   `json:"key_bytes"`
	FieldBytes  float64   `json:"field_bytes"`
	JSONBytes   float64   `json:"json_bytes"`
	LookupBytes []float64 `json:"lookup_bytes"`
}

// Estimate sizes each view, in order, from the server's statistics and a small sample.
func (s *Source) Estimate(ctx context.Context) ([]Estimate, error) {
	return withConn(ctx, s.pool, func(conn *pgx.Conn) ([]Estimate, error) {
		estimates := make([]Estimate, len(s.config.Views))
		for i, def := range s.config.Views {
			if err := estimates[i].measure(ctx, conn, def); err != nil {
				return nil, fmt.Errorf("estimate view %s: %w", def.Name, err)
			}
		}
		return estimates, nil
	})
}

func (e *Estimate) measure(ctx context.Context, conn *pgx.Conn, def view.Definition) error {
	e.View, e.LookupBytes = def.Name, make([]float64, len(def.Lookups))
	p, err := readProjection(ctx, conn, def, publication{})
	if err != nil || p.refusal != nil {
		return err
	}
	// The share of pages to read comes from the table's size, which is right even without statistics.
	var pages float64
	err = conn.QueryRow(ctx, `SELECT coalesce(sum(pg_relation_size(leaf)), 0) / current_setting('block_size')::int
		FROM unnest($1::oid[]) leaf`, leafOIDs(p.table.Leaves)).Scan(&pages)
	if err != nil {
		return err
	}
	share := samplePages / max(pages, samplePages)
	var rows float64
	keys := map[string]bool{}
	err = p.scan(ctx, conn.PgConn(), fmt.Sprintf(" TABLESAMPLE SYSTEM (%g)", 100*share), nil, func(row *mirror.Row) error {
		rows++
		keys[string(row.Key)] = true
		e.KeyBytes += (float64(len(row.Key)) - e.KeyBytes) / rows
		e.FieldBytes += (float64(len(row.Field)) - e.FieldBytes) / rows
		e.JSONBytes += (float64(len(row.JSON)) - e.JSONBytes) / rows
		for i, value := range row.Lookups {
			e.LookupBytes[i] += (float64(len(value)) - e.LookupBytes[i]) / rows
		}
		return nil
	})
	if err != nil {
		return err
	}
	if share == 1 {
		e.Rows, e.Keys = int64(rows), int64(len(keys))
		return nil
	}
	e.Rows = cmp.Or(p.table.rows(), int64(rows/share))
	e.Keys, err = p.distinctKeys(ctx, conn, e.Rows, float64(len(keys))/share)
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
