package coord

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	auditDir = "audit"
	// auditLimit is the number of events that are kept.
	auditLimit = 500
)

// An Event is a line of the audit log.
type Event struct {
	Number int64     `json:"number"`
	Time   time.Time `json:"time"`
	// By is who asked, in their own words.
	By   string `json:"by"`
	Text string `json:"text"`
}

// Events returns the audit log, oldest first.
func Events(ctx context.Context, s Session) ([]Event, error) { return ReadAll[Event](ctx, s, auditDir) }

// Record appends to the audit log, and drops what has become too old.
func Record(ctx context.Context, s Session, by, text string) error {
	const counterKey = "audit-count"
	for {
		count, version, err := Read[int64](ctx, s, counterKey)
		if err != nil {
			return err
		}
		count++
		if _, err = Write(ctx, s, counterKey, count, version); errors.Is(err, ErrConflict) {
			continue
		}
		if err == nil {
			_, err = Write(ctx, s, eventKey(count), Event{Number: count, Time: time.Now().UTC(), By: by, Text: text}, 0)
		}
		if err == nil && count > auditLimit {
			err = s.Delete(ctx, eventKey(count-auditLimit))
		}
		return err
	}
}

func eventKey(number int64) string { return fmt.Sprintf("%s/%012d", auditDir, number) }
