package main

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strconv"
	"strings"
	"syscall"
	"text/template"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/api"
	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

// A launcher returns the command that runs a server.
type launcher func(dir, listen string, workers int, topology *grid.Topology) (*exec.Cmd, error)

type server struct {
	process *stack.Process
	port    *freeport.Port
	url     string
}

func start(ctx context.Context, launch launcher, dir string, workers int, topology *grid.Topology) (*server, error) {
	port, err := freeport.Reserve()
	if err != nil {
		return nil, err
	}
	s := &server{port: port, url: "http://" + port.Addr()}
	cmd, err := launch(dir, port.Addr(), workers, topology)
	if err == nil {
		s.process, err = stack.StartProcess(cmd, filepath.Join(dir, strconv.Itoa(port.Number)+".log"), syscall.SIGTERM)
	}
	if err == nil {
		err = s.process.AwaitReady(ctx, func(ctx context.Context) error {
			_, err := get(ctx, s.url+"/healthz")
			return err
		})
	}
	if err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

func (s *server) stop() {
	s.process.End(syscall.SIGTERM)
	s.port.Release()
}

func sidingCommand(profile string) launcher {
	return func(_, listen string, workers int, topology *grid.Topology) (*exec.Cmd, error) {
		self, err := os.Executable()
		cmd := exec.Command(self, "-serve", listen, "-cpuprofile", profile, topology.Groups[0].Primary)
		cmd.Env = append(os.Environ(), "GOMAXPROCS="+strconv.Itoa(workers))
		return cmd, err
	}
}

// serve runs the API as `siding up` does, metrics included.
func serve(ctx context.Context, listen string, addrs []string, profile string) error {
	if profile != "" {
		file, err := os.Create(profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	client, err := grid.Connect(ctx, grid.Options{Addrs: addrs})
	if err != nil {
		return err
	}
	defer client.Close()
	s, err := api.New(api.Config{Listen: listen, Center: "home", Views: []string{viewName}, Metrics: prometheus.NewRegistry()}, client)
	if err != nil {
		return err
	}
	return s.Run(ctx)
}

//go:embed nginx.conf
var nginxTemplate string

func nginxCommand(dir, listen string, workers int, topology *grid.Topology) (*exec.Cmd, error) {
	type group struct {
		Host, Port string
		LastSlot   int
	}
	// In a new cluster each group owns one run of slots.
	groups := make([]group, len(topology.Groups))
	for slot := range grid.Slots {
		groups[topology.Owner(slot)].LastSlot = slot
	}
	for i := range groups {
		groups[i].Host, groups[i].Port, _ = net.SplitHostPort(topology.Groups[i].Primary)
	}
	var text strings.Builder
	err := template.Must(template.New("").Parse(nginxTemplate)).Execute(&text, struct {
		Dir, Listen, View, RowPrefix, PointerPrefix string
		Workers                                     int
		Groups                                      []group
	}{dir, listen, viewName, view.RowPrefix(viewName), view.PointerPrefix(viewName, "id_no"), workers, groups})
	if err != nil {
		return nil, fmt.Errorf("configure Nginx: %w", err)
	}
	path := filepath.Join(dir, "nginx.conf")
	// Debian keeps it off an ordinary user's PATH.
	program, _ := exec.LookPath("nginx")
	return exec.Command(cmp.Or(program, "/usr/sbin/nginx"), "-c", path, "-e", "stderr"), os.WriteFile(path, []byte(text.String()), 0o600)
}
