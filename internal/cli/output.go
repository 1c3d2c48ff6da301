package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"
	"golang.org/x/term"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/spell"
)

// report prints a command's result: value under --json, and otherwise what text writes, with its
// tab-separated cells aligned. Text from a database or a grid must go through printable.
func report[Value any](a *app, value Value, text func(w io.Writer)) error {
	if a.json {
		encoded, err := json.MarshalIndent(value, "", "  ")
		if err != nil {
			return fmt.Errorf("encode the report: %w", err)
		}
		_, err = fmt.Fprintln(a.stdout, printableJSON(encoded))
		return err
	}
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	text(w)
	return w.Flush()
}

// printable spells out the bytes and characters that a terminal would act on or hide.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, n := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || n > 1) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:n]), `"`))
		}
		text = text[n:]
	}
	return out.String()
}

// printableLines is printable for a text whose line breaks are meant.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}

// printableJSON is printable for encoded JSON, which keeps its value. The encoder leaves DEL, the C1
// controls and the marks that reorder text as they are.
func printableJSON(encoded []byte) string {
	var out strings.Builder
	for _, r := range bytes.Runes(encoded) {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// logger returns a logger that writes to w as configured. The zero config.Log gives the defaults.
func (a *app) logger(w io.Writer, c config.Log) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.Threshold()}
	if a.json || c.Format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// count and size are short names for what nearly every report needs.
var count, size = spell.Count, spell.Size

// lsn spells a commit position as PostgreSQL does.
func lsn(position uint64) string { return pglogrepl.LSN(position).String() }

// oneLine is printable for a message, such as a driver's, that may be spread over several lines.
func oneLine(text string) string { return printable(strings.Join(strings.Fields(text), " ")) }
