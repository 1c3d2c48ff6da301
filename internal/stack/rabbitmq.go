package stack

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/programs"
)

// RabbitMQConfig describes a RabbitMQ broker.
type RabbitMQConfig struct {
	TLS      bool              // also listen for TLS connections, at TLSURL
	Settings map[string]string // added to rabbitmq.conf
	// OneThread makes a start cheaper, for a broker whose speed does not matter.
	OneThread bool
}

// RabbitMQ is a throwaway broker of one node, with its own port mapper, cookie and files.
type RabbitMQ struct {
	daemon
	scripts, erlang     string
	password, threads   string
	secure, peers, epmd *freeport.Port
	mapper              *Process
}

// StartRabbitMQ starts a broker, which takes some seconds. The context bounds the start only; call Close.
func StartRabbitMQ(ctx context.Context, config RabbitMQConfig) (_ *RabbitMQ, err error) {
	r := &RabbitMQ{daemon: daemon{stop: syscall.SIGTERM, kill: syscall.SIGKILL}, password: rand.Text()}
	defer closeIfFailed(r, "RabbitMQ", &err)
	if config.OneThread {
		r.threads = " +S 1:1"
	}
	if r.scripts, r.erlang, err = programs.RabbitMQ(); err != nil {
		return nil, err
	}
	for _, port := range []**freeport.Port{&r.port, &r.secure, &r.peers, &r.epmd} {
		if *port, err = freeport.Reserve(); err != nil {
			return nil, err
		}
	}
	if r.dir, err = newScratch("", "rabbitmq"); err != nil {
		return nil, err
	}
	if err := r.configure(config); err != nil {
		return nil, err
	}
	// Left to itself, Erlang starts a port mapper that outlives it.
	mapper := r.command(context.WithoutCancel(ctx), filepath.Join(r.erlang, "epmd"))
	if r.mapper, err = StartProcess(mapper, r.file("epmd.log"), syscall.SIGKILL); err != nil {
		return nil, err
	}
	err = r.mapper.AwaitReady(ctx, func(context.Context) error {
		if !r.epmd.InUse() {
			return errors.New("it does not listen")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r, r.Restart(ctx)
}

// URL connects to the broker as a user who may do everything.
func (r *RabbitMQ) URL() string { return r.url("amqp", r.port, nil) }

// TLSURL is URL over TLS, trusting Cert.
func (r *RabbitMQ) TLSURL() string {
	return r.url("amqps", r.secure, url.Values{"cacertfile": {r.Cert.CertFile}})
}

func (r *RabbitMQ) url(scheme string, port *freeport.Port, query url.Values) string {
	u := url.URL{Scheme: scheme, User: url.UserPassword("siding", r.password), Host: port.Addr(), Path: "/", RawQuery: query.Encode()}
	return u.String()
}

// Control runs rabbitmqctl against the broker, and returns its output.
func (r *RabbitMQ) Control(ctx context.Context, args ...string) (string, error) {
	out, err := r.command(ctx, filepath.Join(r.scripts, "rabbitmqctl"), args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("rabbitmqctl: %w\n%s", err, out)
	}
	return string(out), nil
}

// Restart stops the broker if it runs, and starts it on the same ports with the same files.
func (r *RabbitMQ) Restart(ctx context.Context) error {
	cmd := r.command(context.WithoutCancel(ctx), filepath.Join(r.scripts, "rabbitmq-server"), "-noinput")
	return r.launch(ctx, cmd, func(context.Context) error {
		address := r.URL()
		if r.Cert != nil {
			address = r.TLSURL() // This listener starts last.
		}
		conn, err := amqp.Dial(address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Close kills the broker and removes its files.
func (r *RabbitMQ) Close() {
	r.Kill()
	r.mapper.End(syscall.SIGKILL)
	r.daemon.Close()
	for _, port := range []*freeport.Port{r.secure, r.peers, r.epmd} {
		if port != nil {
			port.Release()
		}
	}
}

func (r *RabbitMQ) configure(config RabbitMQConfig) (err error) {
	settings := map[string]string{
		"listeners.tcp.default": r.Addr(), "default_user": "siding", "default_pass": r.password,
		"distribution.listener.interface": "127.0.0.1", "log.console": "true", "log.file": "false",
		"handshake_timeout": "60000", "ssl_handshake_timeout": "60000", // Milliseconds. The machine may be busy.
	}
	if config.TLS {
		if r.Cert, err = NewCert(r.dir.path); err != nil {
			return err
		}
		settings["listeners.ssl.default"], settings["ssl_options.verify"] = r.secure.Addr(), "verify_none"
		settings["ssl_options.certfile"], settings["ssl_options.keyfile"] = r.Cert.CertFile, r.Cert.KeyFile
	}
	maps.Copy(settings, config.Settings)
	var conf strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&conf, "%s = %s\n", name, value)
	}
	return errors.Join(
		os.WriteFile(r.file("rabbitmq.conf"), []byte(conf.String()), 0o600),
		os.WriteFile(r.file("plugins"), []byte("[].\n"), 0o600),
		os.WriteFile(r.file(".erlang.cookie"), []byte(rand.Text()), 0o400))
}

func (r *RabbitMQ) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	const loopback = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = r.dir.path
	// Every path is named, so that nothing of an installed broker is read or written.
	cmd.Env = []string{
		"PATH=" + r.erlang + ":/usr/bin:/bin:" + os.Getenv("PATH"), "HOME=" + r.dir.path, "LC_ALL=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + strconv.Itoa(r.epmd.Number), "ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_NODENAME=siding@localhost", "RABBITMQ_DIST_PORT=" + strconv.Itoa(r.peers.Number),
		"RABBITMQ_CONFIG_FILE=" + r.file("rabbitmq.conf"), "RABBITMQ_CONFIG_FILES=" + r.file("conf.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + r.file("advanced.config"), "RABBITMQ_CONF_ENV_FILE=" + r.file("env.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + r.file("plugins"),
		"RABBITMQ_MNESIA_BASE=" + r.file("data"), "RABBITMQ_LOG_BASE=" + r.file("log"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + loopback + r.threads, "RABBITMQ_CTL_ERL_ARGS=" + loopback,
		"RABBITMQ_SCHEDULER_BIND_TYPE=u", // The machine is shared.
		"RABBITMQ_ALLOW_INPUT=1",         // The script then becomes the server instead of its parent.
	}
	return cmd
}
