package sqltext

import (
	"fmt"
	"strings"
	"testing"
)

func parsed(t *testing.T, sql string) Text {
	t.Helper()
	text, err := Parse(sql, MySQL)
	if err != nil {
		t.Fatal(sql, err)
	}
	return text
}

func oneLine(text Text) string {
	sql := text.Render(func(alias string) string { return "[" + alias + "]" }, func(name string) string { return name })
	return strings.Join(strings.Fields(sql), " ")
}

func TestAChangeBecomesAQueryAndAChangeByKeys(t *testing.T) {
	for sql, want := range map[string]string{
		"UPDATE t SET n = (SELECT 1 FROM u WHERE {{chunk}})":                       "SELECT k FROM t; UPDATE t FORCE INDEX (i) SET n = (SELECT 1 FROM u WHERE []) WHERE [<keys>]",
		"UPDATE IGNORE d.t AS x USE KEY (j) SET a = x.limit WHERE b ORDER BY c, d": "SELECT k FROM d.t x WHERE b ORDER BY c, d; UPDATE IGNORE d.t AS x FORCE INDEX (i) SET a = x.limit WHERE [<keys>] ORDER BY c, d",
		"WITH c AS (SELECT 1) DELETE FROM t PARTITION (p) WHERE {{chunk}} LIMIT 3": "WITH c AS (SELECT 1) SELECT k FROM t PARTITION(p) WHERE [] LIMIT 3; WITH c AS (SELECT 1) DELETE /*+ INDEX(t i) */ FROM t WHERE [<keys>] LIMIT 3",
		"DELETE FROM t":                      "SELECT k FROM t; DELETE /*+ INDEX(t i) */ FROM t WHERE [<keys>]",
		"UPDATE t JOIN u ON a = b SET c = 1": "",
		"DELETE t FROM t WHERE a":            "",
	} {
		var got string
		if change, ok := parsed(t, sql).Change(); ok {
			got = oneLine(change.Query("k", "")) + "; " + oneLine(change.ByKeys("i"))
		}
		if got != want {
			t.Errorf("%s became %s", sql, got)
		}
	}
}

func TestAnInsertionHasItsColumnsAndItsQuery(t *testing.T) {
	for sql, want := range map[string]string{
		"INSERT INTO t (a, `b c`) SELECT 1, 2 FROM u ON DUPLICATE KEY UPDATE a = 1": "[a b c] true SELECT 1, 2 FROM u",
		"REPLACE t (a) ((SELECT 1) UNION (SELECT 2))":                               "[a] true ((SELECT 1) UNION (SELECT 2))",
		"INSERT t (SELECT 1) UNION SELECT 2":                                        "[] false (SELECT 1) UNION SELECT 2",
		"INSERT INTO t (value) WITH c AS (SELECT 1) TABLE c":                        "[value] false WITH c AS (SELECT 1) TABLE c",
		"INSERT INTO t (a) VALUES ((SELECT 1))":                                     "[] false",
		"INSERT INTO t SET a = (SELECT 1)":                                          "[] false",
	} {
		in := parsed(t, sql).Insertion()
		got := fmt.Sprint(in.Columns, in.Upserts)
		if in.Query != nil {
			got += " " + oneLine(*in.Query)
		}
		if got != want {
			t.Errorf("%s: got %s", sql, got)
		}
	}
}

func TestOnlyTheColumnsBeforeAnAssignmentAreSet(t *testing.T) {
	update := parsed(t, "UPDATE t JOIN u ON t.a = u.a SET t.`b` = c = 1, d := f(e = 1, g = 2), h = i >= 2 WHERE j = 1")
	trigger := Skim("BEGIN IF NEW.a = 1 THEN SET NEW.b = NEW.c, @x = 1, new.`d` := 2; END IF; END", MySQL)
	if got := fmt.Sprint(update.Assigned(), trigger.SetInNew()); got != "[b d h] [b d]" {
		t.Error(got)
	}
}
