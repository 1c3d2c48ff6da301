package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/cdr/ber"
	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/text"
)

func (a *app) cdrFormatsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "formats [NAME]",
		Short: "List the ready-made formats, or print one",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				names := format.ReadyMade()
				return report(a, map[string][]string{"formats": names}, func(w io.Writer) { fmt.Fprintln(w, strings.Join(names, "\n")) })
			}
			source, err := format.Source(args[0])
			if err != nil {
				return usageError{err}
			}
			return report(a, map[string]string{"name": args[0], "yaml": string(source)}, func(w io.Writer) { fmt.Fprintf(w, "%s", source) })
		},
	}
}

type inspectOptions struct {
	cdrFlags
	format, zone string
	records      uint
	tree         bool
}

func (a *app) cdrInspectCommand() *cobra.Command {
	var o inspectOptions
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Show how a call-record file is read",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return usageError{err}
			}
			defer file.Close()
			if o.tree {
				return a.inspectTree(file)
			}
			set, err := a.inspectFormats(cmd.Context(), o, cmd.Flags().Changed("config"))
			if err != nil {
				return err
			}
			found, err := inspect(cmd.Context(), set, file, o)
			if err != nil {
				return err
			}
			return verdict(found.SetAside == "" && found.Rejected == 0, report(a, found, found.print))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.format, "format", "", "read the file as this `FORMAT`, of the rules or ready-made")
	flags.StringVar(&o.zone, "zone", "UTC", "the `ZONE` of local times, for a ready-made format")
	o.addTables(cmd)
	flags.UintVar(&o.records, "records", 3, "show the first `N` records, and as many rejected ones")
	flags.BoolVar(&o.tree, "tree", false, "show the file as a tree of BER elements, with no format")
	for _, other := range []string{"format", "zone", "table", "records"} {
		cmd.MarkFlagsMutuallyExclusive("tree", other)
	}
	return cmd
}

// inspectFormats returns the formats of the rules, or the ready-made one that --format names.
func (a *app) inspectFormats(ctx context.Context, o inspectOptions, rulesNamed bool) (*format.Set, error) {
	readyMade := slices.Contains(format.ReadyMade(), o.format)
	if !readyMade || rulesNamed {
		if _, err := os.Stat(a.configFile); err != nil && !rulesNamed {
			return nil, usagef("name the rules with -c, or use --tree, or --format with one of %s", strings.Join(format.ReadyMade(), ", "))
		}
		c, err := a.cdrConfig()
		if err != nil {
			return nil, err
		}
		rules, err := cdrRules(ctx, c, o.tables)
		switch {
		case err != nil:
			return nil, err
		case o.format == "" || rules.Formats.Format(o.format) != nil:
			return rules.Formats, nil
		case !readyMade:
			return nil, usagef("%s is neither a format of the rules nor one that `siding cdr formats` lists", o.format)
		}
	}
	set, err := format.Compile(map[string]format.Spec{o.format: {Use: []string{o.format}, Zone: o.zone}}, nil)
	if err != nil {
		return nil, usageError{err}
	}
	return set, nil
}

type inspection struct {
	Format   string `json:"format,omitempty"`
	Element  string `json:"element,omitempty"`
	Sequence *int64 `json:"file_sequence,omitempty"`
	Records  int64  `json:"records"`
	Accepted int64  `json:"accepted"`
	Rejected int64  `json:"rejected"`
	Filtered int64  `json:"filtered"`
	// SetAside is the reason why the file would be set aside whole.
	SetAside string            `json:"set_aside,omitempty"`
	Shown    []inspectedRecord `json:"shown"`
}

type inspectedRecord struct {
	format.Rejection
	Kind    string           `json:"kind,omitempty"`
	Outcome string           `json:"outcome"`
	Fields  []format.Reading `json:"fields"`
}

