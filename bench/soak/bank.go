//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/sidingdb/siding/bench/internal/clients"
)

const (
	fee, opening = 1000, 1_000_000
	// hotCards are those that are read, and get most of the writes.
	hotCards = 32
	// feeRate is in cards a second. The job is then about as long as the soak.
	feeRate = 50
	// lastCards are not charged until the faults are over, so that there is a runner to strike throughout.
	lastCards = 300

	// The rows are shuffled, so that the hot ones are charged all through the soak.
	schema = `
CREATE TABLE cards (id int PRIMARY KEY, holder text, status int, balance bigint, version bigint);
CREATE INDEX ON cards (holder);
INSERT INTO cards SELECT i, 'holder' || i, (i %% 10 = 9)::int, %[2]d, 0
	FROM generate_series(0, %[1]d - 1) i ORDER BY md5(i::text);
CREATE TABLE tickets (id int PRIMARY KEY, card int, seat text);
CREATE INDEX ON tickets (card);
CREATE TABLE prefixes (prefix text PRIMARY KEY, province text);
INSERT INTO prefixes SELECT p, 'province' || p %% %[3]d FROM generate_series(%[4]d, %[4]d + %[5]d - 1) p;
CREATE TABLE charges (card int);
CREATE TABLE deposits (teller int, number int, card int, amount int);
CREATE TABLE released ()`

	// Nothing here would stop a second charge but the batch engine itself.
	job = `name: annual-fee
table: cards
where: status = 0
params: {fee: %d}
sql:
  - INSERT INTO charges SELECT id FROM cards WHERE {{chunk}}
  - UPDATE cards SET balance = balance - {{fee}}, version = version + 1 WHERE {{chunk}}
workers: 2
chunk_rows: 20
rate: %d
wait_while: SELECT count(*) >= %d AND NOT EXISTS (SELECT FROM released) FROM charges
`

	depositSQL = `WITH noted AS (INSERT INTO deposits VALUES ($1, $2, $3, $4))
UPDATE cards SET balance = balance + $4, version = version + 1 WHERE id = $3 RETURNING version`
	// Tickets come, go, and move between keys and lookup values.
	ticketSQL = `WITH refunded AS (DELETE FROM tickets WHERE id = $1::int + 1)
INSERT INTO tickets VALUES ($1, $2, 'seat' || $3::int) ON CONFLICT (id) DO UPDATE SET card = excluded.card, seat = excluded.seat`
	cardsSQL = `SELECT id, status = 0, balance, version, coalesce(c.times, 0), coalesce(d.total, 0) FROM cards
LEFT JOIN (SELECT card, count(*) AS times FROM charges GROUP BY 1) c ON c.card = id
LEFT JOIN (SELECT card, sum(amount) AS total FROM deposits GROUP BY 1) d ON d.card = id ORDER BY id`
)

// cardCount leaves the job room for the time that faults take from it.
func (s settings) cardCount() int { return int(s.duration.Seconds())*feeRate*3/4 + lastCards }

func (r *rig) openBank() error {
	cards := r.cardCount()
	return errors.Join(
		r.postgres.Exec(r.ctx, fmt.Sprintf(schema, cards, opening, provinces, firstPrefix, prefixes)),
		r.Write("annual-fee.yaml", job, fee, feeRate, cards*9/10-lastCards))
}

// A teller is an online client of the database.
type teller struct {
	id     int
	url    string
	conn   *pgx.Conn
	writes clients.Writes
}

// use connects if need be, and drops a connection that has failed.
func (t *teller) use(ctx context.Context, work func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if t.conn == nil {
		if t.conn, err = pgx.Connect(ctx, t.url); err != nil {
			return err
		}
	}
	if err = work(ctx); err != nil {
		t.close()
	}
	return err
}

func (t *teller) close() {
	if t.conn != nil {
		_ = t.conn.Close(context.Background())
		t.conn = nil
	}
}

// deposit returns the card's new version.
func (t *teller) deposit(ctx context.Context, card int) (version int64, err error) {
	err = t.use(ctx, func(ctx context.Context) error {
		return t.writes.Do(ctx, func(ctx context.Context, number int) error {
			return t.conn.QueryRow(ctx, depositSQL, t.id, number, card, 1+rand.N(100)).Scan(&version)
		})
	})
	return version, err
}

// position returns the end of the log.
func (t *teller) position(ctx context.Context) (position string, err error) {
	err = t.use(ctx, func(ctx context.Context) error {
		return t.conn.QueryRow(ctx, "SELECT pg_current_wal_lsn()::text").Scan(&position)
	})
	return position, err
}

func (t *teller) sellTicket(ctx context.Context) error {
	return t.use(ctx, func(ctx context.Context) error {
		_, err := t.conn.Exec(ctx, ticketSQL, rand.N(2000), rand.N(200), rand.N(500))
		return err
	})
}

// query returns all rows, scanned by position.
func query[Row any](r *rig, scan pgx.RowToFunc[Row], sql string, args ...any) ([]Row, error) {
	conn, err := pgx.Connect(r.ctx, r.postgres.URL())
	if err != nil {
		return nil, err
	}
	defer conn.Close(r.ctx)
	rows, _ := conn.Query(r.ctx, sql, args...) // The rows carry the error.
	return pgx.CollectRows(rows, scan)
}

// A card is a row of cardsSQL.
type card struct {
	ID                                   int
	Eligible                             bool
	Balance, Version, Charges, Deposited int64
}

// judgeCards checks that each card in use was charged once and no other at all, and that no charge has
// overwritten a deposit.
func judgeCards(cards []card, want int) (charged int, broken []error) {
	if len(cards) != want {
		broken = append(broken, fmt.Errorf("there are %d cards of %d", len(cards), want))
	}
	for _, c := range cards {
		var due int64
		if c.Eligible {
			due, charged = 1, charged+1
		}
		if balance := opening + c.Deposited - due*fee; c.Charges != due || c.Balance != balance {
			broken = append(broken, fmt.Errorf("card %d has %d charges and %d, and should have %d and %d", c.ID, c.Charges, c.Balance, due, balance))
		}
	}
	return charged, broken
}

// judgeCopy checks a row from a grid against the database's.
func (c card) judgeCopy(row gjson.Result) error {
	if row.Get("version").Int() != c.Version || row.Get("balance").Int() != c.Balance {
		return fmt.Errorf("card %d is served as %s, and is %+v", c.ID, row.Raw, c)
	}
	return nil
}
