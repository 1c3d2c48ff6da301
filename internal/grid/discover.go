package grid

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
)

// hedgeDelay is how long a server may take to describe the grid before the next is asked as well.
const hedgeDelay = 200 * time.Millisecond

// discover returns the topology according to the first server that answers. known may be nil.
func (o Options) discover(ctx context.Context, known *Topology) (*Topology, error) {
	addrs := o.informants(known)
	if len(addrs) == 0 {
		return nil, errors.New("no address is given")
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	found, failed := make(chan *Topology, len(addrs)), make(chan error, len(addrs))
	var failures []error
	for asked := 0; len(failures) < len(addrs); {
		var hedge <-chan time.Time
		if asked < len(addrs) {
			addr := addrs[asked]
			asked++
			hedge = time.After(hedgeDelay)
			asking.Go(func() {
				if t, err := o.describe(ctx, addr, known); err != nil {
					failed <- serverError(addr, err)
				} else {
					found <- t
				}
			})
		}
		select {
		case t := <-found:
			return t, nil
		case err := <-failed:
			failures = append(failures, err)
		case <-hedge:
		}
	}
	return nil, errors.Join(failures...)
}

// informants lists the servers to ask, in order. A cluster's are shuffled, so that one that is cut
// off from the rest is not believed for long. A single server is kept for as long as it answers.
func (o Options) informants(known *Topology) []string {
	var addrs []string
	if known != nil && known != unreached {
		for _, group := range known.Groups {
			addrs = append(addrs, group.Primary)
			if known.Cluster {
				addrs = append(addrs, group.Replicas...)
			}
		}
		rand.Shuffle(len(addrs), func(i, j int) { addrs[i], addrs[j] = addrs[j], addrs[i] })
	}
	for _, addr := range o.Addrs {
		if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// describe asks one server, on a connection of its own: the shared one may be what is stuck.
func (o Options) describe(ctx context.Context, addr string, known *Topology) (*Topology, error) {
	ctx, cancel := context.WithTimeout(ctx, SilenceLimit)
	defer cancel()
	socket, err := o.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	slots, err := Exchange(ctx, socket, "CLUSTER", "SLOTS")
	if err != nil {
		return nil, err
	}
	switch refusal := slots.Err(); {
	case refusal == nil:
		members, err := readNodes(ctx, socket)
		if err != nil {
			return nil, err
		}
		t, accused, err := parseCluster(slots, members, addr)
		if err == nil {
			o.dropFailed(ctx, t, known, accused)
		}
		return t, err
	case strings.HasPrefix(refusal.Error(), "NOAUTH"):
		return nil, fmt.Errorf("%w Give the grid's password", refusal)
	case !server.NotClustered(refusal):
		return nil, refusal
	case known != nil && known.Cluster:
		return nil, errors.New("it is no longer part of a cluster")
	}
	role, err := Exchange(ctx, socket, "ROLE")
	if err = errors.Join(err, role.Err()); err != nil {
		return nil, err
	}
	return parseRole(role, addr)
}

func readNodes(ctx context.Context, socket net.Conn) (server.Nodes, error) {
	nodes, err := Exchange(ctx, socket, "CLUSTER", "NODES")
	if err = errors.Join(err, nodes.Err()); err != nil {
		return nil, err
	}
	return server.ParseNodes(string(nodes.Bytes()))
}
