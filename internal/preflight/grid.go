package preflight

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/mem"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/programs"
	"github.com/sidingdb/siding/internal/spell"
	"github.com/sidingdb/siding/internal/view"
)

// lookTimeout bounds a look at a server that may be frozen.
const lookTimeout = 15 * time.Second

// gridRoom is what a grid has to offer a load.
type gridRoom struct {
	// free is the size of the data that still fits, counted once however many replicas copy it.
	free int64
	// compactValue and compactEntries bound the hashes that the servers store compactly.
	compactValue, compactEntries int64
	// views are those that the grid holds already.
	views map[string]*view.Descriptor
}

// checkGrids checks the grid of each of the configuration's own centers.
func checkGrids(ctx context.Context, c *config.Config) (all Findings, rooms map[string]*gridRoom) {
	if !c.HasGrid() {
		return nil, nil
	}
	rooms = map[string]*gridRoom{}
	for _, center := range c.OwnCenters() {
		var found Findings
		found, rooms[center] = checkGrid(ctx, c.At(center))
		all = append(all, found.About(c, "", center)...)
	}
	return all, rooms
}

// checkGrid checks one center's grid. Its room is nil if that is unknown.
func checkGrid(ctx context.Context, c *config.Config) (Findings, *gridRoom) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if c.Grid.Local != nil {
		return checkLocalGrid(ctx, c)
	}
	all, room, err := inspectGrid(ctx, c)
	if err != nil {
		return Findings{failed("grid", "%v; see that it runs, and check grid.addrs, grid.password and grid.tls", err)}, nil
	}
	return all, room
}

func checkLocalGrid(ctx context.Context, c *config.Config) (Findings, *gridRoom) {
	program, err := programs.Grid("server")
	if err != nil {
		return Findings{failed("grid", "%v", err)}, nil
	}
	all := Findings{passed("grid", "siding up runs %s", program)}
	host, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil {
		return append(all, warned("grid memory", "this host's memory is unknown: %v", err)), nil
	}
	room := &gridRoom{free: int64(host.Available) / int64(1+c.Grid.Local.Replicas), compactValue: 1024, compactEntries: 128}
	if running, _ := node.DataDir(c.DataDir).Running(node.GridRole); running != nil {
		if _, live, err := inspectGrid(ctx, c); err == nil {
			room.views = live.views
		}
	}
	return all, room
}

func inspectGrid(ctx context.Context, c *config.Config) (Findings, *gridRoom, error) {
	client, err := node.ConnectGrid(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()

	groups := client.Topology().Groups
	room := &gridRoom{free: math.MaxInt64}
	var faults Findings
	var version string
	for _, group := range groups {
		for _, addr := range append([]string{group.Primary}, group.Replicas...) {
			info, err := client.Info(ctx, addr)
			if err != nil && addr == group.Primary {
				return nil, nil, err
			} else if err != nil {
				faults = append(faults, warned("grid replica", "%v", err))
				continue
			}
			faults, version = append(faults, serverFaults(info, addr)...), serverVersion(info)
			// Keys spread evenly, so the fullest server decides.
			if limit := cmp.Or(info.Int("maxmemory"), info.Int("total_system_memory")); limit > 0 {
				room.free = min(room.free, (limit-info.Int("used_memory"))*int64(len(groups)))
			}
		}
	}
	room.compactValue = readSetting(ctx, client, groups[0].Primary, "hash-max-listpack-value")
	room.compactEntries = readSetting(ctx, client, groups[0].Primary, "hash-max-listpack-entries")
	if room.views, err = view.LoadDirectory(ctx, client); err != nil {
		return nil, nil, err
	}
	for _, d := range room.views {
		if d.Product != c.Product && len(c.Views) > 0 {
			faults = append(faults, failed("grid product", "the grid holds the views of the product %q; use that name, or another grid", d.Product))
			break
		}
	}
	if len(faults.At(database.Failed)) > 0 {
		return faults, room, nil
	}
	return append(faults, passed("grid", "%s of %s, with noeviction", spell.Count(int64(len(groups)), "group", "groups"), version)), room, nil
}

func serverVersion(i server.Fields) string {
	if version, ok := i["valkey_version"]; ok {
		return "Valkey " + version
	}
	return "Redis " + i["redis_version"]
}

func serverFaults(i server.Fields, addr string) (faults Findings) {
	version, _, _ := strings.Cut(i["redis_version"], ".")
	if major, _ := strconv.Atoi(version); major < 7 {
		faults = append(faults, failed("grid version", "%s runs %s; Siding needs Valkey, or Redis 7.0 or later", addr, serverVersion(i)))
	}
	if policy := i["maxmemory_policy"]; policy != "noeviction" {
		faults = append(faults, failed("grid eviction",
			"%s may evict rows under its policy %s; run CONFIG SET maxmemory-policy noeviction there, and put that in its file", addr, policy))
	}
	return faults
}

// readSetting returns a numeric setting, or 0 from a hosted server that refuses CONFIG.
func readSetting(ctx context.Context, client *grid.Client, addr, name string) int64 {
	reply, err := client.CommandAt(ctx, addr, "CONFIG", "GET", name)
	if err != nil || reply.Len() < 2 {
		return 0
	}
	return reply.Index(1).Int()
}
