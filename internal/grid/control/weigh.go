package control

import (
	"context"
	"slices"
	"strconv"

	"github.com/valkey-io/valkey-go"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	// pipelineDepth keeps a server from being held up by one batch of questions.
	pipelineDepth = 500
	// sampleKeys of each hash slot, and so 16 times as many of each slot, stand for the rest.
	sampleKeys = 8
)

// askEach sends a command for each item, in pipelines.
func askEach[T any](ctx context.Context, conn *server.Conn, items []T, command func(T) []string) ([]valkey.ValkeyMessage, error) {
	var replies []valkey.ValkeyMessage
	for chunk := range slices.Chunk(items, pipelineDepth) {
		commands := make([][]string, len(chunk))
		for i, item := range chunk {
			commands[i] = command(item)
		}
		part, err := conn.Pipeline(ctx, commands)
		if err != nil {
			return nil, err
		}
		replies = append(replies, part...)
	}
	return replies, nil
}

// askNumbers is askEach for integer replies. A null reply is zero.
func askNumbers[T any](ctx context.Context, conn *server.Conn, items []T, command func(T) []string) ([]int64, error) {
	replies, err := askEach(ctx, conn, items, command)
	numbers := make([]int64, len(replies))
	for i := range replies {
		numbers[i], _ = replies[i].AsInt64()
	}
	return numbers, err
}

func countKeys(ctx context.Context, conn *server.Conn, slots []int) ([]int64, error) {
	return askNumbers(ctx, conn, slots, func(slot int) []string { return []string{"CLUSTER", "COUNTKEYSINSLOT", strconv.Itoa(slot)} })
}

func keySizes(ctx context.Context, conn *server.Conn, keys []string) ([]int64, error) {
	return askNumbers(ctx, conn, keys, func(key string) []string { return []string{"MEMORY", "USAGE", key} })
}

// weigh estimates the memory of each of the 1,024 slots.
func (c *cluster) weigh(ctx context.Context, state plan.State) ([]int64, error) {
	weights := make([]int64, plan.Slots)
	for _, g := range state.Groups {
		if err := weighSlots(ctx, c.conn(g.Primary.Addr), slices.Collect(server.Each(g.Slots)), weights); err != nil {
			return nil, err
		}
	}
	return weights, nil
}

func weighSlots(ctx context.Context, conn *server.Conn, slots []int, weights []int64) error {
	counts, err := countKeys(ctx, conn, slots)
	if err != nil {
		return err
	}
	samples, err := askEach(ctx, conn, slots, func(slot int) []string {
		return []string{"CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), strconv.Itoa(sampleKeys)}
	})
	if err != nil {
		return err
	}
	var keys []string
	var from []int // for each key, the index of its hash slot
	sampled := make([]int64, len(slots))
	for i := range samples {
		sample, err := samples[i].AsStrSlice()
		if err != nil {
			return err
		}
		keys, from, sampled[i] = append(keys, sample...), append(from, slices.Repeat([]int{i}, len(sample))...), int64(len(sample))
	}
	sizes, err := keySizes(ctx, conn, keys)
	for k, size := range sizes {
		i := from[k]
		weights[slots[i]/server.SlotWidth] += size * counts[i] / sampled[i]
	}
	return err
}
