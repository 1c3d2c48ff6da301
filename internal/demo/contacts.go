package demo

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/stack"
)

// The first contact, which the traffic leaves alone so that a visitor's own change stands out.
const (
	ShownUser = "user1"
	ShownIDNo = "110101000000000001"
)

const createContacts = `
CREATE TABLE contacts (
	id             bigint NOT NULL,
	username       text NOT NULL,
	name           text NOT NULL,
	id_type        smallint NOT NULL,
	id_no          text NOT NULL,
	phone          text,
	passenger_type smallint NOT NULL,
	updated_at     timestamptz NOT NULL
)`

// insertContacts adds the contacts from $1 to $2, dealt out in turn to $3 users.
const insertContacts = `
INSERT INTO contacts
SELECT i, 'user' || ((i - 1) % $3 + 1),
	(ARRAY['Wei', 'Fang', 'Min', 'Jing', 'Lei', 'Yan', 'Tao'])[i % 7 + 1] || ' ' ||
	(ARRAY['Wang', 'Li', 'Zhang', 'Liu', 'Chen', 'Yang', 'Zhao', 'Huang', 'Zhou', 'Wu', 'Xu'])[i % 11 + 1],
	1, (110101000000000000 + i)::text, (13000000000 + i * 7919 % 1000000000)::text, i % 3 + 1, now()
FROM generate_series($1::bigint, $2::bigint) i`

// The index on the key lets the rolling check and refreshes read single keys.
const indexContacts = `
ALTER TABLE contacts ADD PRIMARY KEY (id);
CREATE INDEX ON contacts (username);
CREATE INDEX ON contacts (id_no);
ANALYZE contacts`

// users gives each user eight contacts, scattered through the table.
func users(rows int) int { return (rows + 7) / 8 }

// CreateContacts makes the table "contacts" in the server's first database, with IDs from 1 to rows.
func CreateContacts(ctx context.Context, db *stack.Postgres, rows int) error {
	if err := db.Exec(ctx, createContacts); err != nil {
		return err
	}
	if err := db.Exec(ctx, insertContacts, 1, rows, users(rows)); err != nil {
		return err
	}
	return db.Exec(ctx, indexContacts)
}

// WritesPerSecond is the rate of the traffic.
const WritesPerSecond = 20

// Traffic inserts, updates and deletes contacts until ctx ends. A failed write does not end it,
// since visitors may do anything to the table.
func (d *Demo) Traffic(ctx context.Context, log *slog.Logger) {
	db, err := pgxpool.New(ctx, d.DatabaseURL)
	if err != nil {
		log.Warn("the demo has no traffic", "error", err)
		return
	}
	defer db.Close()
	ticker := time.NewTicker(time.Second / WritesPerSecond)
	defer ticker.Stop()
	failing := false
	for id := d.rows + 1; ; id++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		err := d.write(ctx, db, id)
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn("the demo's writes fail", "error", err)
		}
		failing = err != nil
	}
}

// write makes one random change. freeID has never been used.
func (d *Demo) write(ctx context.Context, db *pgxpool.Pool, freeID int) (err error) {
	const others = " WHERE id = $1 AND username <> '" + ShownUser + "'"
	existing := 1 + rand.N(freeID)
	switch {
	case freeID%10 == 0:
		_, err = db.Exec(ctx, "DELETE FROM contacts"+others, existing)
	case freeID%10 == 1 && (freeID-1)%users(d.rows) != 0:
		_, err = db.Exec(ctx, insertContacts+" ON CONFLICT DO NOTHING", freeID, freeID, users(d.rows))
	default:
		_, err = db.Exec(ctx, "UPDATE contacts SET phone = $2, updated_at = now()"+others, existing, fmt.Sprint(13900000000+freeID))
	}
	return err
}
