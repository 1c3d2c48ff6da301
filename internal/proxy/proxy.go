// Package proxy makes the grid look like one Redis server.
//
// Each loop is a state machine under one mutex: bytes from clients and servers go in, and bytes for
// them come out through transports that never block. Drivers feed it, by epoll on Linux and by
// goroutines for TLS and elsewhere. What must block, such as dialing or asking every group, runs in a
// goroutine and hands its result to the loop.
//
// A client's commands are sent in batches (batch.go) over links to servers that clients share
// (link.go), which hold back the replies to writes until replicas have them (confirm.go).
// Order rests on one rule: whenever a command could overtake an earlier one, the client stalls
// until its batch has been answered.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
)

// A Proxy serves Redis clients from one grid, and reads views from those of other centers too.
type Proxy struct {
	options Options
	// site is the proxy's own grid. sites is parallel to the centers of Options.Traffic.
	*site
	sites    []*site
	commands *commandTable
	accounts []*account
	// version is the Redis version that the grid's servers claim.
	version  string
	started  time.Time
	listener net.Listener
	loops    []*loop

	// life ends once the clients are gone, and with it every goroutine in tasks.
	life  context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup
	// lagging asks for a look at the replicas.
	lagging clock.Bell

	directory directory
	scripts   scriptCache
	slowLog   slowLog
	// functions is held while libraries are changed or copied.
	functions sync.Mutex

	clients  atomic.Int64
	lastID   atomic.Int64
	rejected atomic.Int64
	// freed counts the bytes of buffers dropped since memory was last returned to the system.
	freed atomic.Int64
}

// New reads the grid's topology, commands and views. ctx bounds only that. It takes over a listener
// for plain TCP, and closes it if it fails. Otherwise Serve must be called, to release what New takes.
func New(ctx context.Context, listener net.Listener, options Options) (*Proxy, error) {
	p := &Proxy{options: options.withDefaults(), listener: listener, started: time.Now()}
	p.lagging = clock.NewBell()
	p.accounts = newAccounts(options.Users)
	p.directory = directory{absences: map[string]int{}, confinements: map[string]*confinement{}}
	informant, err := p.connect(ctx)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	p.life, p.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := p.start(ctx, informant); err != nil {
		p.stop()
		return nil, err
	}
	return p, nil
}

// connect gives the proxy its grid and its views, and returns a grid to learn the commands from.
func (p *Proxy) connect(ctx context.Context) (*grid.Client, error) {
	if p.options.Traffic != nil {
		return p.connectAcross(ctx), nil
	}
	client, err := grid.Connect(ctx, p.options.Grid)
	if err != nil {
		return nil, err
	}
	p.site = newSite(p.options.Grid, client)
	ctx, cancel := context.WithTimeout(ctx, grid.SilenceLimit)
	defer cancel()
	if _, err := p.readViews(ctx); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

func (p *Proxy) start(ctx context.Context, informant *grid.Client) error {
	ctx, cancel := context.WithTimeout(ctx, grid.SilenceLimit)
	defer cancel()
	table, err := informant.Command(ctx, homeSlot, "COMMAND")
	if err != nil {
		return fmt.Errorf("read the grid's commands: %w", err)
	}
	p.commands = newCommandTable(table)
	info, err := informant.Command(ctx, homeSlot, "INFO", "server")
	if err != nil {
		return fmt.Errorf("read the grid's version: %w", err)
	}
	p.version = infoField(info, "redis_version")
	for range p.options.Threads {
		l := newLoop(p)
		if l.driver, err = newDriver(l); err != nil {
			return fmt.Errorf("start an event loop: %w", err)
		}
		p.loops = append(p.loops, l)
		p.tasks.Go(func() { l.driver.run(p.life) })
	}
	p.watchCenters(ctx)
	p.tasks.Go(func() { p.watchTopology(p.site, p.Refresh) })
	p.tasks.Go(p.watchViews)
	p.tasks.Go(p.watchNewcomers)
	p.tasks.Go(p.returnMemory)
	if p.options.Metrics != nil {
		return p.options.Metrics.Register(collector{p})
	}
	return nil
}

func (p *Proxy) stop() {
	_ = p.listener.Close()
	p.eachLoop((*loop).stop)
	p.end()
	p.tasks.Wait()
	p.grid.Close()
}

// eachLoop runs f in every loop in turn. The caller must not be in one.
func (p *Proxy) eachLoop(f func(*loop)) {
	for _, l := range p.loops {
		l.do(func() { f(l) })
	}
}

// Serve accepts clients until ctx ends. It then closes the listener, lets clients finish
// the commands that they have sent, and returns nil.
func (p *Proxy) Serve(ctx context.Context) error {
	defer p.stop()
	defer context.AfterFunc(ctx, func() { _ = p.listener.Close() })()
	for {
		conn, err := p.listener.Accept()
		switch {
		case err == nil:
			p.admit(conn)
		case ctx.Err() != nil:
			p.drain()
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // Usually there are no file descriptors left, until a client leaves.
			p.options.Log.Warn("cannot accept a client", "error", err)
			clock.Sleep(ctx, time.Second)
		}
	}
}

func (p *Proxy) admit(conn net.Conn) {
	if p.options.TLS != nil {
		conn = tls.Server(conn, p.options.TLS)
	}
	if p.clients.Load() >= int64(p.options.MaxClients) {
		p.rejected.Add(1)
		p.tasks.Go(func() {
			_ = conn.SetDeadline(time.Now().Add(time.Second))
			_, _ = conn.Write([]byte("-ERR max number of clients reached\r\n"))
			_ = conn.Close()
		})
		return
	}
	id := p.lastID.Add(1)
	l := p.loops[id%int64(len(p.loops))]
	l.do(func() { l.accept(id, conn) })
}

func (p *Proxy) drain() {
	p.eachLoop(func(l *loop) {
		l.draining = true
		for c := range l.clients {
			c.wake()
		}
	})
	ctx, cancel := context.WithTimeout(p.life, p.options.DrainTimeout)
	defer cancel()
	for p.clients.Load() > 0 && clock.Sleep(ctx, tick) {
		p.eachLoop(func(l *loop) { l.unblockClients(ctx) })
	}
}
