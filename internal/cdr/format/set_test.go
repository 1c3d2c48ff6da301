package format_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/simplifiedchinese"

	"github.com/sidingdb/siding/internal/cdr/format"
)

func TestChoosingTheFormat(t *testing.T) {
	set := compile(t, `
by_name: {match: {name: [a_*.csv, b_*]}, delimited: {width: 1}, type: voice}
by_header: {match: {header: '^话单'}, encoding: GB18030, delimited: {width: 1}, type: sms}
by_both: {match: {name: b_*, header: '^v2'}, delimited: {width: 1}, type: vas}
by_bytes: {match: {bytes: bf4f}, use: 3gpp-pgw}
`)
	for _, c := range []struct{ name, file, want string }{
		{"in/a_1.csv", "x", "voice|a_1.csv"},
		{"a_1.csv.gz", packed("x"), "voice|a_1.csv.gz"},
		{"c", packed("\r\n" + encode(t, simplifiedchinese.GB18030, "话单")), "sms|c"},
		{"c", "\ufeff话单", "sms|c"},
		{"b_1", "v2", "vas|b_1"},
		{"c", nest(79, pgw(1)...), "data|c"},
		{"c", "x\nv2", "no-format: no format matches the file's name and first bytes; add one, or widen a format's `match`"},
		{"a_1.csv", "\ufeff话单", "no-format: the formats by_header and by_name both match the file; narrow the `match` of one"},
	} {
		if got := read(set, c.name, strings.NewReader(c.file), "type file").lines; !slices.Equal(got, []string{c.want}) {
			t.Errorf("%s with %q gives %q, not %q", c.name, c.file, got, c.want)
		}
	}
}

func TestSettingsAreLaidOverAReadyMadeFormat(t *testing.T) {
	const rules = "f: {use: huawei-msc, type: vas, fields: {other: {value: x}}, drop: {field: duration, is: 0}, kinds: {mo-sms: {type: sms}, rest: {skip: true}}}"
	expect(t, compile(t, rules), msc(4, append(mscRecords()[:3], nest(13))...), "type subtype other", "vas|mo-call|x", "filtered", "sms|mo-sms|x", "filtered")
}

func TestAllReadyMadeFormatsGoTogether(t *testing.T) {
	specs := map[string]format.Spec{}
	for _, name := range format.ReadyMade() {
		specs[name] = format.Spec{Use: []string{name}, Zone: "UTC", Match: &format.Match{Name: []string{name}}}
	}
	if _, err := format.Compile(specs, nil); err != nil || len(specs) < 9 {
		t.Errorf("%d formats: %v", len(specs), err)
	}
}

func TestMistakesInRules(t *testing.T) {
	const csv = "delimited: {columns: [a, b]}, type: vas, "
	for rules, want := range map[string]string{
		"use: asterix":                      "formats.f.use: there is no ready-made format asterix; did you mean asterisk?",
		"use: asterisk":                     "formats.f.fields.start: times in the layout yyyy-MM-dd HH:mm:ss have no zone",
		"use: tap3, json: {}":               "formats.f: needs exactly one of",
		"json: {}":                          "formats.f.type: every record needs a business type",
		"json: {}, type: fax":               "formats.f.type: every record needs a business type",
		"delimited: {}, type: vas":          "formats.f: needs `columns`",
		"fixed: {columns: a}, type: vas":    `formats.f.fixed: the column "a" must be NAME:WIDTH`,
		csv + "encoding: klingon":           "formats.f.encoding: is not a known encoding",
		csv + "zone: Local":                 "formats.f.zone: the zone must be",
		csv + "identity: id":                "formats.f.identity: id is not among the fields",
		csv + "trailer: {count: 2}":         "formats.f.trailer: takes a prefix",
		csv + "kinds: {x: {when: 1}}":       "formats.f.kinds: needs `choose`",
		csv + "fields: {x: {from: c}}":      `formats.f.fields.x: there is no column c among "a, b"`,
		csv + "fields: {x: {from: 3}}":      "formats.f.fields.x: there is no column 3",
		csv + "fields: {x: {header: 1}}":    "formats.f.fields.x: reads the header, and the format has no `header`",
		csv + "drop: {field: x, is: 1}":     "formats.f.drop: there is no field x",
		"use: tap3, fields: {x: {from: z}}": `formats.f.fields.x: "z" is not a tag`,

		csv + "fields: {x: {from: a, decode: tbcd}}":                                "formats.f.fields.x: decode and take are for ber formats",
		csv + "fields: {x: {lookup: prefixes.town, by: served}}":                    "formats.f.fields.x: in the table prefixes, there is no column town",
		csv + "fields: {served: {from: a}, x: {lookup: prefixes.city, by: served}}": "formats.f.fields.x: the table prefixes has a country, so served must be a normalized number",
		csv + "choose: a, kinds: {x: {when: 1}, y: {when: 1}}":                      "formats.f.kinds.y.when: 1 also picks the kind x",
		csv + "choose: a, kinds: {x: {when: 1, fields: {z: {from: c}}}}":            "formats.f.kinds.x.fields.z: there is no column c",
	} {
		if _, err := tryCompile("f: {" + rules + "}"); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s:\n got %v\nwant %s", rules, err, want)
		}
	}
}

