// Package zookeeper is the coordinator on ZooKeeper.
package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/sidingdb/siding/internal/coord"
)

// Options say where an ensemble is. With a user name, the product's keys are that user's alone.
type Options struct {
	Addrs              []string
	Username, Password string
}

type session struct {
	conn *zk.Conn
	root string
	acl  []zk.ACL
	life context.Context
	end  context.CancelFunc
}

// Dialer opens sessions of a product.
func (o Options) Dialer(product string) coord.Dialer {
	return func(ctx context.Context) (coord.Session, error) {
		s, err := o.dial(ctx, product)
		if err != nil {
			return nil, fmt.Errorf("connect to ZooKeeper at %s: %w", strings.Join(o.Addrs, ","), err)
		}
		return s, nil
	}
}

func (o Options) dial(ctx context.Context, product string) (_ *session, err error) {
	s := &session{root: coord.Root(product), acl: zk.WorldACL(zk.PermAll)}
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	// The client drops a silent connection within the time-out that the server has granted, which may
	// be shorter than ours. Ending the session there is simpler than knowing for how long it may still be trusted.
	connected, established := context.WithCancel(ctx)
	defer established()
	hadSession := false
	onEvent := func(event zk.Event) {
		switch {
		case event.Type != zk.EventSession:
		case event.State == zk.StateHasSession:
			hadSession = true
			established()
		case event.State == zk.StateDisconnected && hadSession:
			s.end()
		}
	}
	var asked time.Time
	if s.conn, _, err = zk.Connect(o.Addrs, coord.LeaseTTL,
		zk.WithEventCallback(onEvent), zk.WithHostProvider(new(members)), zk.WithLogger(log.New(io.Discard, "", 0))); err != nil {
		s.end()
		return nil, err
	}
	context.AfterFunc(s.life, s.conn.Close)
	<-connected.Done()
	err = s.call(ctx, func() error {
		asked = time.Now()
		return cmp.Or(o.logIn(s), s.sync())
	})
	if err != nil {
		s.Close()
		return nil, err
	}
	// A follower that has lost its leader goes on answering pings for longer than a session lasts.
	go func() {
		defer s.end()
		coord.Renew(s.life, asked, func(ctx context.Context) error { return s.call(ctx, s.sync) })
	}()
	return s, nil
}

func (o Options) logIn(s *session) error {
	if o.Username != "" {
		if err := s.conn.AddAuth("digest", []byte(o.Username+":"+o.Password)); err != nil {
			return err
		}
	}
	// Any user may add a product there, and none may take another's away.
	if err := s.makeDir("/siding", zk.WorldACL(zk.PermRead|zk.PermCreate)); err != nil || o.Username == "" {
		return err
	}
	s.acl = zk.AuthACL(zk.PermAll)
	return s.lock(path.Clean(s.root))
}

// lock gives the user a tree that was made without a password. Its root goes last, and so marks it as done.
func (s *session) lock(node string) error {
	acl, _, err := s.conn.GetACL(node)
	if err != nil || !slices.Equal(acl, zk.WorldACL(zk.PermAll)) {
		return ignore(err, zk.ErrNoNode)
	}
	names, _, err := s.conn.Children(node)
	for _, name := range names {
		err = errors.Join(err, s.lock(node+"/"+name))
	}
	if err == nil {
		_, err = s.conn.SetACL(node, s.acl, -1)
	}
	return ignore(err, zk.ErrNoNode)
}

// sync goes through the leader. It comes before each read, which a follower answers from its own copy.
func (s *session) sync() error {
	_, err := s.conn.Sync("/")
	return err
}

func (s *session) Done() <-chan struct{} { return s.life.Done() }

func (s *session) Close() {
	s.end()
	s.conn.Close()
}

