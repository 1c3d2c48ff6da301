package mysql

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database/sourcetest"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

// samples has, for each type, pairs of an SQL value and its JSON.
func samples(flavor stack.Flavor) map[string][]string {
	many := make([]string, 300)
	for i := range many {
		many[i] = fmt.Sprintf("'l%d'", i)
	}
	all := map[string][]string{
		"tinyint": {"-128", "-128", "127", "127"}, "tinyint unsigned": {"255", "255"}, "boolean": {"true", "1"},
		"smallint": {"-32768", "-32768"}, "mediumint": {"-8388608", "-8388608", "-1", "-1"}, "mediumint unsigned": {"16777215", "16777215"},
		"int unsigned": {"4294967295", "4294967295"}, "int(8) zerofill": {"42", "42", "0", "0"},
		"bigint":          {"-9223372036854775808", "-9223372036854775808"},
		"bigint unsigned": {"18446744073709551615", "18446744073709551615", "18446744073709551614", "18446744073709551614"},
		"year":            {"0", "0", "1901", "1901", "2155", "2155"},
		"decimal(5,2)":    {"-1.5", "-1.50", "0", "0.00", "999.99", "999.99", "-0.01", "-0.01"}, "decimal(3,3)": {"0.5", "0.500"},
		"decimal(9,0)": {"-100000000", "-100000000"}, "decimal(8,2) zerofill": {"0.5", "0.50", "10", "10.00"},
		"decimal(65,30)": {"-12345678901234567890123456789012345.000000001000000000000000000009", "-12345678901234567890123456789012345.000000001000000000000000000009"},
		"float":          {"0.1", "0.1", "1234567", "1234567", "-3e38", "-3" + strings.Repeat("0", 38), "1e-10", "0.0000000001", "-0e0", "0"},
		"float(7,2)":     {"1234.567", "1234.57"}, "double(10,3)": {"0.1", "0.1"}, "float zerofill": {"1.5", "1.5"},
		"double": {"0.1", "0.1", "1e20", "100000000000000000000", "0.30000000000000004e0", "0.30000000000000004"},
		"bit(1)": {"1", "1", "0", "0"}, "bit(13)": {"4097", "4097"}, "bit(64)": {"~0", "18446744073709551615"},
		"char(4)": {"'ab  '", `"ab"`, "''", `""`, "' 车'", `" 车"`}, "char(255)": {"'x'", `"x"`},
		"varchar(9)":                  {"'a'", `"a"`, "'A'", `"A"`, "'á'", `"á"`, "'a '", `"a "`, `'"\\\n\0:'`, `"\"\\\n\u0000:"`, "'🚆'", `"🚆"`},
		"varchar(300) CHARSET latin1": {"'é€'", `"é€"`, "X'81'", "\"\u0081\""}, "char(3) CHARSET latin1": {"'ÿ'", `"ÿ"`},
		"varchar(9) CHARSET gbk":   {"'火车'", `"火车"`},
		"varchar(9) CHARSET cp932": {"X'81e6'", `"∵"`, "X'879a41'", `"∵A"`}, "varchar(9) CHARSET utf8mb3": {"'车'", `"车"`},
		"char(4) CHARSET ucs2": {"'车 '", `"车"`}, "varchar(4) CHARSET utf16": {"'🚆a'", `"🚆a"`}, "char(2) CHARSET utf32": {"'é'", `"é"`},
		"varchar(4) CHARSET utf16le": {"'🚆a'", `"🚆a"`}, "tinytext": {"''", `""`}, "mediumtext CHARSET latin2": {"'ł'", `"ł"`}, "longtext": {"'[1]'", `"[1]"`},
		"binary(4)": {"'a'", `"\\x61000000"`, "''", `"\\x00000000"`, "'a   '", `"\\x61202020"`}, "binary(16)": {"'a'", `"\\x61` + strings.Repeat("00", 15) + `"`},
		"varbinary(4)": {"X'ff00'", `"\\xff00"`, "''", `"\\x"`}, "blob": {"X'00'", `"\\x00"`},
		"point":                        {"POINT(1, 2)", `"\\x000000000101000000000000000000f03f0000000000000040"`},
		"enum('z','it''s','1','车')":    {"'z'", `"z"`, "2", `"it's"`, "3", `"1"`, "4", `"车"`, "'none'", `""`},
		"enum('é','b') CHARSET latin1": {"'é'", `"é"`}, "enum(" + strings.Join(many, ",") + ")": {"300", `"l299"`},
		"set('a','é','c') CHARSET latin1": {"'c,é'", `"é,c"`, "''", `""`}, "set(" + strings.Join(many[:64], ",") + ")": {"'l63,l0'", `"l0,l63"`},
		"date":         {"'0000-00-00'", `"0000-00-00"`, "'2024-02-00'", `"2024-02-00"`, "'9999-12-31'", `"9999-12-31"`, "'2023-02-31'", `"2023-02-31"`},
		"datetime":     {"0", `"0000-00-00T00:00:00"`, "'1000-01-01 23:59:50'", `"1000-01-01T23:59:50"`},
		"datetime(3)":  {"'2024-03-01 08:15:00.05'", `"2024-03-01T08:15:00.05"`, "'2024-03-01 08:15:00'", `"2024-03-01T08:15:00"`},
		"datetime(6)":  {"'9999-12-31 23:59:59.999999'", `"9999-12-31T23:59:59.999999"`},
		"timestamp":    {"0", `"0000-00-00T00:00:00+00:00"`, "'2038-01-19 11:14:07'", `"2038-01-19T03:14:07+00:00"`},
		"timestamp(1)": {"'2024-03-01 08:15:00.5'", `"2024-03-01T00:15:00.5+00:00"`},
		"time":         {"'-838:59:59'", `"-838:59:59"`, "'100:00:00'", `"100:00:00"`, "0", `"00:00:00"`},
		"time(2)":      {"'-00:00:00.01'", `"-00:00:00.01"`, "'-01:00:00.5'", `"-01:00:00.5"`}, "time(4)": {"'-12:34:56.0001'", `"-12:34:56.0001"`},
		"time(6)": {"'-00:00:01.000001'", `"-00:00:01.000001"`, "'23:00:00.25'", `"23:00:00.25"`},
	}
	if flavor == stack.MariaDB {
		maps.Copy(all, map[string][]string{
			"json":  {`'{"b": 1.0, "a" : [ "é " ]}'`, `{"b":1.0,"a":["é "]}`, "'null'", "null"},
			"uuid":  {"'123E4567-e89b-12d3-a456-426614174000'", `"123e4567-e89b-12d3-a456-426614174000"`, "'01890a5d-ac96-774b-bcce-b302099a2020'", `"01890a5d-ac96-774b-bcce-b302099a2020"`},
			"inet6": {"'2001:db8::'", `"2001:db8::"`, "'::ffff:1.2.3.4'", `"::ffff:1.2.3.4"`, "'1:0:2:3:4:5:6:7'", `"1:0:2:3:4:5:6:7"`}, "inet4": {"'10.0.0.0'", `"10.0.0.0"`},
			"text COMPRESSED":                          {"repeat('é', 200)", `"` + strings.Repeat("é", 200) + `"`, "'a'", `"a"`, "''", `""`},
			"varbinary(255) COMPRESSED":                {"repeat('a', 200)", `"\\x` + strings.Repeat("61", 200) + `"`},
			"varchar(9) COLLATE utf8mb4_uca1400_ai_ci": {"'é'", `"é"`, "'E'", `"E"`},
		})
		return all
	}
	all["varchar(9) CHARSET gb18030"] = []string{"'火🚆ß'", `"火🚆ß"`}
	all["vector(2)"] = []string{"STRING_TO_VECTOR('[1,2]')", `"\\x0000803f00000040"`}
	all["json"] = []string{
		`'{"bb": 1.0, "a": [1e20, -1.5e-7, "1e5 ", true, false, null], "c": {}}'`, `{"a":[100000000000000000000.0,-0.00000015,"1e5 ",true,false,null],"c":{},"bb":1.0}`,
		`'[-32768, 65535, -2147483648, 4294967295, -9223372036854775808, 18446744073709551615]'`, `[-32768,65535,-2147483648,4294967295,-9223372036854775808,18446744073709551615]`,
		`JSON_ARRAY(1.50, DATE '2024-03-01', TIME '-10:00:00.5', TIMESTAMP '2024-03-01 08:15:00', X'00ff')`,
		`[1.50,"2024-03-01","-10:00:00.500000","2024-03-01 08:15:00.000000","base64:type15:AP8="]`, `'"é\\""'`, `"é\""`, "'null'", "null",
	}
	return all
}

