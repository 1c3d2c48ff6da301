package proxy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// A family is a kind of subscription, named by what its commands have before "subscribe".
type family string

const (
	channels family = ""
	patterns family = "p"
	shards   family = "s"
)

func familyOf(cmd *command) family {
	return family(strings.TrimSuffix(strings.TrimSuffix(cmd.name, "subscribe"), "un"))
}

type subscription struct {
	family family
	name   string
}

func (s subscription) slot() int {
	if s.family == shards {
		return grid.Slot(s.name)
	}
	return homeSlot
}

// A subscriber holds a client's subscriptions, and renews them wherever their slots go. Its feeds
// speak RESP3, in which messages cannot be taken for replies. The servers' confirmations are ignored:
// a PING behind each change shows that it has taken effect.
type subscriber struct {
	// on has the feed that carries each subscription, which may be nil or closed.
	on     map[subscription]*link
	counts map[family]int
	feeds  map[*node]*link
	// stale says that some subscription may be on no feed or the wrong one. It is mended from notBefore.
	stale     bool
	notBefore time.Duration

	// confirmation answers the command in progress, once the feeds have. Messages that must follow it
	// are added to it if early is set.
	confirmation []byte
	early        bool
}

// appendConfirmation appends what a server says for each channel of a command. name is encoded.
func (c *client) appendConfirmation(dst []byte, cmd *command, name []byte) []byte {
	counts, kind := c.subscriber.counts, byte('*')
	count := counts[channels] + counts[patterns]
	if familyOf(cmd) == shards {
		count = counts[shards]
	}
	if c.proto == 3 {
		kind = '>'
	}
	dst = append(resp.AppendBulk(resp.AppendHeader(dst, kind, 3), cmd.name), name...)
	return resp.AppendInt(dst, int64(count))
}

// beginChange stalls the client until tendSubscriptions answers its command.
func (c *client) beginChange(cmd *command, early bool) *subscriber {
	if c.subscriber == nil {
		c.subscriber = &subscriber{on: map[subscription]*link{}, counts: map[family]int{}, feeds: map[*node]*link{}}
	}
	c.begin(cmd, noSlot)
	c.stalled, c.subscriber.early = true, early
	c.wake()
	return c.subscriber
}

func (c *client) subscribe(in *invocation) bool {
	s, f := c.beginChange(in.command, true), familyOf(in.command)
	for _, name := range in.args[1:] {
		sub := subscription{f, string(name)}
		if _, known := s.on[sub]; !known {
			s.counts[f]++
			c.place(sub)
		}
		s.confirmation = c.appendConfirmation(s.confirmation, in.command, resp.AppendBulk(nil, name))
	}
	return true
}

func (c *client) unsubscribe(in *invocation) bool {
	s, f := c.beginChange(in.command, false), familyOf(in.command)
	names := texts(in.args[1:])
	if len(names) == 0 {
		for sub := range s.on {
			if sub.family == f {
				names = append(names, sub.name)
			}
		}
		slices.Sort(names)
	}
	if len(names) == 0 {
		s.confirmation = c.appendConfirmation(nil, in.command, c.null())
	}
	for _, name := range names {
		sub := subscription{f, name}
		if k, known := s.on[sub]; known {
			delete(s.on, sub)
			s.counts[f]--
			k.change(sub, "unsubscribe")
		}
		s.confirmation = c.appendConfirmation(s.confirmation, in.command, resp.AppendBulk(nil, name))
	}
	return true
}

// change sends a change of subscription, unless the feed is gone.
func (k *link) change(sub subscription, verb string) {
	if k != nil && !k.closed {
		from := len(k.log)
		k.log = resp.AppendCommand(resp.AppendCommand(k.log, string(sub.family)+verb, sub.name), "PING")
		k.enqueue(nil, 0, 0, from)
	}
}

// place puts a subscription on the feed from its slot's owner.
func (c *client) place(sub subscription) {
	l, s := c.loop, c.subscriber
	n, old := l.owner(sub.slot()), s.on[sub]
	if old != nil && !old.closed && old.node == n {
		return
	}
	s.on[sub] = nil
	old.change(sub, "unsubscribe")
	k := s.feeds[n]
	if k == nil {
		if k = l.open(l.lane(laneKey{kind: primaryLane, proto: 3}), n); k == nil {
			s.stale, s.notBefore = true, l.now+redialPause
			return
		}
		k.borrower, k.feed, s.feeds[n] = c, true, k
	}
	s.on[sub] = k
	k.change(sub, "subscribe")
}

// renew puts every subscription where it belongs, and closes the feeds that are left without one.
func (c *client) renew() {
	s, used := c.subscriber, map[*link]bool{}
	s.stale = false
	for sub := range s.on {
		c.place(sub)
		used[s.on[sub]] = true
	}
	for n, k := range s.feeds {
		if !used[k] {
			delete(s.feeds, n)
			k.close()
		}
	}
}

func (c *client) tendSubscriptions() {
	l, s := c.loop, c.subscriber
	if s.stale && l.now >= s.notBefore {
		c.renew()
	}
	if s.stale {
		c.wakeLater()
	}
	if s.confirmation == nil {
		return
	}
	busy := slices.ContainsFunc(slices.Collect(maps.Values(s.feeds)), func(k *link) bool { return len(k.calls) > 0 })
	reply := s.confirmation
	switch {
	case s.stale && s.early && l.now-c.requests[0].start > l.options.FailoverWait:
		// The client's count of its subscriptions would no longer match.
		reply, c.quitting = unavailable("no server takes the subscription"), true
		c.unsubscribeAll()
	case busy || s.stale && s.early:
		return
	case len(s.on) == 0:
		c.unsubscribeAll()
	}
	s.confirmation, s.early = nil, false
	c.complete(0, reply)
}

// pushed takes what a feed says unasked.
func (c *client) pushed(k *link, push resp.Value) {
	s, kind := c.subscriber, push.Index(0).Bytes()
	switch string(kind) {
	case "message", "pmessage", "smessage":
	case "sunsubscribe": // A server says so by itself when the channel's slot leaves it.
		if sub := (subscription{shards, string(push.Index(1).Bytes())}); s.on[sub] == k {
			s.on[sub], s.stale = nil, true
			c.loop.proxy.suspectTopology()
			c.wakeLater()
		}
		return
	default:
		return
	}
	if c.unread()+len(s.confirmation)+len(push) > c.loop.options.MaxOutput {
		c.dropSubscriber()
		return
	}
	dst := &c.out
	if s.early {
		dst = &s.confirmation
	}
	from := len(*dst)
	if *dst = append(*dst, push...); c.proto == 2 {
		(*dst)[from] = '*'
	}
	c.wake()
}

// dropSubscriber closes a client that would otherwise miss a message unawares.
func (c *client) dropSubscriber() {
	c.loop.options.Log.Warn("closing a subscriber that cannot keep up", "addr", c.addr)
	c.close()
}

func (c *client) unsubscribeAll() {
	if s := c.subscriber; s != nil {
		c.subscriber = nil
		for _, k := range s.feeds {
			k.close()
		}
	}
}
