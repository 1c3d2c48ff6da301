package grid

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"pgregory.net/rapid"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/resp"
)

func TestReplyReaderCutsAnyStreamAndGivesMemoryBack(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.OneOf(rapid.IntRange(0, 5000), rapid.IntRange(readSize-20, readSize+20), rapid.IntRange(0, 3*readSize))
		var stream []byte
		for i, size := range rapid.SliceOfN(sizes, 0, 8).Draw(t, "replies") {
			stream = resp.AppendBulk(stream, bytes.Repeat([]byte{byte(i)}, size))
		}
		var packets []io.Reader
		rest := stream
		for _, size := range rapid.SliceOf(sizes).Draw(t, "packets") {
			size = min(size, len(rest))
			packets, rest = append(packets, bytes.NewReader(rest[:size])), rest[size:]
		}
		reader := newReplyReader(io.MultiReader(append(packets, bytes.NewReader(rest))...))
		var replies [][]byte
		for !errors.Is(reader.fill(), io.EOF) {
			for reply, _ := reader.next(); reply != nil; reply, _ = reader.next() {
				if len(reply) <= readSize {
					reply = bytes.Clone(reply)
				}
				replies = append(replies, reply)
			}
		}
		if !bytes.Equal(bytes.Join(replies, nil), stream) || cap(reader.buf) > readSize {
			t.Fatalf("the replies differ from the stream, or %d bytes are kept", cap(reader.buf))
		}
	})
}

func FuzzParseTopology(f *testing.F) {
	f.Add([]byte("*1\r\n*3\r\n:0\r\n:16383\r\n*3\r\n$1\r\nh\r\n:1\r\n$1\r\na\r\n"), "b h:2@3 slave a 0 0 0 connected\n")
	f.Add([]byte("*3\r\n$6\r\nmaster\r\n:0\r\n*1\r\n*3\r\n$1\r\nh\r\n$1\r\n2\r\n$1\r\n0\r\n"), "")
	f.Fuzz(func(t *testing.T, stream []byte, nodes string) {
		reply, _ := resp.Cut(stream)
		single, _ := parseRole(reply, "origin:1")
		members, _ := server.ParseNodes(nodes)
		cluster, _, _ := parseCluster(reply, members, "origin:1")
		for _, topology := range []*Topology{single, cluster} {
			for slot := 0; topology != nil && slot < Slots; slot++ {
				if topology.primaryOf(slot) == "" {
					t.Fatalf("slot %d has no primary", slot)
				}
			}
		}
	})
}
