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

	"github.com/sidingdb/siding/internal/coord"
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

// startServer starts a server alone, or as the member id of an ensemble that peers describes.
func startServer(t *testing.T, id int, peers string) (Options, *stack.Process) {
	if _, err := os.Stat(debianJar); err != nil {
		t.Fatalf("%v: run `apt-get install libzookeeper-java default-jre-headless`", err)
	}
	dir, addr := t.TempDir(), stacktest.Addr(t)
	host, port, _ := net.SplitHostPort(addr)
	file := filepath.Join(dir, "zoo.cfg")
	settings := "dataDir=%s\nclientPortAddress=%s\nclientPort=%s\nadmin.enableServer=false\nforceSync=no\ntickTime=1000\n%s"
	must(t, os.WriteFile(file, fmt.Appendf(nil, settings, dir, host, port, peers), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "myid"), fmt.Append(nil, id), 0o600))
	java := exec.Command("java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", debianJar,
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", file)
	process, err := stack.StartProcess(java, filepath.Join(dir, "log"), syscall.SIGKILL)
	must(t, err)
	t.Cleanup(func() { process.End(syscall.SIGKILL) })
	return Options{Addrs: []string{addr}, Username: "siding", Password: "secret"}, process
}

func awaitSession(t *testing.T, options Options, process *stack.Process) (session coord.Session) {
	must(t, process.AwaitReady(t.Context(), func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		session, err = options.Dialer("probe")(ctx)
		return err
	}))
	t.Cleanup(session.Close)
	return session
}

func TestFollowerWithoutItsLeaderVouchesForNothing(t *testing.T) {
	t.Parallel()
	peers := "initLimit=600\nsyncLimit=600\n"
	for id := 1; id <= 2; id++ {
		_, election, _ := net.SplitHostPort(stacktest.Addr(t))
		peers += fmt.Sprintf("server.%d=%s:%s\n", id, stacktest.Addr(t), election)
	}
	options, follower := startServer(t, 1, peers)
	_, leader := startServer(t, 2, peers) // Of two new members, the higher leads.
	session := awaitSession(t, options, follower)
	leader.Signal(syscall.SIGSTOP)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	stacktest.Await(t, "a read that fails", func() bool {
		_, err := session.Get(ctx, "k")
		return err != nil
	})
	select {
	case <-session.Done():
	case <-ctx.Done():
		t.Fatal("the session has outlived its lease")
	}
}

func TestZooKeeper(t *testing.T) {
	t.Parallel()
	options, process := startServer(t, 1, "")
	awaitSession(t, options, process).Close()
	t.Run("a member without an address is passed by", func(t *testing.T) {
		some := options
		some.Addrs = []string{"not a name:1", options.Addrs[0]}
		session, err := some.Dialer("p")(t.Context())
		must(t, err)
		session.Close()
	})
	t.Run("keys belong to their user", func(t *testing.T) {
		other, err := Options{Addrs: options.Addrs}.Dialer("private")(t.Context())
		must(t, err)
		defer other.Close()
		must(t, other.Lease(t.Context(), "from/before", nil))
		owner, err := options.Dialer("private")(t.Context())
		must(t, err)
		defer owner.Close()
		must(t, owner.Lease(t.Context(), "k", nil))
		for _, key := range []string{"k", "from/before"} {
			if _, err := other.Get(t.Context(), key); !errors.Is(err, zk.ErrNoAuth) {
				t.Fatalf("without the password, %s gave %v", key, err)
			}
		}
	})
	// A frozen server is the harder way to go: it closes no connection.
	coordtest.Run(t, options.Dialer, func() { process.Signal(syscall.SIGSTOP) })
}
