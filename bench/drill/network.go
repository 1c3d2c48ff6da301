//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const insideVariable = "SIDING_DRILL_ISOLATED"

// hosts are the addresses of the agents and their servers. Clients connect from 127.0.0.1.
var hosts = []string{"127.0.0.11", "127.0.0.12", "127.0.0.13", "127.0.0.14"}

// isolated starts this program again in a new network namespace, and calls run there. So the drill
// can use fixed ports and change routing rules without touching the machine's own.
func isolated(ctx context.Context, run func() error) error {
	if os.Getenv(insideVariable) != "" {
		// Local addresses are looked up first of all, which leaves no place for a rule that drops them.
		if err := ip("link set lo up", "rule add pref 100 lookup local", "rule del pref 0"); err != nil {
			return err
		}
		return run()
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), insideVariable+"=1"), os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	if attr, uid, gid := cmd.SysProcAttr, os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make a network namespace, which needs root or user namespaces: %w", err)
	}
	return cmd.Wait()
}

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip, from the package iproute2: %w: %s", err, out)
	}
	return nil
}

// partition drops ("add") or lets through again ("del") all packets between a host and the others.
// Clients still reach both sides, which is the dangerous kind.
func partition(verb, host string) error {
	// A server that cannot connect from its own address tries again from the clients'. Those use no
	// port above 10000, and the cluster bus none below.
	rules := []string{"rule " + verb + " pref 10 from 127.0.0.1 to 127.0.0.8/29 ipproto tcp dport 10000-32000 blackhole"}
	for _, other := range hosts {
		if other != host {
			rules = append(rules,
				fmt.Sprintf("rule %s pref 10 from %s to %s blackhole", verb, host, other),
				fmt.Sprintf("rule %s pref 10 from %s to %s blackhole", verb, other, host))
		}
	}
	return ip(rules...)
}
