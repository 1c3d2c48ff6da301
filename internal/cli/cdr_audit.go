package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/cdr"
)

func (a *app) cdrAuditCommand() *cobra.Command {
	var since time.Duration
	cmd := &cobra.Command{
		Use:   "audit [NAME]",
		Short: "Show where the records of each file went",
		Long: "Show where the records of each file went, and the gaps in each element's files. NAME, which may have * and ?,\n" +
			"picks files and adds their outputs. The exit status is 1 if a file does not balance.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.cdrLedgerConfig(cmd)
			if err != nil {
				return err
			}
			var from time.Time
			if since > 0 {
				from = time.Now().Add(-since)
			}
			audit, err := cdr.ReadAudit(cmd.Context(), c.CDRState(), strings.Join(args, ""), from)
			if err != nil {
				return cdrError(err)
			}
			return verdict(audit.Balanced, report(a, audit, func(w io.Writer) { writeAudit(w, audit, len(args) > 0) }))
		},
	}
	cmd.Flags().DurationVar(&since, "since", 0, "show only the files of the last `TIME`, such as 24h")
	return cmd
}

func writeAudit(w io.Writer, audit cdr.Audit, detailed bool) {
	fmt.Fprintln(w, "FILE\tTIME\tRECORDS\tWRITTEN\tREJECTED\tDUPLICATES\tFILTERED\tMERGED\tHELD\tSTATUS")
	for _, f := range audit.Accounts {
		status := string(f.Status)
		if f.Note != "" {
			status += ": " + oneLine(f.Note)
		}
		if !f.Balanced() {
			status += "; DOES NOT BALANCE"
		}
		fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%s\n", printable(f.Name), f.Time.Local().Format(time.DateTime),
			f.Records, f.Written, f.Rejected, f.Duplicates, f.Filtered, f.Merged, f.Held, status)
	}
	for _, f := range audit.Accounts {
		if detailed {
			writeAccount(w, f)
		}
	}
	fmt.Fprintf(w, "\n%s, %s.\n", count(audit.Files, "file", "files"), spellCounts(audit.Counts))
	if audit.Balanced {
		fmt.Fprintln(w, "Every file balances.")
	}
	writeGaps(w, audit.Gaps)
}

func writeAccount(w io.Writer, f *cdr.Account) {
	fmt.Fprintf(w, "\n%s, by %s under rules %s:\n", printable(f.Name), printable(f.Host), f.Rules)
	list := func(label string, paths ...string) {
		for _, path := range paths {
			if path != "" {
				fmt.Fprintf(w, "  %s\t%s\n", label, printable(path))
			}
		}
	}
	list("kept as", f.Kept)
	list("rejects", f.RejectsFile)
	writeReasons(w, f.Reasons)
	list("duplicates", f.DuplicatesFiles...)
	for _, o := range f.Outputs {
		list(count(o.Records, "record", "records"), o.Path)
	}
	list("superseded", f.Superseded...)
}
