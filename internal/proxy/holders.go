package proxy

import (
	"context"
	"errors"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// An answer is a server's reply, and its address.
type answer struct {
	addr  string
	reply resp.Value
}

// askHolders asks every primary and then every receiver, which may thus answer twice. The command
// must be safe to repeat.
func (p *Proxy) askHolders(ctx context.Context, args ...string) (answers []answer, err error) {
	ask := func(addrs []string) error {
		replies, errs := p.grid.AskEach(ctx, addrs, args)
		for i, addr := range addrs {
			answers = append(answers, answer{addr, replies[i]})
		}
		return errors.Join(errs...)
	}
	err = p.persist(ctx, func(topology *grid.Topology) error {
		answers = nil
		if err := ask(topology.Primaries()); err != nil {
			return err
		}
		receivers, err := p.grid.Receivers(ctx, topology)
		if err != nil {
			return err
		}
		return ask(receivers)
	})
	return answers, err
}
