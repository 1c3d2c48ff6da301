package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
)

// connect loads the configuration, and finds the admin API of the process that runs it.
func (a *app) connect() (*config.Config, *admin.Client, error) {
	c, err := a.load()
	if err != nil {
		return nil, nil, err
	}
	client, err := node.AdminClient(c)
	return c, client, adviseStart(err)
}

// adviseStart says what to do if an error means that no process runs.
func adviseStart(err error) error {
	if errors.Is(err, node.ErrDown) {
		return fmt.Errorf("%w; start it first", err)
	}
	return err
}

// callAdmin performs an operation on the running process, and reports its result.
func callAdmin[Request, Result any](ctx context.Context, a *app, call admin.Operation[Request, Result], request Request, text func(io.Writer, Result)) error {
	_, client, err := a.connect()
	if err != nil {
		return err
	}
	result, err := call.Call(ctx, client, request)
	if err != nil {
		return err
	}
	return report(a, result, func(w io.Writer) { text(w, result) })
}

// operator says who runs this command, for the audit log.
func operator() string {
	name := "unknown"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // it is only shown
	return name + "@" + host
}
