package etcd

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/coord/coordtest"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEmbedded(t *testing.T) {
	t.Parallel()
	e := &Embedded{Dir: t.TempDir()}
	defer e.Close()
	coordtest.Run(t, e.Dialer, e.Close)
}

func TestEmbeddedFromOutside(t *testing.T) {
	t.Parallel()
	for name, below := range map[string]string{"a short path": "", "a path too long for a socket": strings.Repeat("long é%#", 20)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := &Embedded{Dir: filepath.Join(stacktest.Dir(t), below)}
			defer e.Close()
			absent := func() {
				t.Helper()
				if _, err := SocketDialer(e.Dir, "p")(t.Context()); !errors.Is(err, coord.ErrAbsent) {
					t.Fatalf("without a server, got %v", err)
				}
			}
			absent()
			s, err := e.Dialer("p")(t.Context())
			must(t, err)
			s.Close()
			coordtest.Run(t, func(product string) coord.Dialer { return SocketDialer(e.Dir, product) }, e.Close)
			absent()
		})
	}
}

func TestARestartSparesTheLeasesOfOtherProcesses(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	first := &Embedded{Dir: dir}
	s, err := first.Dialer("p")(ctx)
	must(t, err)
	s.Close()
	outsider, err := SocketDialer(dir, "p")(ctx)
	must(t, err)
	defer outsider.Close()
	must(t, outsider.Lease(ctx, "leader", nil))
	first.Close()

	second := &Embedded{Dir: dir}
	defer second.Close()
	s, err = second.Dialer("p")(ctx)
	must(t, err)
	defer s.Close()
	err = s.Lease(ctx, "leader", nil)
	select {
	case <-outsider.Done(): // the restart took longer than the lease
	default:
		if !errors.Is(err, coord.ErrConflict) {
			t.Fatalf("taking a live session's key gave %v", err)
		}
	}
}

func TestExternalWithTLSAndPassword(t *testing.T) {
	t.Parallel()
	ctx, cert, addr := t.Context(), stacktest.Cert(t), stacktest.Addr(t)
	config := ServerConfig(t.TempDir())
	config.ListenClientUrls = []url.URL{{Scheme: "https", Host: addr}}
	config.AdvertiseClientUrls = config.ListenClientUrls
	config.ClientTLSInfo = transport.TLSInfo{CertFile: cert.CertFile, KeyFile: cert.KeyFile}
	config.BcryptCost, config.UnsafeNoFsync = 4, true
	server, err := embed.StartEtcd(config)
	must(t, err)
	stop := sync.OnceFunc(server.Close)
	defer stop()
	<-server.Server.ReadyNotify()

	admin := v3client.New(server.Server)
	defer admin.Close()
	_, err = admin.UserAdd(ctx, "root", "secret")
	must(t, err)
	_, err = admin.UserGrantRole(ctx, "root", "root")
	must(t, err)
	_, err = admin.AuthEnable(ctx)
	must(t, err)

	options := Options{Addrs: []string{addr}, Username: "root", Password: "mistaken", TLS: cert.ClientConfig()}
	if _, err := options.Dialer("p")(ctx); err == nil || strings.Contains(err.Error(), "mistaken") {
		t.Fatalf("a wrong password gave %v", err)
	}
	options.Password = "secret"
	coordtest.Run(t, options.Dialer, stop)
}

func TestEmbeddedKeepsKeysButNotItsOwnLeases(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), t.TempDir()
	first := &Embedded{Dir: dir}
	s, err := first.Dialer("p")(ctx)
	must(t, err)
	_, err = s.CompareAndSet(ctx, "k", []byte("v"), 0)
	must(t, err)
	must(t, s.Lease(ctx, "leader", nil))
	first.Close()
	s.Close()

	second := &Embedded{Dir: dir}
	defer second.Close()
	s, err = second.Dialer("p")(ctx)
	must(t, err)
	defer s.Close()
	must(t, s.Lease(ctx, "leader", nil))
	if entry, err := s.Get(ctx, "k"); err != nil || string(entry.Value) != "v" {
		t.Fatalf("got %+v, %v", entry, err)
	}
}

func TestDamagedFilesAreAnError(t *testing.T) {
	t.Parallel()
	e := &Embedded{Dir: t.TempDir()}
	defer e.Close()
	must(t, os.MkdirAll(filepath.Join(e.Dir, "member", "snap"), 0o700))
	must(t, os.WriteFile(filepath.Join(e.Dir, "member", "snap", "db"), []byte(strings.Repeat("damage", 9999)), 0o600))
	for range 2 {
		if _, err := e.Dialer("p")(t.Context()); err == nil {
			t.Fatal("a damaged directory was opened")
		}
	}
}

func TestWatchOutlastsCompactionAndAFullServerNamesItsRemedy(t *testing.T) {
	t.Parallel()
	ctx, e := t.Context(), &Embedded{Dir: t.TempDir()}
	defer e.Close()
	s, err := e.Dialer("p")(ctx)
	must(t, err)
	defer s.Close()
	admin := v3client.New(e.server.Server)
	defer admin.Close()
	watched := make(chan error, 1)
	go func() {
		_, err := s.Watch(ctx, "k", 0)
		watched <- err
	}()
	revision, err := s.CompareAndSet(ctx, "other", nil, 0)
	must(t, err)
	_, err = admin.Compact(ctx, revision)
	must(t, err)
	_, err = s.CompareAndSet(ctx, "k", nil, 0)
	must(t, errors.Join(err, <-watched))

	_, err = e.server.Server.Alarm(ctx, &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: uint64(e.server.Server.MemberID()),
	})
	must(t, err)
	if _, err := s.CompareAndSet(ctx, "more", nil, 0); err == nil || !strings.Contains(err.Error(), "defrag") {
		t.Fatalf("got %v", err)
	}
}
