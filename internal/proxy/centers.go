package proxy

import (
	"context"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/traffic"
	"github.com/sidingdb/siding/internal/view"
)

// A site is one grid, as the whole proxy knows it.
type site struct {
	access grid.Options
	grid   *grid.Client
	// stale asks for the topology to be read again soon.
	stale clock.Bell
}

func newSite(access grid.Options, client *grid.Client) *site {
	return &site{access: access, grid: client, stale: clock.NewBell()}
}

// A center is what a loop knows of a grid that roaming reads go to. The proxy's own grid is one too,
// apart from the loop's routes for all other commands.
type center struct {
	routes
	// views is the center's own directory, since the centers need not change a layout together.
	views map[string]*servedView
	// firstLanes has the lanes of RESP2 and of RESP3 for the first sending of a read.
	firstLanes [2]*lane
}

func (l *loop) addCenters(sites []*site) {
	for _, s := range sites {
		ct := &center{routes: newRoutes(s)}
		ct.follow(s.grid.Topology(), l.options.ReplicaReads)
		kind := primaryLane
		if l.options.ReplicaReads {
			kind = replicaLane
		}
		for i := range ct.firstLanes {
			ct.firstLanes[i] = ct.lane(laneKey{kind: kind, proto: 2 + i, roaming: true, hasty: true})
		}
		l.centers = append(l.centers, ct)
	}
	l.meter = l.options.Traffic.NewMeter()
}

// connectAcross does not need the proxy's own grid to answer. It returns one that does.
func (p *Proxy) connectAcross(ctx context.Context) *grid.Client {
	router := p.options.Traffic
	for _, c := range router.Centers() {
		p.sites = append(p.sites, newSite(c.Grid, c.Client))
	}
	p.site = newSite(p.options.Grid, grid.Open(p.options.Grid))
	ctx, cancel := context.WithTimeout(ctx, router.Limits().Timeout)
	defer cancel()
	if p.grid.Reach(ctx) == nil {
		if _, err := p.readViews(ctx); err == nil {
			return p.grid
		}
	}
	p.listViews(nil)
	fittest, _ := router.Plan().Fittest(0)
	return p.sites[fittest].grid
}

// watchCenters keeps the loops' centers current. It returns when they have the views of those in reach.
func (p *Proxy) watchCenters(ctx context.Context) {
	for at, s := range p.sites {
		if p.options.Traffic.Plan().Health(at).State != traffic.Unreachable {
			p.readViewsOf(ctx, at)
		}
		p.tasks.Go(func() {
			p.watchTopology(s, func(ctx context.Context) error {
				_, _ = s.grid.Refresh(ctx) // The router reports a center that is away.
				p.followCenter(at)
				return nil
			})
		})
		p.tasks.Go(func() {
			for clock.Sleep(p.life, viewPeriod) {
				p.readViewsOf(p.life, at)
			}
		})
	}
}

func (p *Proxy) followCenter(at int) {
	p.eachLoop(func(l *loop) { l.centers[at].follow(p.sites[at].grid.Topology(), p.options.ReplicaReads) })
}

// readViewsOf keeps the views that it knew if it fails, which the router reports.
func (p *Proxy) readViewsOf(ctx context.Context, at int) {
	ctx, cancel := context.WithTimeout(ctx, p.options.Traffic.Limits().Timeout)
	defer cancel()
	descriptors, err := view.LoadDirectory(ctx, p.sites[at].grid)
	if err != nil {
		return
	}
	views := map[string]*servedView{}
	for name, d := range descriptors {
		views[name] = newServedView(d)
	}
	p.followCenter(at)
	p.eachLoop(func(l *loop) { l.centers[at].views = views })
}
