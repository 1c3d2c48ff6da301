package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
	"github.com/sidingdb/siding/internal/mysqlurl"
)

// A slotReport is one follower's place in its source's log.
type slotReport struct {
	config.Follower
	database.Slot
	// Error says why the source cannot be asked.
	Error string `json:"error,omitempty"`
}

func askSlots(ctx context.Context, c *config.Config, status ops.Status) []slotReport {
	all, err := newFollowers(c, false, nil)
	if err != nil {
		return []slotReport{{Error: err.Error()}}
	}
	all = slices.DeleteFunc(all, func(f *checkedFollower) bool {
		return slices.ContainsFunc(status.Captures, func(s rabbitmq.Status) bool { return s.Source == f.Source && s.Phase == mirror.Streaming }) ||
			slices.ContainsFunc(status.Mirrors, func(m mirror.Status) bool {
				return m.Source == f.Source && (m.Center == f.Center || c.Queued()) && m.Phase == mirror.Streaming
			})
	})
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	reports := make([]slotReport, len(all))
	all.each(func(i int, f *checkedFollower) {
		slot, err := f.source.Slot(ctx)
		if reports[i] = (slotReport{Follower: f.Follower, Slot: slot}); err != nil {
			reports[i].Error = err.Error()
		}
	})
	return reports
}

func isMySQL(c *config.Config, source string) bool { return mysqlurl.Is(string(c.Sources[source])) }

func (r slotReport) write(w io.Writer, c *config.Config) {
	text := r.ofPostgres()
	if isMySQL(c, r.Source) {
		text = r.ofMySQL()
	}
	fmt.Fprintf(w, "\n%s\n", title(findings{{Name: text}}.about(c, r.Source, r.Center)[0]))
}

func (r slotReport) ofPostgres() string {
	switch {
	case r.Error != "":
		return "The WAL that the source holds for Siding is unknown: " + oneLine(r.Error)
	case r.Slot.Name == "":
		return "The source has no replication slot of Siding's, and holds no WAL for it."
	case r.Lost:
		return fmt.Sprintf("The source has invalidated the slot %s. The mirror will make a new one and read the views again.", r.Slot.Name)
	case r.Active:
		return fmt.Sprintf("The slot %s is in use and holds %s of WAL.", r.Slot.Name, size(r.HeldBytes))
	default:
		return fmt.Sprintf("The slot %s is idle and holds %s of WAL.\nThat grows until the mirror streams again, or `siding mirror drop` removes the slot.",
			r.Slot.Name, size(r.HeldBytes))
	}
}

func (r slotReport) ofMySQL() string {
	switch {
	case r.Error != "":
		return "Siding's place in the binlog is unknown: " + oneLine(r.Error)
	case r.Slot.Name == "":
		return "The source has no bookmark of Siding's."
	case r.Lost:
		return fmt.Sprintf("The source no longer has the binlog of the bookmark %s. The mirror will read the views again.", r.Slot.Name)
	case r.Active:
		return fmt.Sprintf("The bookmark %s is in use.", r.Slot.Name)
	default:
		return fmt.Sprintf("The bookmark %s is idle in binlog %d.\nIf the source purges that before the mirror streams again, the views are read again.",
			r.Slot.Name, r.Acknowledged>>mirror.BinlogOffsetBits)
	}
}