func TestRejectedRecordsRunAgainUnderMendedRules(t *testing.T) {
	gb := encode(t, simplifiedchinese.GB18030, "n,message_text,sender\n1,a,100\n2,你好,200\n")
	for _, c := range []struct{ before, after, file, fields, want string }{
		{namedRules, namedRules + "  encoding: GB18030\n", gb, "served message position file", "200|你好|2|file"},
		{voiceRules, strings.Replace(voiceRules, "f:", "renamed:", 1) + "    fax: {when: FX, type: vas}\n", strings.Replace(voiceFile, "TS", "FX13800138000   1", 1), "type element", "vas|MSC01"},
		{"f: {use: tap3, fields: {utc_offset: {value: Z}, up: {from: 121/251, decode: integer, max: 5}}}", "f: {use: tap3}", tap(indefinite, 4), "start charge position", "2024-03-01T08:15:00+01:00|4.600|3"},
		{strings.Replace(containerRules, "pgw", "sgw", 1), containerRules, container(1, nest(79, pgw(7)...)), "charging_id file_sequence", "7|41"},
	} {
		r := read(compile(t, c.before), "file", strings.NewReader(c.file), "")
		type kept struct {
			Head     format.Head
			Rejected []format.Rejection
		}
		var stored kept
		encoded, err := json.Marshal(kept{r.reader.Head(), r.rejected})
		var b format.Block
		mended := compile(t, c.after)
		if err := errors.Join(err, json.Unmarshal(encoded, &stored), mended.Replay(stored.Head, stored.Rejected, &b)); err != nil {
			t.Fatal(err)
		}
		if got, _ := describe(mended, &b, c.fields); !slices.Equal(got, []string{c.want}) {
			t.Errorf("got %q, want %q", got, c.want)
		}
		stored.Head.Version++
		if mended.Replay(stored.Head, stored.Rejected, &b) == nil {
			t.Error("a later version was replayed")
		}
	}
}

// decodeAll calls visit for each record of a file of one block.
func decodeAll(t *testing.T, set *format.Set, file string, visit func(*format.Decoder)) {
	t.Helper()
	var b format.Block
	r, err := set.Open("file", strings.NewReader(file))
	if err != nil || r.Next(&b) != nil {
		t.Fatal("no records:", err)
	}
	var d format.Decoder
	for d.Reset(&b); d.Next(); {
		d.Outcome()
		visit(&d)
	}
}

