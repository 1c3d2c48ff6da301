package server

import (
	"context"
	"errors"
	"fmt"
)

// A Gate is a point at which Valkey can hold all atomic migrations of a server back. Without them a
// source drops its keys as soon as the target alone has them.
type Gate string

const (
	// BeforePause keeps a source streaming. Its clients notice nothing.
	BeforePause Gate = "prevent-pause"
	// BeforeTakeover keeps a target that has every write from claiming the slots. The source's
	// writes wait meanwhile, and after ten seconds it gives the job up.
	BeforeTakeover Gate = "prevent-failover"
)

// ErrNoGate means that a server does not have a gate, or does not let this connection use it.
var ErrNoGate = errors.New("atomic migrations cannot be held back")

// SetGate shuts or opens a gate, until the server restarts.
func (c *Conn) SetGate(ctx context.Context, gate Gate, shut bool) error {
	if gate != BeforePause && gate != BeforeTakeover {
		return fmt.Errorf("%w at %q", ErrNoGate, gate)
	}
	err := c.Run(ctx, "DEBUG", "SLOTMIGRATION", string(gate), map[bool]string{true: "1", false: "0"}[shut])
	if code := Code(err); IsReply(err) && code != "BUSY" && code != "LOADING" {
		return fmt.Errorf("%w: %w", ErrNoGate, err)
	}
	return err
}
