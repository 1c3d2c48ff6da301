package server

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// WitnessName is what an agent calls a witness: an empty primary that a grid of two groups has while
// slots move key by key, since it takes a third to shut one. See Move.Shut.
const WitnessName = "witness"

// A witness is marked in its ID, which the others remember when it and its agent are gone.
const witnessMark = "0000000000000000"

// IsWitness reports whether an ID is that of a witness.
func IsWitness(id string) bool { return strings.HasPrefix(id, witnessMark) }

// markWitness chooses the ID of a server that has none yet.
func markWitness(dir string) error {
	if view, err := SavedView(dir); err != nil || len(view) > 0 {
		return err
	}
	var rest [12]byte
	_, _ = rand.Read(rest[:]) // It never fails.
	text := fmt.Appendf(nil, "%s%x :0@0 myself,master - 0 0 0 connected\nvars currentEpoch 0 lastVoteEpoch 0\n", witnessMark, rest)
	return renameio.WriteFile(filepath.Join(dir, NodesFile), text, 0o600)
}
