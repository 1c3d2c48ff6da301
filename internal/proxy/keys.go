package proxy

import (
	"bytes"
	"strings"

	"github.com/sidingdb/siding/internal/resp"
)

// A keySpec is a server's description of where some of a command's keys are.
type keySpec struct {
	// The keys are sought from start, or after each keyword from start on.
	start   int
	keyword string
	// If counted, the argument at countAt says how many keys there are from firstAt. Otherwise last
	// is the offset of the last key, or counts from the end if it is negative.
	counted          bool
	countAt, firstAt int
	last, step       int
}

// parseKeySpec reports false for a specification that does not tell all of its keys.
func parseKeySpec(value resp.Value) (keySpec, bool) {
	begin, find := field(value, "begin_search"), field(value, "find_keys")
	number := func(part resp.Value, name string) int { return int(field(field(part, "spec"), name).Int()) }
	spec := keySpec{
		start:   number(begin, "index") + number(begin, "startfrom"),
		keyword: strings.ToLower(string(field(field(begin, "spec"), "keyword").Bytes())),
		counted: string(field(find, "type").Bytes()) == "keynum",
		countAt: number(find, "keynumidx"),
		firstAt: number(find, "firstkey"),
		last:    number(find, "lastkey"),
		step:    number(find, "keystep"),
	}
	flags := field(value, "flags")
	return spec, spec.start > 0 && spec.step > 0 && number(find, "limit") <= 1 &&
		!hasFlag(flags, "incomplete") && !hasFlag(flags, "not_key")
}

// keysOf returns a command's keys, which are valid until the next call, or a refusal.
func (l *loop) keysOf(in *invocation) ([][]byte, string) {
	cmd, args := in.command, in.args
	if cmd.firstKeyOnly && len(args) > 1 {
		return args[1:2], ""
	}
	var refusal string
	if l.keys = l.keys[:0]; cmd.findKeys != nil {
		l.keys, refusal = cmd.findKeys(l.keys, args)
		return l.keys, refusal
	}
	for i := range cmd.specs {
		spec := &cmd.specs[i]
		if spec.keyword == "" {
			l.keys = spec.appendKeys(l.keys, args, spec.start)
			continue
		}
		// A server obeys the last of several STORE options, so each counts. So does one that seems to
		// be the key of another, since that other may itself be a key.
		for at := spec.start; at < len(args); at++ {
			if isOption(args[at], spec.keyword) {
				if l.keys = spec.appendKeys(l.keys, args, at+1); spec.last < 0 {
					break
				}
			}
		}
	}
	return l.keys, ""
}

// appendKeys appends none if their count is wrong, since the server then refuses the command.
func (s *keySpec) appendKeys(dst, args [][]byte, first int) [][]byte {
	last := first + s.last
	switch {
	case s.counted:
		if first+s.countAt >= len(args) {
			return dst
		}
		count, _ := resp.ParseInt(args[first+s.countAt])
		if first += s.firstAt; count < 1 || count > int64(len(args)-first) {
			return dst
		}
		last = first + (int(count)-1)*s.step
	case s.last < 0:
		last = len(args) + s.last
	}
	for i := first; i <= min(last, len(args)-1); i += s.step {
		dst = append(dst, args[i])
	}
	return dst
}

// isOption reports whether a server takes an argument for a given option. Servers compare options as
// C strings, which end at a zero byte.
func isOption(arg []byte, word string) bool {
	if len(arg) > len(word) && arg[len(word)] == 0 {
		arg = arg[:len(word)]
	}
	return is(arg, word)
}

func noKeys(dst, _ [][]byte) ([][]byte, string) { return dst, "" }

func sortKeys(dst, args [][]byte) ([][]byte, string) {
	dst = append(dst, args[1])
	for i := 2; i+1 < len(args); i++ {
		switch option, value := args[i], args[i+1]; {
		case isOption(option, "limit"):
			i += 2
		case isOption(option, "store"):
			dst = append(dst, value)
			i++
		case isOption(option, "by") && bytes.IndexByte(value, '*') < 0, isOption(option, "get") && string(value) == "#":
			i++
		case isOption(option, "by"), isOption(option, "get"):
			return dst, "ERR the proxy refuses SORT with a pattern in BY or GET: it reads keys that the command does not name"
		}
	}
	return dst, ""
}

func copyKeys(dst, args [][]byte) ([][]byte, string) {
	for i := 3; i+1 < len(args); i++ {
		if isOption(args[i], "db") && string(args[i+1]) != "0" {
			return dst, "ERR " + oneDatabase
		}
	}
	return append(dst, args[1], args[2]), ""
}

func streamKeys(dst, args [][]byte) ([][]byte, string) {
	first, _ := streamOptions(args)
	return append(dst, args[first:first+(len(args)-first)/2]...), ""
}

// streamOptions reads XREAD or XREADGROUP. A search for the word STREAMS would not do: a group or
// a consumer may have that name.
func streamOptions(args [][]byte) (firstKey int, blocks bool) {
	for i := 1; i < len(args); i++ {
		switch option := args[i]; {
		case isOption(option, "streams"):
			return i + 1, blocks
		case isOption(option, "group"):
			i += 2
		case isOption(option, "block"):
			blocks = true
		}
	}
	return len(args), false
}
