package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

const (
	// redialPause is how long a primary that could not be reached is left alone. It is short, so
	// that a server that is back is never locked out.
	redialPause = 50 * time.Millisecond
	// replicaPause is longer, since the primary takes the replica's reads meanwhile.
	replicaPause = time.Second
)

// errSetUp means that a server answers, but will not take the link as it is needed.
var errSetUp = errors.New("the server refused to set up the connection")

// A greeting says how to set up a link, and then holds what was learned on the way.
type greeting struct {
	laneKey
	access *grid.Options
	addr   string
	// primary is false for a replica, and for a server that is importing its first slot.
	primary, cluster bool

	serverID int64
	replicas int
}

// open returns a link that connects in the background, or nil if the node is down.
func (l *loop) open(ln *lane, n *node) *link {
	if l.now < n.downUntil || l.stopped {
		return nil
	}
	ctx, cancel := context.WithTimeout(l.proxy.life, l.options.ReplyTimeout)
	k := &link{loop: l, lane: ln, node: n, active: l.now, stopDial: cancel}
	l.links[k] = struct{}{}
	g := &greeting{laneKey: ln.laneKey, access: &n.routes.site.access, addr: n.addr, primary: n.primary, cluster: n.routes.topology.Cluster}
	l.proxy.tasks.Go(func() {
		defer cancel()
		conn, err := l.proxy.dial(ctx, g)
		l.do(func() { k.dialed(conn, g, err) })
	})
	return k
}

func (k *link) dialed(conn net.Conn, g *greeting, err error) {
	if k.closed {
		if err == nil {
			_ = conn.Close()
		}
		return
	}
	if err == nil {
		k.conn, err = k.loop.driver.attach(conn, k)
	}
	switch {
	case err == nil:
		k.serverID, k.replicas = g.serverID, g.replicas
		k.writable()
		return
	case errors.Is(err, errSetUp) && g.kind == confinedLane:
		k.refuse(err)
		return
	case g.kind == replicaLane && !g.primary:
		k.node.downUntil = k.loop.now + replicaPause
	default:
		k.node.downUntil = k.loop.now + redialPause
	}
	k.node.downReason = fmt.Sprintf("cannot connect to %s: %v", g.addr, err)
	k.ended(err)
}

// refuse fails the requests of a link that trying again would not mend.
func (k *link) refuse(err error) {
	k.close()
	reply := resp.AppendError(nil, unconfinable+": "+err.Error())
	for _, call := range k.calls {
		if c := call.client; c != nil && !c.closed {
			c.inFlight--
			c.complete(int(call.index), reply)
		}
	}
}

// dial returns a connection on which the server has answered, so that no write is handed to a
// frozen server's kernel.
func (p *Proxy) dial(ctx context.Context, g *greeting) (net.Conn, error) {
	conn, err := g.access.Dial(ctx, g.addr)
	if err != nil {
		return nil, err
	}
	if err := p.greet(ctx, conn, g); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (p *Proxy) greet(ctx context.Context, conn net.Conn, g *greeting) (err error) {
	// After an error, ask does nothing.
	ask := func(args ...string) (reply resp.Value) {
		if err != nil {
			return nil
		}
		if reply, err = grid.Exchange(ctx, conn, args...); err != nil {
			return nil
		}
		if refusal, refused := errors.AsType[resp.Error](reply.Err()); refused {
			// Only the code is passed on: some error replies quote the command's arguments.
			err = fmt.Errorf("%s got %s", args[0], refusal.Code())
			if refusal.Code() != "BUSY" && refusal.Code() != "LOADING" {
				err = fmt.Errorf("%w: %w", errSetUp, err)
			}
		}
		return reply
	}
	hello := ask("HELLO", strconv.Itoa(g.proto))
	g.serverID = field(hello, "id").Int()
	if !g.primary {
		role := ask("ROLE")
		g.replicas = role.Index(2).Len()
		// A replica that has not yet copied its primary would answer that keys do not exist.
		if err == nil && g.kind == replicaLane && string(role.Index(3).Bytes()) != "connected" {
			return errors.New("it does not follow a primary")
		}
	}
	switch {
	case g.kind == replicaLane && g.cluster:
		ask("READONLY")
	case g.kind == confinedLane:
		ask(g.confinement.create...)
		ask("AUTH", g.confinement.name, g.confinement.password)
		if err == nil {
			p.copyFunctions(ctx, g.addr)
		}
	}
	return err
}

// field returns the value that follows a name in a map, or in an array of names and values.
func field(pairs resp.Value, name string) resp.Value {
	for rest := pairs.Body(); len(rest) > 0; {
		var key, value resp.Value
		key, rest = resp.Cut(rest)
		if value, rest = resp.Cut(rest); string(key.Bytes()) == name {
			return value
		}
	}
	return nil
}
