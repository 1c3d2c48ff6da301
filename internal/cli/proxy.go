package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/proxy"
)

// Passwords come from the environment, since anybody can read a process's arguments.
const (
	proxyPasswordVariable = "SIDING_PROXY_PASSWORD"
	gridUsernameVariable  = "SIDING_GRID_USERNAME"
	gridPasswordVariable  = "SIDING_GRID_PASSWORD"
)

type proxyFlags struct {
	options                   proxy.Options
	registry                  registryFlags
	listen, metrics           string
	certFile, keyFile, caFile string
	gridTLS, waitForReplicas  bool
}

func (a *app) proxyCommand() *cobra.Command {
	var f proxyFlags
	cmd := &cobra.Command{
		Use:   "proxy --grid ADDR,..",
		Short: "Serve a grid to plain Redis clients, with no configuration file",
		Long: "Make a Valkey or Redis cluster look like one server, until SIGTERM or Ctrl-C.\n\n" +
			"Clients must give the password in " + proxyPasswordVariable + ", if that is set.\n" +
			"The grid's login is read from " + gridUsernameVariable + " and " + gridPasswordVariable + ".\n" +
			"For users and limits, run `siding up --roles proxy` with a configuration.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(f.resolve(), f.registry.resolve(cmd.Flags(), a)); err != nil {
				return usageError{err}
			}
			f.options.Log = a.logger(a.stderr, config.Log{})
			return f.serve(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", config.DefaultProxy, "the `ADDR` that clients connect to")
	flags.StringSliceVar(&f.options.Grid.Addrs, "grid", nil, "the `ADDR` of a single server, or of any members of a cluster")
	flags.IntVar(&f.options.Threads, "threads", 0, "run `N` event loops; 0 means one a core")
	flags.BoolVar(&f.waitForReplicas, "wait-for-replicas", true, "acknowledge a write only once the replicas have it")
	flags.BoolVar(&f.options.ReplicaReads, "read-from-replicas", false, "read from replicas, which may be behind")
	flags.StringVar(&f.certFile, "tls-cert", "", "require TLS of clients, with the certificate in this `FILE`")
	flags.StringVar(&f.keyFile, "tls-key", "", "the `FILE` with the key of --tls-cert")
	flags.BoolVar(&f.gridTLS, "grid-tls", false, "use TLS to the grid")
	flags.StringVar(&f.caFile, "grid-ca", "", "use TLS to the grid, and trust the authorities in this `FILE`")
	flags.StringVar(&f.metrics, "metrics", "", "serve /metrics on this loopback `ADDR`")
	f.registry.declare(flags)
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	_ = cmd.MarkFlagRequired("grid")
	return cmd
}

// resolve checks the flags and completes the options from them and the environment.
func (f *proxyFlags) resolve() error {
	o := &f.options
	o.SkipReplicaWait = !f.waitForReplicas
	o.Grid.Username, o.Grid.Password = os.Getenv(gridUsernameVariable), os.Getenv(gridPasswordVariable)
	if password := os.Getenv(proxyPasswordVariable); password != "" {
		o.Users = []proxy.User{{Name: "default", Password: password}}
	}
	for _, addr := range o.Grid.Addrs {
		if !config.IsAddr(addr) {
			return fmt.Errorf("--grid takes host:port, such as 127.0.0.1:6379; a password goes in %s", gridPasswordVariable)
		}
	}
	switch {
	case !config.IsAddr(f.listen):
		return fmt.Errorf("--listen takes host:port, such as %s", config.DefaultProxy)
	case o.Users == nil && !config.IsLoopback(f.listen):
		return fmt.Errorf("other hosts can reach --listen, so it needs credentials; set %s, or listen on 127.0.0.1", proxyPasswordVariable)
	case f.metrics != "" && !config.IsLoopback(f.metrics):
		return errors.New("--metrics takes a loopback host:port; `siding up` serves them to other hosts, with a token")
	case o.Threads < 0 || o.Threads > config.MaxProxyThreads:
		return fmt.Errorf("--threads must be from 0 to %d", config.MaxProxyThreads)
	}
	return f.resolveTLS()
}

func (f *proxyFlags) resolveTLS() (err error) {
	if f.certFile != "" || f.keyFile != "" {
		pair, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
		if err != nil {
			return fmt.Errorf("load --tls-cert and --tls-key: %w", err)
		}
		f.options.TLS = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}
	}
	if f.gridTLS || f.caFile != "" {
		f.options.Grid.TLS, err = trusting("--grid-ca", f.caFile)
	}
	return err
}

// trusting returns TLS settings that trust the authorities in a flag's file, or without one the system's.
func trusting(flag, caFile string) (*tls.Config, error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile == "" {
		return trust, nil
	}
	text, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", flag, err)
	}
	if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", flag)
	}
	return trust, nil
}

func (f *proxyFlags) serve(ctx context.Context) error {
	log := f.options.Log
	if f.metrics != "" {
		registry, stop, err := serveMetrics(ctx, f.metrics, log)
		if err != nil {
			return err
		}
		defer stop()
		f.options.Metrics = registry
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return fmt.Errorf("%w; change --listen", err)
	}
	p, err := proxy.New(ctx, listener, f.options)
	if err != nil {
		return err
	}
	log.Info("listening", "role", "proxy", "addr", listener.Addr().String())
	return f.serveRegistered(ctx, p, listener.Addr().String())
}
