package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
)

// A centerClient reaches the process that mirrors into a center, or says why there is none.
type centerClient struct {
	center string
	client *admin.Client
	err    error
}

// connectCenters loads the configuration, checks that it has the given views, and finds the mirror of
// each of its own centers.
func (a *app) connectCenters(ctx context.Context, views ...string) (*config.Config, []centerClient, error) {
	c, err := a.load()
	if err == nil {
		err = checkViews(c, views...)
	}
	if err != nil {
		return nil, nil, err
	}
	var all []centerClient
	reached := false
	for _, center := range c.OwnCenters() {
		client, err := node.MirrorClient(ctx, c, center)
		all, reached = append(all, centerClient{center, client, adviseStart(err)}), reached || err == nil
	}
	if !reached {
		return nil, nil, all[0].err
	}
	return c, all, nil
}

// inEachCenter calls act for every center, whichever fail.
func inEachCenter(c *config.Config, centers []centerClient, act func(centerClient) error) (failures error) {
	for _, at := range centers {
		err := at.err
		if err == nil {
			err = act(at)
		}
		if err != nil && len(c.Centers) > 1 {
			err = fmt.Errorf("center %s: %w", at.center, err)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// place names a source and a center after a view, as far as there is a choice.
func place(c *config.Config, source, center string) (words string) {
	if len(c.Sources) > 1 && source != "" {
		words = " from " + source
	}
	if len(c.Centers) > 1 {
		words += " in " + center
	}
	return words
}
