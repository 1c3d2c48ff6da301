package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/monitor"
)

const agentDir = "agent"

// AgentRoles lists the roles that an agent can be told to run.
func AgentRoles() []string { return []string{APIRole, ProxyRole} }

// AgentOptions say how an agent runs.
type AgentOptions struct {
	Config *config.Config
	// Listen is one of the agents of the configuration's home center.
	Listen string
	// ServerPort is the lowest port for servers.
	ServerPort int
	// Up is the command line of `siding up` for the same configuration, center and data directory.
	Up      []string
	Version string
	Log     *slog.Logger
}

// RunAgent watches this host's processes and takes orders until ctx ends. They keep running after that.
func RunAgent(ctx context.Context, o AgentOptions) error {
	agents := o.Config.Agents
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return listenError(err, "--listen")
	}
	defer l.Close()
	if agents.TLS != nil {
		l = tls.NewListener(l, agents.TLS.Config())
	}
	host, err := agent.OpenHost(o.hostConfig())
	if err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	defer host.Close()
	o.Log.Info("listening", "role", "agent", "addr", o.Listen)

	ctx, stop := context.WithCancel(ctx)
	var registry sync.WaitGroup
	defer registry.Wait()
	defer stop()
	self := coord.Self(o.Version, map[string]string{"agent": o.Listen}, o.Config.Home)
	registry.Go(func() {
		coord.Register(ctx, Coordinator(o.Config), self, func(context.Context, string) error { return nil }, o.Log)
	})
	api := admin.NewServer(monitor.ProcessMetrics(), o.Log)
	host.Handle(api)
	serveMachine(api, DataDir(o.Config.DataDir), host)
	return api.Serve(ctx, l, agents.Token)
}

func (o AgentOptions) hostConfig() agent.HostConfig {
	c, dir := o.Config, DataDir(o.Config.DataDir)
	ip, _, _ := net.SplitHostPort(o.Listen)
	host := agent.HostConfig{
		Dir: dir.path(agentDir), IP: ip, Port: o.ServerPort, Log: o.Log, Roles: map[string]agent.Role{},
		Auth: server.Auth{Password: c.Grid.Password, TLS: c.Grid.TLS.Config()},
	}
	if c.Grid.TLS != nil {
		own := c.Agents.TLS
		host.TLS = &server.TLSFiles{Cert: string(own.CertFile), Key: string(own.KeyFile), CA: string(cmp.Or(c.Grid.TLS.CAFile, own.CertFile))}
	}
	for _, r := range roles() {
		if !slices.Contains(AgentRoles(), r.name) || !r.configured(c) {
			continue
		}
		host.Roles[r.name] = agent.Role{Command: slices.Concat(o.Up, []string{"--roles", r.name}), Addr: func() string {
			if record, _ := dir.Running(r.name); record != nil { // one that cannot be read is not up
				return Reachable(record.Addr)
			}
			return ""
		}}
	}
	return host
}

// StopAgentProcesses cleanly stops what an agent has left running. The agent itself must have ended.
func StopAgentProcesses(c *config.Config) error {
	return agent.StopAll(DataDir(c.DataDir).path(agentDir))
}