// Each table has signed and unsigned numbers and text of two character sets after the column in
// question, since the binlog lists those facts only for some types.
func TestEveryTypeIsSpelledAlikeInLoadsStreamsAndKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		all := samples(flavor)
		delete(all, newFixture(t, flavor, "").since("", "vector(2)", 9))
		types := slices.Sorted(maps.Keys(all))
		schema, inserts := "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+08:00';", ""
		var views []view.Definition
		for i, declared := range types {
			table := fmt.Sprint("t", i)
			schema += fmt.Sprintf(`CREATE TABLE %s (id int PRIMARY KEY, v %s NULL, u tinyint unsigned DEFAULT 200, s tinyint DEFAULT -1,
				l char(1) CHARSET latin1 DEFAULT 'é', c varchar(3) DEFAULT 'é:');`, table, declared)
			inserts += "INSERT INTO " + table + " (id) VALUES (-1);"
			for n := 0; n < len(all[declared]); n += 2 {
				inserts += fmt.Sprintf("INSERT INTO %s (id, v) VALUES (%d, %s);", table, n, all[declared][n])
			}
			keys := [][]string{{"v"}, {"c", "v"}}
			if declared == "json" {
				keys = [][]string{{"id"}, {"c", "id"}}
			} else if !regexp.MustCompile("point|text|blob|vector|COMPRESSED").MatchString(declared) {
				schema += "CREATE INDEX by_value ON " + table + " (v);"
			}
			views = append(views, view.Definition{Table: table, Key: keys[0]}, view.Definition{Table: table, Key: keys[1]})
		}
		f := newFixture(t, flavor, schema, views...).start()
		f.Follow(inserts)
		var junk [][]byte
		for _, key := range []string{"junk", "-7", "\xff", "b\x00", "1e999999", "NaN", `é\::junk`, `x\`, "'", "2024-13-01", "2024-01-32T00:00:00", "🚂", strings.Repeat("9", 200)} {
			junk = append(junk, []byte(key))
		}
		for i, table := range f.Describe() {
			declared := types[i/2]
			read := func(keys [][]byte) (found []*mirror.Row) {
				if err := f.Session.Read(f.Ctx, mirror.Query{View: i, Build: table.Build, Keys: keys}, func(row *mirror.Row) error {
					found = append(found, row.Clone())
					return nil
				}); err != nil {
					t.Errorf("%.40s: %v", declared, err)
				}
				return found
			}
			for _, row := range read(nil)[1:] {
				id, _ := strconv.Atoi(string(row.Field))
				if want := fmt.Sprintf(`{"id":%d,"v":%s,"u":200,"s":-1,"l":"é","c":"é:"}`, id, all[declared][id+1]); string(row.JSON) != want {
					t.Errorf("%.40s: got %s, want %s", declared, row.JSON, want)
				}
				asked := [][]byte{row.Key, row.Key}
				if id == 0 && i%2 == 0 {
					asked = append(asked, junk...)
				}
				if found := read(asked); len(found) != 1 || string(found[0].JSON) != string(row.JSON) {
					t.Errorf("%.40s: key %q finds %d rows", declared, row.Key, len(found))
				}
			}
		}
	})
}

func randomFloat(r *rand.Rand, maxExponent int) string {
	x := (r.Float64() - 0.5) * math.Pow(10, float64(r.IntN(2*maxExponent)-maxExponent))
	return strconv.FormatFloat(x, 'e', r.IntN(19)-1, 64)
}

func randomJSON(r *rand.Rand, depth int) string {
	var parts []string
	switch r.IntN(4 + 2*min(depth, 1)) {
	case 0:
		return randomFloat(r, 25)
	case 1:
		return strconv.FormatInt(int64(r.Uint64())>>r.IntN(64), 10)
	case 2:
		text, _ := json.Marshal(string([]rune{rune(r.IntN(128)), rune(r.IntN(0x3000)), '🚆'}))
		return string(text)
	case 3:
		return randomFloat(r, 300)
	case 4:
		for range r.IntN(6) {
			parts = append(parts, randomJSON(r, depth-1))
		}
		return "[" + strings.Join(parts, ",") + "]"
	default:
		for range r.IntN(6) {
			parts = append(parts, fmt.Sprintf(`"%c%d":%s`, 'a'+r.IntN(26), r.IntN(200), randomJSON(r, depth-1)))
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
}

func TestRandomValuesAreSpelledAlike(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		f := newFixture(t, flavor, `CREATE TABLE t (id int PRIMARY KEY, f float, d double, fixed float(12,4), n decimal(40,11), m decimal(18,9),
			t1 time(1), t3 time(3), t5 time(5), at datetime(5), stamp timestamp(4) NULL, j json)`, view.Definition{Table: "t"}).start()
		r := rand.New(rand.NewPCG(1, 2))
		var rows []string
		for id := range 3000 {
			document := randomJSON(r, 3)
			if id%500 == 0 { // Above 64 KB, offsets are wider.
				document = fmt.Sprintf(`{"pad":"%s","n":[70000,%s],"m":-70000}`, strings.Repeat("x", 70000), document)
			}
			rows = append(rows, fmt.Sprintf(`(%d, %s, %s, %s, %s, %s, SEC_TO_TIME(%[7]f), SEC_TO_TIME(%[7]f), SEC_TO_TIME(%[7]f),
				'1000-01-01' + INTERVAL %[8]f SECOND, FROM_UNIXTIME(%[9]f), %[10]s)`, id, randomFloat(r, 38), randomFloat(r, 300), randomFloat(r, 7),
				randomFloat(r, 28), randomFloat(r, 8), (r.Float64()-0.5)*6e6, r.Float64()*2e11, 1+r.Float64()*2e9, literal(document)))
		}
		f.Follow("INSERT INTO t VALUES " + strings.Join(rows, ",") + `; INSERT INTO t (id, j) VALUES (-1, JSON_ARRAY(CAST(repeat('ab', 57) AS BINARY)))`)
		f.Follow("UPDATE t SET id = id + 10000, n = -n")
	})
}

func TestEveryCharacterSetIsReadAsTheServerReadsIt(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		f := newFixture(t, flavor, "")
		source, err := New(f.Config)
		f.Must(err)
		c, err := connect(f.Ctx, source.target)
		f.Must(err)
		defer c.quit()
		names, err := c.rows(f.Ctx, "SELECT character_set_name FROM information_schema.character_sets WHERE character_set_name <> 'binary'")
		f.Must(err)
		var sample []rune
		for r := range rune(0xd800) {
			sample = append(sample, r)
		}
		for _, name := range names {
			set, err := source.charsets.load(f.Ctx, c, name[0])
			f.Must(err)
			texts, err := c.rows(f.Ctx, fmt.Sprintf("SELECT s, CONVERT(s USING utf8mb4) FROM (SELECT CONVERT(%s USING %s) s) sample", literal(string(sample)+"ｱ！🚆"), name[0]))
			f.Must(err)
			got, want := []rune(string(set.append(nil, []byte(texts[0][0])))), []rune(texts[0][1])
			for i := range want {
				if i >= len(got) || got[i] != want[i] {
					t.Errorf("%s: character %d is %q, want %q", name[0], i, got[min(i, len(got)-1)], want[i])
					break
				}
			}
		}
	})
}

func TestGeneratedHiddenAndHugeColumns(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		f := newFixture(t, flavor, "", view.Definition{Table: "t", Key: []string{"folded"}, Lookups: []string{"size"}})
		f.Exec(`CREATE TABLE t (id int NOT NULL, name varchar(9), body longtext, tags json, secret int DEFAULT 5 INVISIBLE,
			folded varchar(9) AS (lower(name)) VIRTUAL, size int AS (length(body)) STORED, UNIQUE (id), ` +
			f.choose("INDEX ((id + 1)), INDEX ((CAST(tags AS UNSIGNED ARRAY))))", "UNIQUE (body))") + "; ALTER TABLE t ADD last tinyint unsigned DEFAULT 200")
		f.start().Expect(`INSERT INTO t (id, name, body, tags) VALUES (1, 'Ann', 'b', '[1]')`,
			`v0 +ann/1/1 {"id":1,"name":"Ann","body":"b","tags":[1],"secret":5,"folded":"ann","size":1,"last":200}`)
		f.Follow(`UPDATE t SET name = 'Bo'`)
		f.Follow(`UPDATE t SET body = repeat('x', 17 << 20)`)
		f.Follow(`DELETE FROM t`)
	})
}

func TestManyKeysAreReadThroughTheIndex(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		f := newFixture(t, flavor, contacts+";"+sourcetest.InsertContacts(1, 20000)+
			"; UPDATE contacts SET username = concat('é', id); ALTER TABLE contacts CONVERT TO CHARSET latin1, ADD INDEX (username); ANALYZE TABLE contacts",
			sourcetest.ContactsView(), view.Definition{Table: "contacts", Key: []string{"username", "id"}}).start()
		var single, composite []string
		for i := 1; i <= 1200; i++ {
			single, composite = append(single, fmt.Sprint("é", i), fmt.Sprint("É", i)), append(composite, fmt.Sprint("é", i, ":", i))
		}
		scanned := func() (n int) {
			f.Must(f.db.QueryRowContext(f.Ctx, "SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'").Scan(new(string), &n))
			return n
		}
		f.Describe()
		before := scanned()
		if a, b := f.Read(0, single...), f.Read(1, composite...); len(a) != 1200 || len(b) != 1200 {
			t.Errorf("found %d and %d rows", len(a), len(b))
		}
		if n := scanned() - before; n >= 20000 {
			t.Errorf("%d rows were read in sequence", n)
		}
	})
}
