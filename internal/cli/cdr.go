package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/cdr/supply"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
)

func (a *app) cdrCommand() *cobra.Command {
	return group("cdr", "Pre-process call-record files",
		a.cdrRunCommand(),
		a.cdrWatchCommand(),
		a.cdrInspectCommand(),
		a.cdrFormatsCommand(),
		a.cdrRecycleCommand(),
		a.cdrReprocessCommand(),
		a.cdrDismissCommand(),
		a.cdrAuditCommand(),
		a.cdrPublishCommand(),
	)
}

// cdrFlags are those that several cdr commands take.
type cdrFlags struct {
	in, out, corrections string
	tables               []string
}

func (f *cdrFlags) addTables(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.tables, "table", nil, "read a table from a file, as `NAME=FILE`; may be repeated")
}

func (f *cdrFlags) addDirs(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.in, "in", "", "take files from `DIR`, in place of cdr.inbox")
	cmd.Flags().StringVar(&f.out, "out", "", "write the outputs below `DIR`, in place of cdr.out")
	cmd.Flags().StringVar(&f.corrections, "corrections", "", "write corrections below `DIR`, in place of cdr.corrections")
}

// apply puts the flags in the place of the settings, and sees that both directories are named.
func (f *cdrFlags) apply(c *config.CDR) error {
	c.Inbox, c.Out = cmp.Or(config.Path(f.in), c.Inbox), cmp.Or(config.Path(f.out), c.Out)
	c.Corrections = cmp.Or(config.Path(f.corrections), c.Corrections)
	if c.Inbox == "" || c.Out == "" {
		return usagef("name the directories with --in DIR and --out DIR, or as cdr.inbox and cdr.out in a configuration")
	}
	return nil
}

// rulesSection matches a section that every rules file has, and no configuration.
var rulesSection = regexp.MustCompile(`(?m)(^|\r)(\x{feff}|\x{fffd}*)["']?(formats|routes)["']?\s*:`)

// cdrConfig loads the file that -c names. A rules file stands for a configuration that only names it.
func (a *app) cdrConfig() (*config.Config, error) {
	text, err := os.ReadFile(a.configFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, usagef("there is no %s; name a rules file or a configuration with -c, such as examples/cdr/data.yaml", a.configFile)
	}
	if !rulesSection.Match(bytes.ReplaceAll(text, []byte{0}, nil)) { // UTF-16 has zeros between the letters
		c, err := a.load()
		if err == nil && c.CDR == nil {
			c.CDR = config.DefaultCDR()
		}
		return c, err
	}
	c := &config.Config{DataDir: config.Path(cmp.Or(a.dataDir, filepath.Join(filepath.Dir(a.configFile), "data"))), CDR: config.DefaultCDR()}
	c.CDR.Rules = config.Path(a.configFile)
	return c, nil
}

func tableFiles(flags []string) (map[string]string, error) {
	files := map[string]string{}
	for _, flag := range flags {
		name, file, _ := strings.Cut(flag, "=")
		if name == "" || file == "" || files[name] != "" {
			return nil, usagef("--table takes NAME=FILE, once for each table")
		}
		files[name] = file
	}
	return files, nil
}

func cdrSource(c *config.Config, tables []string) (*supply.Source, error) {
	files, err := tableFiles(tables)
	if err == nil && len(files) > 0 && c.CDR.Rules == "" {
		err = usagef("--table needs rules from a file; for published rules, give it to `siding cdr publish`")
	}
	return supply.New(node.CDRRules(c, files)), err
}

// cdrRules returns the latest rules, or fails if it cannot be sure to have them.
func cdrRules(ctx context.Context, c *config.Config, tables []string) (*rules.Set, error) {
	source, err := cdrSource(c, tables)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	set, err := source.Load(ctx)
	return set, cdrError(err)
}

// cdrError marks the faults that lie in the command line or the rules.
func cdrError(err error) error {
	_, inRules := errors.AsType[rules.Error](err)
	if _, inUsage := errors.AsType[cdr.UsageError](err); inRules || inUsage {
		return usageError{err}
	}
	return err
}