// inspect reads a whole file, since only its end tells whether it would be taken.
func inspect(ctx context.Context, set *format.Set, file *os.File, o inspectOptions) (*inspection, error) {
	found := &inspection{Shown: []inspectedRecord{}}
	reader, err := set.OpenAs(o.format, file.Name(), file)
	if err == nil {
		defer reader.Close()
		found.Format, found.Element = reader.Format().Name(), reader.Element()
		if n, ok := reader.Sequence(); ok {
			found.Sequence = &n
		}
	}
	var block format.Block
	var d format.Decoder
	for err == nil {
		err = errors.Join(reader.Next(&block), ctx.Err())
		for d.Reset(&block); d.Next(); {
			found.add(&d, uint64(o.records))
		}
	}
	if errors.Is(err, io.EOF) {
		err = reader.Verify()
	}
	if fault, ok := errors.AsType[*format.FileError](err); ok {
		found.SetAside = fault.Reason
	} else if err != nil {
		return nil, err
	}
	return found, nil
}

func (found *inspection) add(d *format.Decoder, most uint64) {
	found.Records++
	rank := found.Records
	switch d.Outcome() {
	case format.Rejected:
		found.Rejected++
		rank = found.Rejected
	case format.Filtered:
		found.Filtered++
	default:
		found.Accepted++
	}
	if uint64(rank) <= most {
		shown := inspectedRecord{Rejection: d.Rejection(), Outcome: d.Outcome().String()}
		shown.Kind, shown.Fields = d.Explain()
		found.Shown = append(found.Shown, shown)
	}
}

func (found *inspection) print(w io.Writer) {
	for _, r := range found.Shown {
		about := []string{fmt.Sprint("record ", r.Position), fmt.Sprint("byte ", r.Offset)}
		if r.Line > 0 {
			about[1] = fmt.Sprint("line ", r.Line)
		}
		if r.Kind != "" {
			about = append(about, "kind "+r.Kind)
		}
		fmt.Fprintf(w, "%s: %s\n", strings.Join(about, ", "), printable(strings.TrimSuffix(r.Outcome+": "+r.Reason, ": ")))
		if r.Line > 0 && r.Reason != "" {
			fmt.Fprintf(w, "  %.300s\n", printable(string(r.Data)))
		}
		for _, f := range r.Fields {
			if f.Input != "" {
				fmt.Fprintf(w, "  %s\t%s\tfrom %s: %s\n", f.Field, printable(f.Value), printable(f.From), printable(f.Input))
			} else if f.Value != "" {
				fmt.Fprintf(w, "  %s\t%s\t\n", f.Field, printable(f.Value))
			}
		}
		fmt.Fprintln(w)
	}
	if found.Format != "" {
		fmt.Fprintf(w, "%s in the format %s: %d accepted, %d rejected, %d filtered\n",
			count(found.Records, "record", "records"), found.Format, found.Accepted, found.Rejected, found.Filtered)
	}
	if found.SetAside != "" {
		fmt.Fprintln(w, "The file would be set aside whole:", printable(found.SetAside))
	}
}

// inspectTree prints a file's elements as it reads them, so that those before a fault are seen.
func (a *app) inspectTree(file *os.File) error {
	const largestValue, largestFile = 1 << 20, 1 << 36
	stream, err := text.NewStream(file)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := stream.Prepare(nil, largestValue, largestFile); err != nil {
		return err
	}
	out := bufio.NewWriter(a.stdout)
	show, separator := printNode, ""
	if a.json {
		fmt.Fprint(out, `{"elements": [`)
		show = func(w io.Writer, n ber.Node) error {
			encoded, _ := json.Marshal(n) // A Node has nothing that can fail.
			_, err := fmt.Fprint(w, separator, "\n", printableJSON(encoded))
			separator = ","
			return err
		}
	}
	err = ber.Walk(stream.Reader, func(n ber.Node) bool { return show(out, n) == nil })
	if a.json {
		fmt.Fprintln(out, "\n]}")
	}
	return errors.Join(err, out.Flush())
}

func printNode(w io.Writer, n ber.Node) error {
	about := strings.Join(append([]string{n.Hex}, n.Readings...), "  ")
	switch {
	case n.Length < 0:
		about = "(indefinite length)"
	case n.Constructed || n.Length == 0:
		about = "(" + count(int64(n.Length), "byte", "bytes") + ")"
	}
	_, err := fmt.Fprintf(w, "%7d  %-36s %s\n", n.Offset, strings.Repeat("  ", len(n.Path)-1)+strings.Join(n.Path, "/"), printable(about))
	return err
}
