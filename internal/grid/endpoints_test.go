package grid_test

import (
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestServersThatNameNoUsableHost(t *testing.T) {
	t.Parallel()
	ctx, servers := t.Context(), stacktest.Grid(t, stack.GridConfig{Groups: 2, Password: "secret"})
	for slot, kind := range []string{"unknown-endpoint", "hostname"} {
		for _, s := range servers.Servers() {
			if err := s.Run(ctx, "CONFIG", "SET", "cluster-preferred-endpoint-type", kind); err != nil {
				t.Fatal(err)
			}
		}
		// Under another name than its own, so that the test can tell where an address comes from.
		client, err := grid.Connect(ctx, grid.Options{Addrs: []string{strings.Replace(servers.Addrs()[0], "127.0.0.1", "localhost", 1)}, Password: "secret"})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		if got := client.Topology().Groups[client.Topology().Owner(grid.Slots-1)].Primary; (got == servers.Addrs()[1]) != (kind == "hostname") {
			t.Errorf("%s: the second group is at %s", kind, got)
		}
		if err = servers.MoveSlot(ctx, slot, servers.Servers()[1]); err == nil {
			_, err = client.Command(ctx, slot, "SET", "{"+grid.Tag(slot)+"}", "v")
		}
		if err != nil {
			t.Errorf("%s: %v", kind, err)
		}
	}
}
