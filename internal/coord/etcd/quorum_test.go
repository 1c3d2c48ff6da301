package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// startCluster returns three members, of which the first does not lead, and their clients' addresses.
func startCluster(t *testing.T) (members []*embed.Etcd, addrs []string) {
	var configs []*embed.Config
	var peers []string
	for i := range 3 {
		c := ServerConfig(t.TempDir())
		c.Name, c.UnsafeNoFsync, c.ElectionMs = fmt.Sprint("m", i), true, 500
		c.ListenPeerUrls = []url.URL{{Scheme: "http", Host: stacktest.Addr(t)}}
		c.ListenClientUrls = []url.URL{{Scheme: "http", Host: stacktest.Addr(t)}}
		c.AdvertisePeerUrls, c.AdvertiseClientUrls = c.ListenPeerUrls, c.ListenClientUrls
		configs, peers = append(configs, c), append(peers, c.Name+"="+c.ListenPeerUrls[0].String())
	}
	for _, c := range configs {
		c.InitialCluster = strings.Join(peers, ",")
		member, err := embed.StartEtcd(c)
		must(t, err)
		t.Cleanup(func() {
			member.Server.HardStop() // There is nobody to hand the lead to.
			member.Close()
		})
		members = append(members, member)
	}
	for _, member := range members {
		<-member.Server.ReadyNotify()
	}
	if members[0].Server.Leader() == members[0].Server.MemberID() {
		slices.Reverse(members)
	}
	for _, member := range members {
		addrs = append(addrs, member.Clients[0].Addr().String())
	}
	return members, addrs
}

// A noticedStream tells when the server has set up a watch.
type noticedStream struct {
	grpc.ClientStream
	watching func()
}

func (s noticedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if _, is := message.(*etcdserverpb.WatchResponse); is {
		s.watching()
	}
	return err
}

func TestAMemberThatIsCutOffFromTheQuorumIsPassedOver(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	members, addrs := startCluster(t)
	watching := make(chan struct{})
	notice := sync.OnceFunc(func() { close(watching) })
	intercept := grpc.WithChainStreamInterceptor(func(
		ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		return noticedStream{stream, notice}, err
	})
	var s, confined *session
	for _, opened := range []**session{&s, &confined} {
		stacktest.Eventually(t, func() (err error) {
			*opened, err = dial(ctx, clientv3.Config{Endpoints: addrs[:1], DialOptions: []grpc.DialOption{intercept}}, "p")
			return err
		})
		defer (*opened).Close()
	}
	watched := make(chan error, 1)
	go func() {
		_, err := s.Watch(ctx, "k", 0)
		watched <- err
	}()
	<-watching
	s.client.SetEndpoints(addrs...)

	cut, other := members[0].Server, members[1].Server
	for _, member := range members[1:] {
		cut.CutPeer(member.Server.MemberID())
		member.Server.CutPeer(cut.MemberID())
	}
	stacktest.Await(t, "the loss of the leader", func() bool { return cut.Leader() == 0 && other.Leader() != 0 && other.Leader() != cut.MemberID() })
	term := other.Term()
	for name, call := range map[string]func() error{
		"renewal": func() error { return s.renew(ctx) },
		"read":    func() error { _, err := s.List(ctx, "dir"); return err },
		"write":   func() error { return s.Lease(ctx, "leader", nil) },
		"removal": func() error { return s.Delete(ctx, "other") },
	} {
		for range members {
			// A busy machine may cause an election, or let the lease run out.
			if err := call(); err != nil && other.Term() == term && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
				t.Errorf("a %s failed: %v", name, err)
			}
		}
	}
	stacktest.Eventually(t, func() error { _, err := s.client.Put(clientv3.WithRequireLeader(ctx), s.root+"k", ""); return err })
	must(t, <-watched)
	select {
	case <-confined.Done():
	case <-ctx.Done():
		t.Error("a session that has only that member goes on relying on its lease")
	}
}
