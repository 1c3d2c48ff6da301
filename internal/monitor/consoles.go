package monitor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
)

// The coordinator's keys. The console that holds senderKey sends the alerts of the hosts under sightKey.
const (
	senderKey   = "alert-sender"
	sightKey    = "alert-sight"
	marksKey    = "alert-marks"
	consolesDir = "consoles"
)

// DirectoryName takes the place of a product's name in the keys that all products share. No product can have it.
const DirectoryName = "all-products"

// followCoordinator reads the registry, and agrees with the product's other consoles on alerts.
// Without a coordinator each console sends them: twice is better than never.
func (m *Monitor) followCoordinator(ctx context.Context) {
	self := coord.Self("", nil)
	coord.Keep(ctx, m.options.Coordinator, func(ctx context.Context, s coord.Session) error {
		for {
			asking, cancel := context.WithTimeout(ctx, askTimeout)
			members, err := coord.Members(asking, s)
			if err == nil {
				err = errors.Join(m.chooseSender(asking, s, self), m.shareMarks(asking, s))
			}
			if cancel(); err != nil {
				return err
			}
			m.learn(func(f *facts) { f.members, f.registered, f.coordinator = members, true, "" })
			if !clock.Sleep(ctx, interval) {
				return nil
			}
		}
	}, func(err error) {
		m.options.Alerts.DeferTo("")
		// A console on a host of its own has no way to an embedded coordinator, and never had.
		m.learn(func(f *facts) {
			if f.registered || !errors.Is(err, coord.ErrAbsent) {
				f.coordinator = err.Error()
			}
		})
	})
}

type sender struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	Dir  string `json:"dir"`
	URL  string `json:"url"`
}

func (m *Monitor) chooseSender(ctx context.Context, s coord.Session, self coord.Member) error {
	me := sender{self.Host, self.PID, m.options.Dir, m.options.Self.URL}
	holder, version, err := coord.Read[sender](ctx, s, senderKey)
	if err != nil {
		return err
	}
	if version == 0 {
		holder = me
		if err := coord.Lease(ctx, s, senderKey, me); errors.Is(err, coord.ErrConflict) {
			return nil
		} else if err != nil {
			return err
		}
	}
	theirs, version, err := coord.Read[sight](ctx, s, sightKey)
	if err != nil {
		return err
	}
	// The lease of this data directory's last process is as good as this one's.
	sends, own := holder.Host == me.Host && holder.Dir == me.Dir, m.sight(holder)
	// What goes wrong on a host that the sender cannot see is known only here.
	if !sends && theirs.Sender == holder && len(own.Places) > 0 && slices.Contains(theirs.Places, own.Places[0]) {
		m.options.Alerts.DeferTo(holder.Host + " (" + holder.URL + ")")
		return nil
	}
	m.options.Alerts.DeferTo("")
	if sends && (theirs.Sender != holder || !slices.Equal(theirs.Places, own.Places)) {
		if _, err := coord.Write(ctx, s, sightKey, own, version); !errors.Is(err, coord.ErrConflict) {
			return err
		}
	}
	return nil
}

// A sight lists the data directories whose figures a console has, its own first.
type sight struct {
	Sender sender   `json:"sender"`
	Places []string `json:"places"`
}

func (m *Monitor) sight(holder sender) sight {
	seen := sight{Sender: holder}
	for _, h := range m.Snapshot().Hosts {
		if h.Machine != nil {
			seen.Places = append(seen.Places, h.Hostname+":"+h.Dir)
		}
	}
	return seen
}

func (m *Monitor) shareMarks(ctx context.Context, s coord.Session) error {
	theirs, version, err := coord.Read[alert.Marks](ctx, s, marksKey)
	if err != nil {
		return err
	}
	if all := m.options.Alerts.Share(theirs); !all.Equal(theirs) {
		if _, err := coord.Write(ctx, s, marksKey, all, version); !errors.Is(err, coord.ErrConflict) {
			return err
		}
	}
	return nil
}

// followDirectory lists this console among those of all products, and reads the list.
func (m *Monitor) followDirectory(ctx context.Context) {
	coord.Keep(ctx, m.options.Directory, func(ctx context.Context, s coord.Session) error {
		if err := coord.Lease(ctx, s, consolesDir+"/"+rand.Text(), m.options.Self); err != nil {
			return err
		}
		for {
			products, err := coord.ReadAll[Product](ctx, s, consolesDir)
			if err != nil {
				return err
			}
			slices.SortFunc(products, func(a, b Product) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.URL, b.URL)) })
			products = slices.CompactFunc(products, func(a, b Product) bool { return a.Name == b.Name })
			if m.learn(func(f *facts) { f.products = products }); !clock.Sleep(ctx, 5*time.Second) {
				return nil
			}
		}
	}, func(err error) { m.options.Log.Debug("cannot list the other products", "error", err) })
}
