// Package etcd is the coordinator on etcd: an external cluster, or a server inside this process.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
)

// Options say where an etcd cluster is.
type Options struct {
	Addrs              []string
	Username, Password string
	TLS                *tls.Config
}

// Dialer opens sessions of a product.
func (o Options) Dialer(product string) coord.Dialer {
	return func(ctx context.Context) (coord.Session, error) {
		s, err := dial(ctx, clientv3.Config{
			Endpoints: o.Addrs, Username: o.Username, Password: o.Password, TLS: o.TLS,
			// Without these a member that falls silent keeps its share of the calls. gRPC pings no more often.
			DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: coord.LeaseTTL,
		}, product)
		if err != nil {
			return nil, fmt.Errorf("connect to etcd at %s: %w", strings.Join(o.Addrs, ","), err)
		}
		return s, nil
	}
}

func dial(ctx context.Context, config clientv3.Config, product string) (s *session, err error) {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, end)
	defer stop()
	config.Context, config.Logger = clientv3.WithRequireLeader(life), zap.NewNop() // for logging in
	client, err := clientv3.New(config)
	if err == nil {
		s, err = open(ctx, client, product)
	}
	if err != nil {
		end()
	}
	return s, err
}

type session struct {
	client *clientv3.Client
	root   string
	lease  clientv3.LeaseID
	end    context.CancelFunc
	done   chan struct{}
}

// open takes the client over.
func open(ctx context.Context, client *clientv3.Client, product string) (*session, error) {
	asked := time.Now()
	lease, err := led(ctx, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return client.Grant(ctx, int64(coord.LeaseTTL/time.Second))
	})
	if err != nil {
		_ = client.Close()
		return nil, explain(err)
	}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	s := &session{client: client, root: coord.Root(product), lease: lease.ID, end: end, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		coord.Renew(life, asked, s.renew)
	}()
	return s, nil
}

func (s *session) renew(ctx context.Context) error {
	_, err := led(ctx, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return s.client.KeepAliveOnce(ctx, s.lease)
	})
	return err
}

// led makes a call at a member that has a leader. The client takes the members in turn, and one that
// is cut off from the others would keep its share of the calls until they time out. Told to require a
// leader, it refuses them before they can have any effect.
func led[Reply any](ctx context.Context, call func(context.Context) (Reply, error)) (Reply, error) {
	const pause = 20 * time.Millisecond
	for began := time.Now(); ; {
		reply, err := call(clientv3.WithRequireLeader(ctx))
		if !errors.Is(err, rpctypes.ErrNoLeader) || time.Since(began) > coord.LeaseTTL || !clock.Sleep(ctx, pause) {
			return reply, err
		}
	}
}

// explain adds the remedy for the one fault that etcd runs into by itself: it keeps all history by default.
func explain(err error) error {
	if errors.Is(err, rpctypes.ErrNoSpace) {
		return fmt.Errorf("%w; run etcdctl's compact, defrag and alarm disarm, and give etcd --auto-compaction-retention 1h", err)
	}
	return err
}

func (s *session) Done() <-chan struct{} { return s.done }

func (s *session) Close() {
	s.end()
	<-s.done
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// Otherwise it runs out.
	_, _ = led(ctx, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) { return s.client.Revoke(ctx, s.lease) })
	_ = s.client.Close()
}

func (s *session) entry(kv *mvccpb.KeyValue) coord.Entry {
	return coord.Entry{Key: strings.TrimPrefix(string(kv.Key), s.root), Value: kv.Value, Version: kv.ModRevision}
}

func (s *session) read(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return led(ctx, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, s.root+key, options...)
	})
}

func (s *session) Get(ctx context.Context, key string) (coord.Entry, error) {
	entry, _, err := s.get(ctx, key)
	return entry, err
}

func (s *session) get(ctx context.Context, key string) (entry coord.Entry, revision int64, err error) {
	reply, err := s.read(ctx, key)
	if err != nil {
		return entry, 0, err
	}
	if entry.Key = key; len(reply.Kvs) > 0 {
		entry = s.entry(reply.Kvs[0])
	}
	return entry, reply.Header.Revision, nil
}

func (s *session) List(ctx context.Context, dir string) ([]coord.Entry, error) {
	reply, err := s.read(ctx, dir+"/", clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	entries := make([]coord.Entry, len(reply.Kvs))
	for i, kv := range reply.Kvs {
		entries[i] = s.entry(kv)
	}
	return entries, nil
}

func (s *session) CompareAndSet(ctx context.Context, key string, value []byte, version int64) (int64, error) {
	key = s.root + key
	return s.putIf(ctx, clientv3.Compare(clientv3.ModRevision(key), "=", version), clientv3.OpPut(key, string(value)))
}

func (s *session) Lease(ctx context.Context, key string, value []byte) error {
	key = s.root + key
	put := clientv3.OpPut(key, string(value), clientv3.WithLease(s.lease))
	_, err := s.putIf(ctx, clientv3.Compare(clientv3.ModRevision(key), "=", 0), put)
	if errors.Is(err, coord.ErrConflict) {
		_, err = s.putIf(ctx, clientv3.Compare(clientv3.LeaseValue(key), "=", s.lease), put)
	}
	return err
}

func (s *session) putIf(ctx context.Context, condition clientv3.Cmp, put clientv3.Op) (int64, error) {
	reply, err := led(ctx, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return s.client.Txn(ctx).If(condition).Then(put).Commit()
	})
	if err != nil {
		return 0, explain(err)
	}
	if !reply.Succeeded {
		return 0, coord.ErrConflict
	}
	return reply.Header.Revision, nil
}

func (s *session) Delete(ctx context.Context, key string) error {
	_, err := led(ctx, func(ctx context.Context) (*clientv3.DeleteResponse, error) { return s.client.Delete(ctx, s.root+key) })
	return err
}

func (s *session) Watch(ctx context.Context, key string, version int64) (coord.Entry, error) {
	for {
		entry, revision, err := s.get(ctx, key)
		if err != nil || entry.Version != version {
			return entry, err
		}
		// A member that is cut off from the others would otherwise keep the watch, and never report anything.
		watching, stop := context.WithCancel(clientv3.WithRequireLeader(ctx))
		<-s.client.Watch(watching, s.root+key, clientv3.WithRev(revision+1))
		stop()
	}
}