func TestIdentity(t *testing.T) {
	set := compile(t, "f: {delimited: {width: 4}, type: vas, identity: [a, b, n], fields: {a: {from: 1}, b: {from: 2}, n: {from: 3, as: integer}}}")
	var identities []string
	var firsts []int
	decodeAll(t, set, "a,bc,1,x\na,bc,01,y\nab,c,1,x\na,bc,2,x\na,,1,x\na,,1,y\na,,1,x\n", func(d *format.Decoder) {
		identities = append(identities, string(d.AppendIdentity(nil)))
		firsts = append(firsts, slices.Index(identities, identities[len(identities)-1]))
	})
	if want := []int{0, 0, 2, 3, 4, 5, 4}; !slices.Equal(firsts, want) {
		t.Errorf("the records repeat %v, not %v", firsts, want)
	}
	if stored := "f\x00t\x01at\x02bcn\x00\x01\x00\x00\x00\x00\x00\x00\x00"; identities[0] != stored {
		t.Errorf("the form has changed to %q, which forgets every stored record", identities[0])
	}
}

func TestAFaultHasNoTextOfTheRecord(t *testing.T) {
	set := compile(t, "f: {delimited: {width: 3}, choose: 1, kinds: {k: {when: k}}, type: vas, fields: {up: {from: 2}, t: {from: 3}, n: {expr: int(t)}}}")
	var got []string
	decodeAll(t, set, "secret,1,1\nk,secret,1\nk,1,secret\nk,secret\nk,\"secret\"x,1\nk,1;2;secret\n", func(d *format.Decoder) { got = append(got, d.Fault()) })
	want := []string{"the kind is not one that the format lists", "up is not a whole number", "n fails", "has the wrong width", "is not in the format's syntax or encoding",
		"has the wrong width; it seems to need `separator: \";\"`"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestBlocksDecodeAtOnceAfterTheirReaderHasClosed(t *testing.T) {
	for _, w := range writings() {
		set, file := compile(t, w.rules), w.file(5000)
		r, err := set.Open("data", iotest.HalfReader(strings.NewReader(file)))
		var blocks []*format.Block
		for err == nil {
			blocks = append(blocks, &format.Block{})
			err = r.Next(blocks[len(blocks)-1])
		}
		r.Close()
		lines := make([][]string, len(blocks))
		var workers sync.WaitGroup
		for i, b := range blocks {
			workers.Go(func() { lines[i], _ = describe(set, b, dataFields) })
		}
		want := read(set, "data", strings.NewReader(file), dataFields).lines
		if workers.Wait(); len(blocks) < 3 || !slices.Equal(slices.Concat(lines...), want) {
			t.Errorf("%s: %d blocks give other records than the file does", w.name, len(blocks))
		}
	}
}

// FuzzRead checks that any bytes give records or a FileError, and that a record which is kept is
// rejected again for the same reason.
func FuzzRead(f *testing.F) {
	var sets []*format.Set
	add := func(rules, file string) {
		f.Add(uint8(len(sets)), file)
		sets = append(sets, compile(f, rules))
	}
	for _, w := range writings() {
		add(w.rules, w.file(2))
	}
	add("f: {use: tap3}", tap(indefinite, 4))
	add(mscRules, msc(5, mscRecords()...))
	add(containerRules, container(1, nest(79, pgw(1)...)))
	add(voiceRules, voiceFile)
	add(jsonRules, `{"who":["\u00e9"],"use":[{"up":1.5}]}`)
	add(namedRules+"  encoding: GB18030\n  ignore: '#'\n  limits: {record: 64B}", "sender,message_text,n\n1,\"a\nb\",2\n")
	add("f: {fixed: {columns: [a:2, b:2], unbroken: true, characters: true}, header: H, type: vas, fields: {a: {from: b}}}", "H   é123")
	f.Fuzz(func(t *testing.T, which uint8, file string) {
		set := sets[int(which)%len(sets)]
		r := read(set, "file", strings.NewReader(file), "served start volume")
		if _, fault := errors.AsType[*format.FileError](r.err); fault {
			return
		}
		if r.err != nil {
			t.Fatalf("%d outcomes, and the error %v", len(r.lines), r.err)
		}
		var b format.Block
		if err := set.Replay(r.reader.Head(), r.rejected, &b); err != nil {
			t.Fatal(err)
		}
		if _, again := describe(set, &b, ""); !cmp.Equal(r.rejected, again) {
			t.Error(cmp.Diff(r.rejected, again))
		}
	})
}
