package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/coord"
)

// A lease keeps out only the controllers of its own coordinator, and each host has an embedded one of
// its own. So a controller at work also wears its coordinator's badge, as the name of its connections.
const (
	badgePrefix = "siding-controller-"
	// rivalIdle outlasts a step's silences, and is below retryFor: a dead host's connections linger.
	rivalIdle = 20 * time.Second
)

func badgeOf(ctx context.Context, s coord.Session, key string) (string, error) {
	badge, version, err := coord.Read[string](ctx, s, key)
	if err == nil && version == 0 {
		badge = badgePrefix + rand.Text()
		_, err = coord.Write(ctx, s, key, badge, 0)
	}
	return badge, err
}

// excludeRivals fails if another coordinator's controller is in a step, and has those fail until the
// run is closed. A grid that cannot be asked is left to the step.
func (r *run) excludeRivals(ctx context.Context, badge string) error {
	state, _ := r.observe(ctx)
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for _, conn := range r.primaries(state) {
		_ = conn.Run(ctx, "CLIENT", "SETNAME", badge)
		clients, _ := conn.Text(ctx, "CLIENT", "LIST", "TYPE", "normal")
		for line := range strings.Lines(clients) {
			name := clientField(line, "name")
			if idle, _ := time.ParseDuration(clientField(line, "idle") + "s"); strings.HasPrefix(name, badgePrefix) && name != badge && idle < rivalIdle {
				return fmt.Errorf("a controller at %s is changing this grid, and has another coordinator; "+
					"stop one of the two, or give both the same etcd or ZooKeeper", clientField(line, "addr"))
			}
		}
	}
	return nil
}

func clientField(line, name string) string {
	_, rest, _ := strings.Cut(line, " "+name+"=")
	value, _, _ := strings.Cut(rest, " ")
	return value
}
