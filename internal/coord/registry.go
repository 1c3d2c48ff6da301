package coord

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	routingKey = "routing"
	membersDir = "members"
)

// CenterKey returns a key that each center has for itself.
func CenterKey(center, key string) string { return "centers/" + center + "/" + key }

// Routing is a center's published table of who owns what. The cluster remains the truth: the table tells
// processes when to look at it again, and operators who has.
type Routing struct {
	Version int64   `json:"version"`
	Groups  []Route `json:"groups"`
}

// A Route is one group and its hash slots.
type Route struct {
	Primary  string         `json:"primary"`
	Replicas []string       `json:"replicas"`
	Slots    []server.Range `json:"hash_slots"`
}

// ReadRouting returns a center's routing table. Its version is zero until one is published.
func ReadRouting(ctx context.Context, s Session, center string) (Routing, error) {
	table, _, err := Read[Routing](ctx, s, CenterKey(center, routingKey))
	return table, err
}

// Publish makes groups a center's routing table, unless they are already, and returns the table's version.
func Publish(ctx context.Context, s Session, center string, groups []Route) (int64, error) {
	key := CenterKey(center, routingKey)
	for {
		table, version, err := Read[Routing](ctx, s, key)
		if err != nil || reflect.DeepEqual(table.Groups, groups) {
			return table.Version, err
		}
		table = Routing{Version: table.Version + 1, Groups: groups}
		if _, err := Write(ctx, s, key, table, version); !errors.Is(err, ErrConflict) {
			return table.Version, err
		}
	}
}

// A Member is a live process.
type Member struct {
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	Version string `json:"version"`
	// Roles maps each role to the address on which it listens, if any.
	Roles map[string]string `json:"roles"`
	// Routing maps each center that the process works for to the version of the last routing table
	// that it has acted on.
	Routing map[string]int64 `json:"routing"`
}

// Self describes this process, which works for the given centers.
func Self(version string, roles map[string]string, centers ...string) Member {
	host, _ := os.Hostname() // it is only shown
	m := Member{Host: host, PID: os.Getpid(), Version: version, Roles: roles, Routing: map[string]int64{}}
	for _, center := range centers {
		m.Routing[center] = 0
	}
	return m
}

// Members lists the live processes.
func Members(ctx context.Context, s Session) ([]Member, error) {
	return ReadAll[Member](ctx, s, membersDir)
}

// A Refresher has a process read the topology of a center's grid again.
type Refresher func(ctx context.Context, center string) error

// Register keeps a member in the registry until ctx ends, through any outage of the coordinator.
// It calls refresh for each new routing table of its centers, and records the version once that has succeeded.
func Register(ctx context.Context, dial Dialer, m Member, refresh Refresher, log *slog.Logger) {
	m.Routing = maps.Clone(m.Routing)
	warned := false
	Keep(ctx, dial, func(ctx context.Context, s Session) error {
		warned = false
		return m.follow(ctx, s, refresh)
	}, func(err error) {
		switch {
		case warned:
		case errors.Is(err, ErrAbsent): // the usual state of a process on another host
			log.Info("not in the registry; serving does not depend on it", "reason", err)
		default:
			log.Warn("the coordinator is out of reach; serving goes on, and grid operations wait for it", "error", err)
		}
		warned = true
	})
}

func (m *Member) follow(ctx context.Context, s Session, refresh Refresher) error {
	// The key of an earlier session may linger until its lease runs out.
	key := membersDir + "/" + rand.Text()
	var mu sync.Mutex
	store := func(change func()) error {
		mu.Lock()
		defer mu.Unlock()
		change()
		return Lease(ctx, s, key, *m)
	}
	if err := store(func() {}); err != nil {
		return err
	}
	following, ctx := errgroup.WithContext(ctx)
	for _, center := range slices.Collect(maps.Keys(m.Routing)) {
		following.Go(func() error {
			return followRouting(ctx, s, center, refresh, func(version int64) error {
				return store(func() { m.Routing[center] = version })
			})
		})
	}
	<-ctx.Done()
	return following.Wait()
}

func followRouting(ctx context.Context, s Session, center string, refresh Refresher, taken func(version int64) error) error {
	for seen := int64(0); ; {
		entry, err := s.Watch(ctx, CenterKey(center, routingKey), seen)
		if err != nil {
			return err
		}
		table, err := Decode[Routing](entry)
		if err != nil {
			return err
		}
		if refresh(ctx, center) != nil {
			clock.Sleep(ctx, 500*time.Millisecond) // the grid is out of reach, which the registry shows as an old version
			continue
		}
		if seen, err = entry.Version, taken(table.Version); err != nil {
			return err
		}
	}
}
