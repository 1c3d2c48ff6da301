package sqltext

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestOnlyPlaceholdersOutsideQuotesAndCommentsAreBound(t *testing.T) {
	for _, c := range []struct {
		syntax    Syntax
		sql, want string
	}{
		{Postgres, "a {{ x }} '{{x}}''' \"{{x}}\" {{chunk c}};  -- done", "a <x> '{{x}}''' \"{{x}}\" [c]"},
		{Postgres, `'\' {{x}} E'\'{{x}}' $a$ $$ {{x}} $a$ a$1 ? #{{x}}`, `'\' <x> E'\'{{x}}' $a$ $$ {{x}} $a$ a$1 ? #<x>`},
		{Postgres, "/* /* {{x}} */ {{x}} */ {{x}} --{{x}}", "/* /* {{x}} */ {{x}} */ <x> --{{x}}"},
		{MySQL, "'\\'{{x}}' `{{x}}` 1--{{x}} /* /* */ {{chunk}} # {{x}}", "'\\'{{x}}' `{{x}}` 1--<x> /* /* */ [] # {{x}}"},
	} {
		text, err := Parse(c.sql, c.syntax)
		got := text.Render(func(alias string) string { return "[" + alias + "]" }, func(name string) string { return "<" + name + ">" })
		if err != nil || got != c.want+"\n" {
			t.Errorf("%s became %s (%v)", c.sql, got, err)
		}
	}
}

func TestStatementsThatReachBeyondTheirChunkAreRefused(t *testing.T) {
	for sql, want := range map[string]string{
		"UPDATE t SET a = b OR c WHERE {{chunk}} AND (a OR b)":                     "",
		"UPDATE t SET a = 1 WHERE {{chunk}} AND CASE WHEN a OR b THEN 1 END = end": "",
		"WITH u AS (DELETE FROM t WHERE {{chunk}} RETURNING *) SELECT a OR b":      "",
		"UPDATE t SET a = 1":                                  "no {{chunk}}",
		"UPDATE t SET a = '{{chunk}}' -- {{chunk}}":           "no {{chunk}}",
		"UPDATE t SET a = 1 WHERE {{chunk}} AND (a) OR b":     "an OR",
		"UPDATE t SET a = 1 WHERE a OR b AND {{chunk}}":       "an OR",
		"DELETE FROM t WHERE {{chunk}}; DELETE FROM u":        "several statements",
		"CREATE TABLE u AS SELECT * FROM t WHERE {{chunk}}":   "must be one of",
		"UPDATE t SET a = $1 WHERE {{chunk}}":                 "placeholder",
		"UPDATE t SET a = {{a b}} WHERE {{chunk}}":            "malformed",
		"UPDATE t SET a = 'x WHERE {{chunk}}":                 "quote open",
		"UPDATE t SET a = 1 WHERE {{chunk}} AND a) OR (b = 1": "parenthesis",
		"-- nothing": "empty",
	} {
		text, err := Parse(sql, Postgres)
		if err == nil {
			err = text.CheckConfined()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", sql, err, want)
		}
	}
}

func TestEveryBranchOfAStatementNeedsTheChunk(t *testing.T) {
	const chosen = "WITH c (id) AS NOT MATERIALIZED (SELECT id FROM t WHERE {{chunk}})"
	for sql, want := range map[string]string{
		"UPDATE t SET a = 1 WHERE ({{chunk}} AND a) OR ({{chunk}} AND b)":                             "",
		"UPDATE t SET a = 1 WHERE {{chunk}} AND (a || b)":                                             "",
		"SELECT a OR b FROM (SELECT * FROM t WHERE {{chunk}}) s WHERE a OR b":                         "",
		"INSERT INTO u SELECT 1 FROM t WHERE {{chunk}} UNION ALL SELECT 2 FROM t WHERE {{chunk}}":     "",
		"INSERT INTO u SELECT a FROM t, (SELECT 1 UNION SELECT 2) sides WHERE {{chunk}}":              "",
		chosen + " INSERT INTO u SELECT 1 FROM c UNION ALL SELECT 2 FROM C":                           "",
		chosen + ", d AS (DELETE FROM u USING c WHERE u.id = c.id RETURNING 1) INSERT INTO v TABLE d": "",
		chosen + ", rates AS (SELECT * FROM r) UPDATE t SET a = 1 FROM c, rates WHERE t.id = c.id":    "",

		"WITH RECURSIVE r AS (SELECT id FROM t WHERE {{chunk}} UNION SELECT up FROM r) INSERT INTO u SELECT id FROM r": "",

		"UPDATE t SET a = 1 WHERE ({{chunk}} AND a) OR b":                               "an OR",
		"UPDATE t SET a = 1 WHERE b OR (a AND ({{chunk}}))":                             "an OR",
		"UPDATE t SET a = 1 WHERE {{chunk}} AND a || b":                                 "an OR",
		"UPDATE t SET a = 1 WHERE {{chunk}} AND t.order = 1 OR b":                       "an OR",
		"UPDATE t SET a = 1 WHERE {{chunk}} AND a IS DISTINCT FROM b OR c":              "an OR",
		"UPDATE u SET a = 1 WHERE id IN (SELECT id FROM t WHERE {{chunk}}) OR b":        "an OR",
		"INSERT INTO u SELECT 1 FROM t WHERE {{chunk}} UNION ALL SELECT 2 FROM t":       "UNION",
		"INSERT INTO u (SELECT 1 FROM t) UNION (SELECT 2 FROM t WHERE {{chunk}})":       "UNION",
		"WITH p AS (UPDATE t SET a = 1 RETURNING id) SELECT 1 FROM p WHERE {{chunk}}":   "the part p",
		"WITH p AS (SELECT id FROM t WHERE {{chunk}}) UPDATE t SET a = 1 WHERE NOT vip": "the part after",
	} {
		text, err := Parse(sql, MySQL)
		if err == nil {
			err = text.CheckConfined()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", sql, err, want)
		}
	}
}

