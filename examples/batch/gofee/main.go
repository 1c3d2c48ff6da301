// Command gofee charges the annual fee with a Go function, because the check code needs a key that the
// database must not see:
//
//	SIDING_DB=postgres://localhost/bank CHECK_KEY=secret go run ./examples/batch/gofee
package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"

	"github.com/sidingdb/siding/batch"
)

const fee = 1000

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	report, err := charge(ctx, os.Getenv("SIDING_DB"), []byte(os.Getenv("CHECK_KEY")))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s is %s: %s\n", report.Name, report.State, report.Totals)
}

func charge(ctx context.Context, url string, key []byte) (batch.Report, error) {
	if len(key) == 0 {
		return batch.Report{}, errors.New("set CHECK_KEY to the key of the check codes")
	}
	db, err := batch.Open(url)
	if err != nil {
		return batch.Report{}, err
	}
	defer db.Close()
	return db.Run(ctx, batch.Job{
		Name:    "annual-fee-2027",
		Table:   "card_info",
		Where:   "status = 0",
		Columns: []string{"card_no", "balance", "accumulated"},
		Totals:  []string{"succeeded", "failed"},
		Assert:  []string{"succeeded + failed = rows"},
		Func: func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
			return chargeChunk(ctx, tx, rows, key)
		},
	}, batch.Options{Log: slog.Default()})
}

func chargeChunk(ctx context.Context, tx *batch.Tx, rows []batch.Row, key []byte) error {
	var succeeded, failed [][]any
	var debits, marks []batch.Change
	for _, row := range rows {
		var card string
		var balance, accumulated int64
		if err := row.Scan(&card, &balance, &accumulated); err != nil {
			return err
		}
		if balance < fee {
			failed, marks = append(failed, []any{card, fee, balance}), append(marks, batch.Change{Row: row, Values: []any{1}})
			continue
		}
		succeeded = append(succeeded, []any{card, fee, balance - fee})
		debits = append(debits, batch.Change{Row: row, Values: []any{balance - fee, accumulated + balance, checkCode(key, card, balance-fee)}})
	}
	tx.Add("succeeded", int64(len(succeeded)))
	tx.Add("failed", int64(len(failed)))
	receipt := []string{"card_no", "fee", "balance"}
	return errors.Join(
		tx.Insert(ctx, "card_succ", receipt, succeeded),
		tx.Insert(ctx, "card_fail", receipt, failed),
		tx.Update(ctx, []string{"balance", "accumulated", "check_code"}, debits),
		tx.Update(ctx, []string{"overdue"}, marks))
}

func checkCode(key []byte, card string, balance int64) int64 {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s:%d", card, balance)
	return int64(binary.BigEndian.Uint64(mac.Sum(nil)) >> 1)
}
