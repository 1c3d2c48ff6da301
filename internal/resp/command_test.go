package resp

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

var limits = Limits{Args: 6, Value: 120, Total: 200}

// FuzzCommandScanner checks that the verdict does not depend on how the bytes arrive, and that a
// command is accepted only within the limits and in the one spelling that every server takes.
func FuzzCommandScanner(f *testing.F) {
	f.Add(AppendCommand(nil, "SET", "0123456789", string(make([]byte, 100)), "")[1:])
	for _, seed := range []string{"0\r\n", "-1\r\n", "01\r\n$1\r\nx\r\n", "1\r\n$00\r\n\r\n", "7\r\n", "1\r\n$121\r\n", "1\r\n$1\r\nxy\r\n", "1\r\n+x\r\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, rest []byte) {
		data := append([]byte{'*'}, rest...)
		args, n, err := new(CommandScanner).Scan(data, nil, &limits)
		var s CommandScanner
		var gotArgs [][]byte
		var got int
		var gotErr error
		for i := 1; i <= len(data) && got == 0 && gotErr == nil; i++ {
			gotArgs, got, gotErr = s.Scan(bytes.Clone(data[:i]), gotArgs, &limits)
		}
		if got != n || fmt.Sprint(gotErr) != fmt.Sprint(err) || n > 0 && !slices.EqualFunc(args, gotArgs, bytes.Equal) {
			t.Fatalf("byte by byte %q, %d, %v; at once %q, %d, %v", gotArgs, got, gotErr, args, n, err)
		}
		if n == 0 || len(args) == 0 {
			return
		}
		canonical := AppendArray(nil, len(args))
		for _, arg := range args {
			if canonical = AppendBulk(canonical, arg); len(arg) > limits.Value {
				t.Errorf("accepted a value of %d bytes", len(arg))
			}
		}
		if !bytes.Equal(canonical, data[:n]) || len(args) > limits.Args || n > limits.Total+2 {
			t.Errorf("accepted %q", data[:n])
		}
	})
}

// FuzzInline checks that any line gives a frame or an error, and that quoting keeps any word whole.
func FuzzInline(f *testing.F) {
	for _, seed := range []string{"", "GET k", `"a\x4`, `'a\'`, `a"b" c`, "\"\\", "a\r\nb\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = data[:min(len(data), 1000)]
		frame, n, err := AppendInline(nil, append(bytes.Clone(data), '\n'))
		if whole, rest := Cut(frame); err == nil && (n == 0 || whole == nil || len(rest) > 0) {
			t.Errorf("got %q of %d bytes", frame, n)
		}
		line := []byte(`ECHO "`)
		for _, c := range data {
			line = fmt.Appendf(line, `\x%02x`, c)
		}
		if frame, _, err = AppendInline(nil, append(line, "\"\r\n"...)); !bytes.Equal(frame, AppendCommand(nil, "ECHO", string(data))) {
			t.Errorf("got %q, %v", frame, err)
		}
	})
}
