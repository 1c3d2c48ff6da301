package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func actsOnATerminal(text string) bool {
	return !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) })
}

func TestNothingPrintedActsOnATerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.OneOf(rapid.Rune(), rapid.RuneFrom(nil, unicode.Cc, unicode.Cf))).Draw(t, "text")
		raw := string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		if shown := printable(text + raw); actsOnATerminal(shown) {
			t.Fatalf("printed %q", shown)
		}

		var out bytes.Buffer
		var back string
		if err := report(&app{json: true, stdout: &out}, text, nil); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(out.Bytes(), &back); err != nil || back != text || actsOnATerminal(strings.TrimSuffix(out.String(), "\n")) {
			t.Fatalf("printed %q: %v", out.String(), err)
		}
	})
	if text := `张三 "é" a\:b`; printable(text) != text {
		t.Errorf("ordinary text became %s", printable(text))
	}
}