func TestTheTargetIsTheTableWritten(t *testing.T) {
	for sql, want := range map[string]string{
		"insert ignore into a.`b c` (x, y) select 1, 2 from t": "a.`b c`",
		"WITH c AS (SELECT 1) UPDATE t x SET a = 1, b = 2":     "t",
		"DELETE FROM t WHERE a IN (1, 2)":                      "t",
		"UPDATE t JOIN u ON a = b SET c = 1":                   "",
		"DELETE t FROM t JOIN u WHERE a":                       "",
		"(SELECT 1)":                                           "",
	} {
		if text, err := Parse(sql, MySQL); err != nil || text.Target() != want {
			t.Errorf("%s: got %q (%v)", sql, text.Target(), err)
		}
	}
}

func TestWritesAreFoundInJoinsAndInTheBodiesOfTriggers(t *testing.T) {
	for sql, want := range map[string]string{
		"UPDATE a x, (b JOIN d.`c` AS y ON p = q) SET e = 1, f = 2 WHERE g":                         "[{UPDATE a} {UPDATE b} {UPDATE d.`c`}]",
		"BEGIN DELETE FROM a; INSERT b SELECT x, y FROM c ON DUPLICATE KEY UPDATE x = 1; END ? /*!": "[{DELETE a} {INSERT b}]",
		"SELECT a FROM b FOR UPDATE NOWAIT":                                                         "[]",
	} {
		if got := fmt.Sprint(Writes(sql, MySQL)); got != want {
			t.Errorf("%s: got %s", sql, got)
		}
	}
}

func TestAChangeOfTheChunksOwnRowsUsesTheKeysIndex(t *testing.T) {
	for _, want := range []string{
		"UPDATE t < FORCE INDEX (i) >SET a = 1 WHERE a IN (SELECT 1) AND ({{chunk}})",
		"UPDATE </*+ JOIN_PREFIX(y) */ >t x JOIN t AS y < FORCE INDEX (i) >ON x.a = y.b SET x.a = 1 WHERE {{chunk y}}",
		"DELETE </*+ JOIN_PREFIX(t) */ >t FROM t < FORCE INDEX (i) >JOIN u USING (a) WHERE {{chunk t}}",
		"DELETE </*+ INDEX(t i) */ >FROM t WHERE {{chunk}}",
		"UPDATE t SET a = 1 WHERE b IN (SELECT b FROM u WHERE {{chunk}})",
		"UPDATE t USE INDEX (j) SET a = 1 WHERE {{chunk}}",
		"UPDATE u SET a = 1 WHERE {{chunk}}",
		"INSERT INTO t SELECT * FROM t WHERE {{chunk}}",
	} {
		text, err := Parse(regexp.MustCompile("<.*?>").ReplaceAllString(want, ""), MySQL)
		text, _ = text.WithIndex(func(name string) bool { return name == "t" }, "i")
		got := text.Render(func(alias string) string { return strings.TrimSpace("{{chunk "+alias) + "}}" }, nil)
		if err != nil || got != strings.NewReplacer("<", "", ">", "").Replace(want)+"\n" {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}

func FuzzParseKeepsTheText(f *testing.F) {
	f.Add("UPDATE t SET a = E'\\'' /* x */ WHERE {{chunk}} AND $$;$$ = {{b}};", false)
	f.Add("WITH `a` AS (SELECT CASE WHEN \"b\" THEN 1 END) DELETE FROM t # c", true)
	f.Add("UPDATE IGNORE d.t PARTITION (p) x USE KEY (i) SET a = f(b), c := 2 WHERE {{chunk x}} ORDER BY a LIMIT 3", true)
	f.Add("INSERT t (a, b) (SELECT 1, 2 FROM u FOR SHARE) ON DUPLICATE KEY UPDATE a = 1", true)
	f.Fuzz(func(t *testing.T, sql string, mysql bool) {
		syntax := map[bool]Syntax{true: MySQL}[mysql]
		text, err := Parse(sql, syntax)
		if err != nil {
			return
		}
		_, _, _ = text.Target(), text.CheckConfined(), text.ReturnsRows()
		_, _ = text.WithIndex(func(string) bool { return true }, "i")
		_, _, _, _ = Writes(sql, syntax), text.Assigned(), text.Insertion(), Skim(sql, syntax).SetInNew()
		_, _, _ = text.Calls(), text.Sources(), text.AsksToWait()
		_, _ = text.Simple("hint")
		if change, ok := text.Change(); ok {
			_, _, _ = change.HasSubquery(), change.Query("k", ""), change.ByKeys("i")
		}
		if !strings.HasPrefix(strings.TrimSpace(sql), text.Source) {
			t.Errorf("%q became %q", sql, text.Source)
		}
	})
}
