package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/grid/server"
)

func (s State) backup() ([]Step, error) {
	if len(s.Open) > 0 {
		return nil, errors.New("some hash slots are half moved, so a backup would lose keys; finish with `siding grid move` first")
	}
	var steps []Step
	for i, g := range s.Groups {
		if len(g.Slots) > 0 {
			steps = append(steps, Step{Action: Save, From: g.Primary.Ref, Slots: g.Slots, File: fmt.Sprintf("group-%d.rdb", i+1)})
		}
	}
	return append(steps, Step{Action: Seal}), nil
}

// restore first gives the groups the slots of the files, so that each can load one as it is.
func (s State) restore(r Request, files []File) ([]Step, error) {
	if len(files) > len(s.Groups) {
		return nil, fmt.Errorf("the backup has %d groups and the grid %d; add groups first, and remove them afterwards", len(files), len(s.Groups))
	}
	for _, member := range s.Members() {
		switch {
		case member.Agent == "":
			return nil, fmt.Errorf("no agent answers for %s; a restore replaces servers' files, so it needs a local grid or agents", member)
		case member.Keys > 0 && !r.Force:
			return nil, errors.New("the grid holds keys, which a restore discards; add --replace to go on")
		}
	}
	now, wanted := s.Owners(), slices.Repeat([]int{-1}, server.HashSlots)
	var loads []Step
	var taken []int
	for _, file := range files {
		overlap := make([]int, len(s.Groups))
		for slot := range server.Each(file.Slots) {
			overlap[now[slot]]++
		}
		for _, g := range taken {
			overlap[g] = -1
		}
		g := slices.Index(overlap, slices.Max(overlap))
		taken = append(taken, g)
		for slot := range server.Each(file.Slots) {
			wanted[slot] = g
		}
		loads = append(loads, Step{File: file.Name, Slots: file.Slots, To: s.Groups[g].Primary.Ref})
	}
	if slot := slices.Index(wanted, -1); slot >= 0 {
		return nil, fmt.Errorf("the backup has no file for hash slot %d", slot)
	}
	return slices.Concat([]Step{{Action: Verify}}, moves(s, func(slot int) int { return wanted[slot] }), []Step{{Action: Load, Parts: loads}}), nil
}
