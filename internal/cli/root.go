// Package cli is Siding's command line. A command is one file here and one line in newRoot.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/yamlfile"
)

const defaultConfigFile = "siding.yaml"

// An app holds the flags that every command takes, and the process's streams.
type app struct {
	configFile string
	dataDir    string
	center     string
	json       bool

	stdin          io.Reader
	stdout, stderr io.Writer
}

func newRoot(a *app) *cobra.Command {
	root := group("siding", "Take heavy work off a busy PostgreSQL or MySQL database",
		a.demoCommand(),
		a.initCommand(),
		a.checkCommand(),
		a.upCommand(),
		a.statusCommand(),
		a.verifyCommand(),
		a.mirrorCommand(),
		a.proxyCommand(),
		a.gridCommand(),
		a.agentCommand(),
		a.trafficCommand(),
		a.batchCommand(),
		a.cdrCommand(),
		a.alertsCommand(),
		a.consoleCommand(),
		a.versionCommand(),
	)
	root.Version = buildVersion()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVarP(&a.configFile, "config", "c", defaultConfigFile, "the configuration `FILE`")
	flags.StringVar(&a.dataDir, "data-dir", "", "the `DIR` of local state, in place of data_dir")
	flags.StringVar(&a.center, "center", "", "work for the center with this `NAME` alone")
	flags.BoolVar(&a.json, "json", false, "report and log as JSON")
	return root
}

// group returns a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			var names []string
			for _, sub := range cmd.Commands() {
				if sub.IsAvailableCommand() {
					names = append(names, sub.Name())
				}
			}
			return fmt.Errorf("unknown command; %s", yamlfile.Suggest(args[0], names))
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}

// Main runs the process's command line and returns its exit status. A command's context ends at the
// first signal to stop; a second signal ends the process at once.
func Main() int {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup it must stay ignored.
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	defer stop()
	context.AfterFunc(ctx, stop)
	return Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

// Run runs a command line and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := newRoot(a)
	root.SetArgs(args)
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !parsed {
		err = usagef("%w\nusage: %s (see --help)", err, cmd.UseLine())
	}
	return a.exit(ctx, err)
}

// load reads the configuration and applies the flags that override it.
func (a *app) load() (*config.Config, error) {
	c, err := config.Load(a.configFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, usagef("there is no %s; write one with `siding init --source URL`, or name another with -c", a.configFile)
	}
	if err != nil {
		return nil, usageError{err}
	}
	if a.dataDir != "" {
		dir, err := filepath.Abs(a.dataDir)
		if err != nil {
			return nil, fmt.Errorf("find --data-dir: %w", err)
		}
		c.DataDir = config.Path(dir)
	}
	if a.center == "" {
		return c, nil
	}
	if !slices.Contains(c.CenterNames(), a.center) {
		return nil, usagef("there is no center %q; %s", a.center, yamlfile.Suggest(a.center, c.CenterNames()))
	}
	return c.At(a.center), nil
}