// call runs requests, which take no context, until ctx ends. What they write to must not be read
// after an error.
func (s *session) call(ctx context.Context, requests func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() { result <- requests() }()
	select {
	case err := <-result:
		if errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zk.ErrBadVersion) {
			return coord.ErrConflict
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) Get(ctx context.Context, key string) (coord.Entry, error) {
	if err := s.call(ctx, s.sync); err != nil {
		return coord.Entry{}, err
	}
	return s.get(ctx, key)
}

func (s *session) get(ctx context.Context, key string) (coord.Entry, error) {
	entry := coord.Entry{Key: key}
	err := s.call(ctx, func() error {
		value, stat, err := s.conn.Get(s.root + key)
		if err == nil {
			// A node's own version starts again when it is recreated; the transaction ID does not.
			entry.Value, entry.Version = value, stat.Mzxid
		}
		return ignore(err, zk.ErrNoNode)
	})
	if err != nil {
		return coord.Entry{}, err
	}
	return entry, nil
}

func (s *session) List(ctx context.Context, dir string) ([]coord.Entry, error) {
	var names []string
	if err := s.call(ctx, func() (err error) {
		if err = s.sync(); err == nil {
			names, _, err = s.conn.Children(s.root + dir)
		}
		return ignore(err, zk.ErrNoNode)
	}); err != nil {
		return nil, err
	}
	slices.Sort(names)
	var entries []coord.Entry
	for _, name := range names {
		entry, err := s.get(ctx, dir+"/"+name)
		if err != nil {
			return nil, err
		}
		if entry.Version != 0 {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func (s *session) CompareAndSet(ctx context.Context, key string, value []byte, version int64) (int64, error) {
	var written *zk.Stat
	if err := s.call(ctx, func() (err error) {
		if version == 0 {
			written, err = s.create(s.root+key, value, zk.FlagPersistent)
		} else {
			written, err = s.setIf(s.root+key, value, func(stat *zk.Stat) bool { return stat.Mzxid == version })
		}
		return err
	}); err != nil {
		return 0, err
	}
	return written.Mzxid, nil
}

func (s *session) Lease(ctx context.Context, key string, value []byte) error {
	return s.call(ctx, func() error {
		_, err := s.create(s.root+key, value, zk.FlagEphemeral)
		if errors.Is(err, zk.ErrNodeExists) {
			_, err = s.setIf(s.root+key, value, func(stat *zk.Stat) bool { return stat.EphemeralOwner == s.conn.SessionID() })
		}
		return err
	})
}

// create sets the value apart, in the same transaction, because only that returns its version.
func (s *session) create(node string, value []byte, flags int32) (*zk.Stat, error) {
	if err := s.makeDir(path.Dir(node), s.acl); err != nil {
		return nil, err
	}
	replies, err := s.conn.Multi(
		&zk.CreateRequest{Path: node, Acl: s.acl, Flags: flags},
		&zk.SetDataRequest{Path: node, Data: value, Version: 0})
	if err != nil {
		return nil, err
	}
	return replies[1].Stat, nil
}

func (s *session) makeDir(dir string, acl []zk.ACL) error {
	exists, _, err := s.conn.Exists(dir)
	if exists || err != nil {
		return err
	}
	if err := s.makeDir(path.Dir(dir), acl); err != nil {
		return err
	}
	_, err = s.conn.Create(dir, nil, zk.FlagPersistent, acl)
	return ignore(err, zk.ErrNodeExists)
}

func (s *session) setIf(node string, value []byte, condition func(*zk.Stat) bool) (*zk.Stat, error) {
	if err := s.sync(); err != nil {
		return nil, err
	}
	exists, stat, err := s.conn.Exists(node)
	if err != nil {
		return nil, err
	}
	if exists && condition(stat) {
		if stat, err = s.conn.Set(node, value, stat.Version); !errors.Is(err, zk.ErrNoNode) {
			return stat, err
		}
	}
	return nil, coord.ErrConflict
}

func (s *session) Delete(ctx context.Context, key string) error {
	return s.call(ctx, func() error { return ignore(s.conn.Delete(s.root+key, -1), zk.ErrNoNode) })
}

func (s *session) Watch(ctx context.Context, key string, version int64) (coord.Entry, error) {
	for {
		var changed <-chan zk.Event
		if err := s.call(ctx, func() (err error) {
			_, _, changed, err = s.conn.ExistsW(s.root + key)
			return err
		}); err != nil {
			return coord.Entry{}, err
		}
		if entry, err := s.Get(ctx, key); err != nil || entry.Version != version {
			return entry, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
