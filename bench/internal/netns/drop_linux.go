package netns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sidingdb/siding/internal/clock"
)

// lookInterval is how long a new connection of a silenced process can work.
const lookInterval = 100 * time.Millisecond

// change adds or deletes a rule that drops packets for each selector.
func change(verb string, selectors []string) error {
	var commands []string
	for _, selector := range selectors {
		commands = append(commands, "rule "+verb+" pref 10 "+selector+" blackhole")
	}
	return ip(commands...)
}

// Partition drops all packets between one of a grid's hosts and the others, until heal is called. Clients,
// which connect from 127.0.0.1, still reach both sides: that is the dangerous kind.
func Partition(host string, hosts []string) (heal func() error, err error) {
	var selectors []string
	for _, other := range hosts {
		// A server that cannot connect from its own address tries again from the clients'. Those use no
		// port above 10000, and the cluster bus none below.
		selectors = append(selectors, "from 127.0.0.1 to "+other+" ipproto tcp dport 10000-32000")
		if other != host {
			selectors = append(selectors, "from "+host+" to "+other, "from "+other+" to "+host)
		}
	}
	return func() error { return change("del", selectors) }, change("add", selectors)
}

// Silence drops the packets of those connections of a process that chosen picks, until ctx ends. No rule
// can name a process, so its new connections work until they are noticed.
func Silence(ctx context.Context, pid int, chosen func(local, remote net.IP) bool) (err error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	process, err := fs.Proc(pid)
	if err != nil {
		return err
	}
	var known, dropped []string
	defer func() { err = errors.Join(err, change("del", dropped)) }()
	for more := true; more; more = clock.Sleep(ctx, lookInterval) {
		open, err := process.FileDescriptorTargets()
		if err != nil {
			return err
		}
		if slices.Equal(open, known) {
			continue
		}
		known = open
		sockets, err := fs.NetTCP() //nolint:staticcheck // It is slow on hosts with many sockets, and a namespace has few.
		if err != nil {
			return err
		}
		before := len(dropped)
		for _, s := range sockets {
			if s.RemPort == 0 || !chosen(s.LocalAddr, s.RemAddr) || !slices.Contains(open, fmt.Sprintf("socket:[%d]", s.Inode)) {
				continue
			}
			const flow = "from %s to %s ipproto tcp sport %d dport %d"
			if out := fmt.Sprintf(flow, s.LocalAddr, s.RemAddr, s.LocalPort, s.RemPort); !slices.Contains(dropped, out) {
				dropped = append(dropped, out, fmt.Sprintf(flow, s.RemAddr, s.LocalAddr, s.RemPort, s.LocalPort))
			}
		}
		if err := change("add", dropped[before:]); err != nil {
			return err
		}
	}
	return nil
}
