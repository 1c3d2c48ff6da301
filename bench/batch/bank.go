package main

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"

	"github.com/go-sql-driver/mysql"

	examples "github.com/sidingdb/siding/examples/batch"
	"github.com/sidingdb/siding/internal/mysqlurl"
	"github.com/sidingdb/siding/internal/stack"
)

const (
	postgres = "postgres"
	fee      = 1000
	// Card i has the number firstCard + i, or with random keys firstCard + i * scatter % modulus. The
	// modulus is prime, so no two are the same.
	firstCard, scatter, modulus = 6222020000000000, 6180339887, 9999999967
)

// growWAL gives a new server the segments that one in service has to recycle. While PostgreSQL makes a
// segment, every commit waits, whoever has written the WAL.
const (
	growWAL = `DO $$ BEGIN WHILE (SELECT count(*) FROM pg_ls_waldir()) < %d LOOP
	PERFORM pg_logical_emit_message(false, 'bench', ''), pg_switch_wal(); END LOOP; END $$`
	cardsASegment = 40_000
)

// A bank is a server with the examples' tables. Its commits are durable.
type bank struct {
	// DB prepares the statements that have arguments.
	*sql.DB
	part
	url   string
	rows  int
	close func()
}

func startBank(ctx context.Context, p part, rows int) (*bank, error) {
	k := &bank{part: p, rows: rows}
	if p.kind == postgres {
		// A vacuum or a checkpoint would fall on one side of a comparison only.
		server, err := stack.StartPostgres(ctx, stack.PostgresConfig{Fsync: true, Settings: map[string]string{
			"shared_buffers": fmt.Sprint(p.buffers, "MB"), "autovacuum": "off", "max_wal_size": "20GB", "checkpoint_timeout": "1h", "wal_level": "replica",
			"min_wal_size": "20GB",
		}})
		if err != nil {
			return nil, err
		}
		k.url, k.close = server.URL(), server.Close
		k.DB, _ = sql.Open("pgx", k.url) // It fails only for an unknown driver.
		k.SetMaxIdleConns(2 * clients)
		return k, nil
	}
	server, err := stack.StartMySQL(ctx, stack.MySQLConfig{Flavor: stack.Flavor(p.kind), Fsync: true, Settings: map[string]string{
		"innodb_buffer_pool_size": "512M", "transaction_isolation": "READ-COMMITTED",
	}})
	if err != nil {
		return nil, err
	}
	k.url, k.close = server.DatabaseURL("bank"), server.Close
	if err = server.Exec(ctx, "CREATE DATABASE bank"); err == nil {
		k.DB, err = openMySQL(k.url)
	}
	if err != nil {
		server.Close()
		return nil, err
	}
	k.SetMaxIdleConns(2 * clients)
	return k, nil
}

func openMySQL(url string) (*sql.DB, error) {
	config, err := mysqlurl.Parse(url)
	if err != nil {
		return nil, err
	}
	config.MultiStatements = true
	connector, err := mysql.NewConnector(config)
	return sql.OpenDB(connector), err
}

// spell turns each ? into the server's placeholder.
func (k *bank) spell(query string) string {
	for n := 1; k.kind == postgres && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

// card returns the number of the i-th card, from 1.
func (k *bank) card(i int) string {
	if k.randomKeys {
		return strconv.Itoa(firstCard + i*scatter%modulus)
	}
	return strconv.Itoa(firstCard + i)
}

// fill makes the tables afresh: 85% of the cards are in use, and a tenth have less than the fee. Each
// card's accumulator starts at 0, and its check code at -1.
func (k *bank) fill(ctx context.Context) error {
	number := fmt.Sprint(firstCard, " + i")
	if k.randomKeys {
		number += fmt.Sprint(" * ", scatter, " % ", modulus)
	}
	cards := "INSERT INTO card_info SELECT CONCAT(" + number + "), CASE WHEN i % 20 < 17 THEN 0 ELSE 1 END, i * 7919 % 10000, 0, -1, 0, NULL FROM "
	statements := []string{"DROP TABLE IF EXISTS card_info, card_succ, card_fail, postings", examples.Bank}
	switch k.kind {
	case postgres:
		statements = append(statements, "ALTER TABLE card_info DROP CONSTRAINT card_info_pkey",
			cards+fmt.Sprintf("(SELECT generate_series(1, %d::bigint) i) n", k.rows),
			"SET LOCAL maintenance_work_mem = '1GB'; ALTER TABLE card_info ADD PRIMARY KEY (card_no)", "VACUUM FREEZE ANALYZE card_info",
			fmt.Sprintf(growWAL, k.rows/cardsASegment+8), "CHECKPOINT")
	case "mariadb":
		statements = append(statements, cards+fmt.Sprintf("(SELECT seq i FROM seq_1_to_%d) n", k.rows), "ANALYZE TABLE card_info")
	default:
		statements = append(statements, fmt.Sprintf("SET cte_max_recursion_depth = %d; ", k.rows)+
			cards+fmt.Sprintf("(WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < %d) SELECT i FROM s) n", k.rows), "ANALYZE TABLE card_info")
	}
	for _, statement := range statements {
		if _, err := k.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("fill the tables: %w", err)
		}
	}
	syscall.Sync()
	return nil
}

// audit returns the share of the eligible cards that have a receipt, and fails if one has two, or if
// the receipts disagree with the cards or the money.
func (k *bank) audit(ctx context.Context, spent int64) (share float64, err error) {
	var eligible, paid, overdue, money, receipts, cards, paidReceipts int64
	for query, dest := range map[string][]any{
		`SELECT count(CASE WHEN status = 0 THEN 1 END), count(CASE WHEN check_code >= 0 THEN 1 END), sum(overdue), sum(balance) FROM card_info`: {
			&eligible, &paid, &overdue, &money},
		`SELECT count(*), count(DISTINCT CAST(card_no AS DECIMAL(19))), sum(paid)
			FROM (SELECT card_no, 1 AS paid FROM card_succ UNION ALL SELECT card_no, 0 FROM card_fail) r`: {&receipts, &cards, &paidReceipts},
	} {
		if k.kind == postgres {
			query = strings.Replace(query, "DECIMAL(19)", "bigint", 1)
		}
		if err := k.QueryRowContext(ctx, query).Scan(dest...); err != nil {
			return 0, err
		}
	}
	want := -spent - paid*fee
	for i := 1; i <= k.rows; i++ {
		want += int64(i * 7919 % 10000)
	}
	share = float64(cards) / float64(eligible)
	if receipts != cards || paid != paidReceipts || paid+overdue != cards || money != want {
		err = fmt.Errorf("%d receipts for %d cards; %d cards paid, with %d receipts; %d are overdue; the money is off by %d", receipts, cards, paid, paidReceipts, overdue, money-want)
	}
	return share, err
}
