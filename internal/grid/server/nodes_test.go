package server

import (
	"reflect"
	"testing"
)

const nodesFile = `a 10.0.0.1:7000@17000,,tls-port=0,shard-id=s myself,master - 0 0 7 connected 0-15 99 [3->-b] [200-<-b]
b ::1:7001@17001 slave,fail? a 0 0 7 disconnected
c 10.0.0.3:7000@17000 handshake - 0 0 0 disconnected
vars currentEpoch 7 lastVoteEpoch 0
`

func TestParseNodes(t *testing.T) {
	none := map[int]string{}
	want := Nodes{
		{
			ID: "a", Addr: "10.0.0.1:7000", BusPort: "17000", Flags: []string{"myself", "master"}, Epoch: 7,
			Slots: []Range{{0, 15}, {99, 99}}, Migrating: map[int]string{3: "b"}, Importing: map[int]string{200: "b"},
		},
		{ID: "b", Addr: "[::1]:7001", BusPort: "17001", Flags: []string{"slave", "fail?"}, PrimaryID: "a", Epoch: 7, Migrating: none, Importing: none},
	}
	if got, err := ParseNodes(nodesFile); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func FuzzParseNodes(f *testing.F) {
	f.Add(nodesFile)
	f.Add("a :0@0 master - 0 0 1 connected 0-16384")
	f.Fuzz(func(t *testing.T, text string) {
		nodes, _ := ParseNodes(text)
		for _, node := range nodes {
			for slot := range Each(node.Slots) {
				if slot < 0 || slot >= HashSlots {
					t.Fatalf("hash slot %d", slot)
				}
			}
		}
	})
}
