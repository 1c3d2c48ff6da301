//go:build zookeeper

package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/sidingdb/siding/internal/coord/coordtest"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

const debianJar = "/usr/share/java/zookeeper.jar"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T) (Options, *stack.Process) {
	if _, err := os.Stat(debianJar); err != nil {
		t.Fatalf("%v: run `apt-get install libzookeeper-java default-jre-headless`", err)
	}
	dir, addr := t.TempDir(), stacktest.Addr(t)
	host, port, _ := net.SplitHostPort(addr)
	file := filepath.Join(dir, "zoo.cfg")
	settings := "dataDir=%s\nclientPortAddress=%s\nclientPort=%s\nadmin.enableServer=false\nforceSync=no\ntickTime=1000\n"
	must(t, os.WriteFile(file, fmt.Appendf(nil, settings, dir, host, port), 0o600))
	java := exec.Command("java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", debianJar,
		"org.apache.zookeeper.server.ZooKeeperServerMain", file)
	process, err := stack.StartProcess(java, filepath.Join(dir, "log"), syscall.SIGKILL)
	must(t, err)
	t.Cleanup(func() { process.End(syscall.SIGKILL) })

	options := Options{Addrs: []string{addr}, Username: "siding", Password: "secret"}
	must(t, process.AwaitReady(t.Context(), func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		session, err := options.Dialer("probe")(ctx)
		if err == nil {
			session.Close()
		}
		return err
	}))
	return options, process
}

func TestZooKeeper(t *testing.T) {
	options, process := startServer(t)
	t.Run("keys belong to their user", func(t *testing.T) {
		owner, err := options.Dialer("private")(t.Context())
		must(t, err)
		defer owner.Close()
		must(t, owner.Lease(t.Context(), "k", nil))
		other, err := Options{Addrs: options.Addrs}.Dialer("private")(t.Context())
		must(t, err)
		defer other.Close()
		if _, err := other.Get(t.Context(), "k"); !errors.Is(err, zk.ErrNoAuth) {
			t.Fatalf("without the password, got %v", err)
		}
	})
	// A frozen server is the harder way to go: it closes no connection.
	coordtest.Run(t, options.Dialer, func() { process.Signal(syscall.SIGSTOP) })
}
