//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	provinces, firstPrefix, prefixes = 3, 1300, 100
	callsInFile                      = 100

	rules = `tables:
  prefixes: {view: prefixes, key: prefix, match: prefix, country: 86}
formats:
  calls:
    delimited: {named: true}
    terminated: true
    type: voice
    numbers: {country: 86, lengths: 11}
    identity: [call, part]
    fields:
      served: {from: caller, number: strict, required: true}
      duration: {from: seconds}
      call: {from: call, as: integer}
      part: {from: part, as: integer}
      last: {from: last, as: integer}
      region: {lookup: prefixes.province, by: served, default: unknown}
merge:
  calls: {key: [call], order: part, close: {field: last, is: 1}, timeout: 2h}
routes:
  billing: {dir: "{region}", columns: [call, duration]}
`
)

// A call is known by its number, from which all else follows. Every tenth comes in two parts, in two files.
type call int

func (c call) prefix() int      { return firstPrefix + int(c)*7%prefixes }
func (c call) province() string { return fmt.Sprint("province", c.prefix()%provinces) }
func (c call) split() bool      { return c%10 == 0 }
func (c call) seconds() int     { return 2 + int(c)%600 }

func (c call) record(part, last, seconds int) string {
	return fmt.Sprintf("%d,%d%07d,%d,%d,%d\n", c, c.prefix(), c%10_000_000, part, last, seconds)
}

// callFile returns a file's text: its own calls unless it closes the feed, and of the file before, the
// second parts and one record again.
func callFile(number int, closing bool) string {
	var text strings.Builder
	text.WriteString("call,caller,part,last,seconds\n")
	first := call(number * callsInFile)
	for c := max(0, first-callsInFile); c < first+callsInFile; c++ {
		switch own := c >= first; {
		case own && closing:
		case own && c.split():
			text.WriteString(c.record(1, 0, 1))
		case c.split():
			text.WriteString(c.record(2, 1, c.seconds()-1))
		case own || c == first-1:
			text.WriteString(c.record(1, 1, c.seconds()))
		}
	}
	return text.String()
}

// A feed drops files into the inbox, as a network element does, and takes outputs as billing does.
type feed struct {
	inbox, out string
	files      int
	outputs    []output
}

// An output is a file that billing has taken.
type output struct{ dir, name, text string }

func (r *rig) openFeed() (*feed, error) {
	f := &feed{inbox: r.Path("inbox"), out: r.Path("billing")}
	return f, errors.Join(r.Write("rules.yaml", rules), os.Mkdir(f.inbox, 0o700), os.Mkdir(f.out, 0o700))
}

// send drops the next file, and every twentieth again under another name.
func (f *feed) send(closing bool) error {
	names := []string{fmt.Sprintf("calls_%06d.csv", f.files)}
	if f.files%20 == 10 {
		names = append(names, "again_"+names[0])
	}
	for _, name := range names {
		path := filepath.Join(f.inbox, name)
		if err := errors.Join(os.WriteFile(path+".tmp", []byte(callFile(f.files, closing)), 0o600), os.Rename(path+".tmp", path)); err != nil {
			return err
		}
	}
	if !closing {
		f.files++
	}
	return nil
}

// take removes each output as soon as it appears, so that one that is written again counts again.
func (f *feed) take() error {
	paths, _ := filepath.Glob(filepath.Join(f.out, "*", "*")) // The pattern is sound.
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err = errors.Join(err, os.Remove(path)); err != nil {
			return err
		}
		f.outputs = append(f.outputs, output{filepath.Base(filepath.Dir(path)), filepath.Base(path), string(text)})
	}
	return nil
}

// drained fails while a file waits in the inbox, or in a worker's claim below it.
func (f *feed) drained() error {
	return filepath.WalkDir(f.inbox, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.Contains(filepath.Base(path), "calls_") {
			return fmt.Errorf("%s has not been worked on", path)
		}
		return err
	})
}

// judgeOutputs checks that each call was billed once, whole and in its province, and that each directory's
// files were numbered from 1 without a gap or a repeat.
func judgeOutputs(outputs []output, calls int) (broken []error) {
	times, sequences := make([]int, calls), map[string][]int{}
	for _, o := range outputs {
		number, _, _ := strings.Cut(o.name, "_")
		sequence, _ := strconv.Atoi(number) // A name without one breaks the sequence.
		sequences[o.dir] = append(sequences[o.dir], sequence)
		for line := range strings.Lines(o.text) {
			var c call
			var seconds int
			if _, err := fmt.Sscanf(line, "%d,%d\n", &c, &seconds); err != nil || c < 0 || int(c) >= calls || seconds != c.seconds() || o.dir != c.province() {
				broken = append(broken, fmt.Errorf("%s/%s has the wrong record %q", o.dir, o.name, line))
				continue
			}
			times[c]++
		}
	}
	for c, n := range times {
		if n != 1 {
			broken = append(broken, fmt.Errorf("call %d was billed %d times", c, n))
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(sequences)) {
		for i, sequence := range slices.Sorted(slices.Values(sequences[dir])) {
			if sequence != i+1 {
				broken = append(broken, fmt.Errorf("%s has the file %d where %d should be", dir, sequence, i+1))
				break
			}
		}
	}
	return broken
}
