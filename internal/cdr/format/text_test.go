package format_test

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"github.com/sidingdb/siding/internal/cdr/format"
)

const namedRules = `
f:
  delimited: {named: true}
  type: sms
  fields: {served: {from: sender}, message: {from: message_text}, duration: {from: n}, note: {from: note, optional: true}}
`

func encode(t *testing.T, e encoding.Encoding, text string) string {
	t.Helper()
	encoded, err := e.NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "sender,message_text,n\n100,\"a, \"\"b\"\"\",1\n200,你好,2\n"
	set := compile(t, namedRules)
	for _, file := range []string{
		clean,
		"\ufeff" + clean,
		strings.ReplaceAll(clean, "\n", "\r\n"),
		strings.ReplaceAll(clean, "\n", "\r\r\n"),
		strings.ReplaceAll(clean, "\n", "\r"),
		"\n" + strings.ReplaceAll(clean, "\n", "\n \n,,\n\"\",\"\",\"\"\n") + "\x1a",
		strings.TrimSuffix(clean, "\n"),
		" Sender , MESSAGE TEXT,\"N\"\n 100 , \"a, \"\"b\"\"\" , 1\n200,\t你好 ,2.0\n",
		"n,extra,message-text,sender\n1,,\"a, \"\"b\"\"\",100\n2,,你好,200\n",
		encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), clean),
		encode(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), clean),
		packed("\ufeff" + clean),
		packed(clean[:30]) + packed(clean[30:]),
	} {
		expect(t, set, file, "served message duration position note", `100|a, "b"|1|1|`, "200|你好|2|2|")
	}
}

func TestAFileThatDoesNotFitSaysWhy(t *testing.T) {
	set := compile(t, namedRules)
	const start = "malformed: the file does not fit its format: formats.f.fields."
	expect(t, set, "sender;message_text;n\n1;a;2\n", "", start+"served: there is no column sender among \"sender;message_text;n\"; it seems to need `separator: \";\"`")
	expect(t, set, "sender,message_text,n,N\n", "", start+"duration: two columns are named n; rename one")
	expect(t, set, "", "", "truncated: the file has no line that names its columns")
	expect(t, set, "sender,message_text,n\n", "")
}

func TestShiftedColumnsAndStrayQuotesCostOneRecord(t *testing.T) {
	r := expect(t, compile(t, namedRules), "sender,message_text,n\n1,a,b,1\n\n2,\"two\r\nlines\",2\n3,\"open,3\n4,5\" disk,4\n5,\"x\",5\n6,\xff,6\n7,\"open,7\n8,y,8\n", "served message",
		"rejected: has 4 columns, not 3", "2|two\r\nlines", "rejected: has a quote that is not closed", `4|5" disk`, "5|x",
		"rejected: is not UTF-8 text…", "rejected: has a quote that is not closed", "8|y")
	want := format.Rejection{Position: 3, Line: 6, Offset: 48, Reason: "has a quote that is not closed", Data: []byte(`3,"open,3`)}
	if diff := cmp.Diff(want, r.rejected[1]); diff != "" {
		t.Error(diff)
	}
}

func TestBreaksWithinCellsDoNotDecideHowLinesEnd(t *testing.T) {
	set := compile(t, "f: {delimited: {width: 2}, type: sms, fields: {a: {from: 2}}}")
	expect(t, set, "1,a\r2,\"b\nc\"\r", "a", "a", "b\nc")
	expect(t, set, "1,\"a\r\r\rb\"\n2,c\n", "a", "a\r\r\rb", "c")
	expect(t, set, "1,a\rb\n2,c\n", "a", "a\rb", "c")
}

func TestARequiredLookUpNamesItsTable(t *testing.T) {
	set := compile(t, "f: {delimited: {width: 1}, type: sms, fields: {served: {from: 1, number: international}, region: {lookup: prefixes.city, by: served, required: true}}}")
	expect(t, set, "8613905220001\n8615000000000\n", "region", "xuzhou", "rejected: region is missing: the table prefixes has no row for this served")
}

func TestDialects(t *testing.T) {
	for dialect, file := range map[string]string{
		`separator: tab`:             "a,b\t\tc\n",
		`separator: "||"`:            "a,b||||c\n",
		`separator: "；"`:             "a,b；；c\n",
		`quote: "'"`:                 "'a,b','',c\n",
		`escape: '\'`:                `a\,b,"","\c"` + "\n",
		`separator: ;, quote: none`:  "a,b;;c\n",
		`separator: " ", quote: "'"`: "a,b  'c'\n",
	} {
		expect(t, compile(t, "f: {delimited: {width: 3, "+dialect+"}, type: vas, fields: {a: {from: 1}, b: {from: 2}, c: {from: 3}}}"), file, "a b c", "a,b||c")
	}
}

func TestDeclaredEncodings(t *testing.T) {
	// In GB18030 the second byte of 億 is that of |.
	gb := encode(t, simplifiedchinese.GB18030, "億|1\n")
	set := compile(t, `f: {delimited: {separator: "|", width: 2}, encoding: GB18030, type: vas, fields: {a: {from: 1}}}`)
	r := expect(t, set, gb+"\x81 |2\n", "a", "億", "rejected: is not text in the declared encoding, GB18030")
	if got := string(r.rejected[0].Data); got != "\x81 |2" {
		t.Errorf("kept %q", got)
	}
	expect(t, set, "\ufeff億|1\n", "a", "億")

	const fields = "type: vas, fields: {a: {from: a}, b: {from: b}}}"
	expect(t, compile(t, "f: {fixed: {columns: [a:6, b:1]}, encoding: gbk, "+fields), encode(t, simplifiedchinese.GBK, "北京  7\n"), "a b", "北京|7")
	expect(t, compile(t, "f: {fixed: {columns: [a:3, b:1], characters: true}, "+fields), "北京 7\n", "a b", "北京|7")
	ebcdic := compile(t, "f: {fixed: {columns: [a:3, b:1], unbroken: true}, encoding: IBM037, "+fields)
	expect(t, ebcdic, encode(t, charmap.CodePage037, "né 7abc8"), "a b", "né|7", "abc|8")
	expect(t, ebcdic, encode(t, charmap.CodePage037, "né 7ab"), "", "truncated: the last record has a length of 2, not 4")
}

const (
	voiceRules = `
f:
  fixed: {columns: [kind:2, msisdn:11, seconds:4]}
  header: HDR
  trailer: {prefix: TRL, count: 4-7, plus: 2}
  choose: 1-2
  fields: {element: {header: 4-8}, file_sequence: {header: 9-}, served: {from: 3-13}}
  kinds:
    call: {when: [MO, MT], type: voice, fields: {duration: {from: seconds}}}
    text: {when: SM, type: sms, width: 13}
    test: {when: TS, skip: true}
`
	voiceFile = "HDRMSC010017\nMO13800138000  61\nSM13905220001\nTS\nTRL0005\n"
)

func TestHeaderTrailerAndKinds(t *testing.T) {
	set := compile(t, voiceRules)
	r := expect(t, set, voiceFile, "type subtype served duration element file_sequence", "voice|call|13800138000|61|MSC01|17", "sms|text|13905220001||MSC01|17", "filtered")
	if got := r.reader.Format().Types(); !slices.Equal(got, []string{"sms", "voice"}) {
		t.Errorf("the types are %v", got)
	}
	for change, want := range map[[2]string]string{
		{"TS\n", ""}:        "wrong-count: the trailer counts 3 records, and the file has 2",
		{"TRL0005", ""}:     `truncated: the file has no trailer, a last line that starts with "TRL"`,
		{"0005", "00x5"}:    `wrong-count: the trailer has "00x5" where its count should be`,
		{"0005", "0005\nX"}: "malformed: line 6 comes after the trailer",
		{"HDR", "MO"}:       "malformed: line 1 should be a header…",
		{"0017", "001x"}:    `malformed: in the file's name or header, file_sequence "001x" is not a whole number`,
	} {
		expect(t, set, strings.Replace(voiceFile, change[0], change[1], 1), "", want)
	}
	expect(t, set, "HDRMSC011\nMO1380013800061\nMO13800138000  61   \nMO13800138000  615\nXX\nTRL0006", "duration",
		"rejected: has a length of 15, not 17", "61", "rejected: has a length of 18, not 17", `rejected: the kind "XX" is not one that the format lists`)
}

const jsonRules = "f: {json: {}, type: data, fields: {served: {from: who.0}, id: {from: 'a\\.b'}, up: {from: use.*.up, take: sum}, parts: {from: use.*, take: count}}}"

func TestJSONLines(t *testing.T) {
	expect(t, compile(t, jsonRules), `{"who": ["\u4f60\ud83d\ude00\n", 2], "a.b": 12345678901234567890123, "use": [{"up": 1}, {"up": "2"}, {"up": null}]}
{"who": null, "other": {"who": ["x"]}}
{"a.b": 1, "a.b": 2}
{"a.b": 01}
{"a.b": 1
[1]
{"x":`+strings.Repeat("[", 60_000)+"\n", "served id up parts",
		"你😀\n|12345678901234567890123|3|3", "|||", `rejected: has a\.b twice`, "rejected: is not valid JSON at byte 10", "rejected: is JSON that ends early",
		"rejected: is not a JSON object…", "rejected: is JSON nested more than 32 deep")
}

func TestALastLineThatIsCutOffTruncatesTheFile(t *testing.T) {
	const header = "sender,message_text,n\n1,a,1\n"
	expect(t, compile(t, namedRules), header+"2,b", "", "truncated: the file ends within line 3, which has 2 columns, not 3")
	expect(t, compile(t, namedRules), header+"2,\"b\nc", "", "truncated: …")
	expect(t, compile(t, namedRules), header+"2,b,x", "served", "1", `rejected: duration "x" is not a whole number`)
	expect(t, compile(t, namedRules+"  terminated: true\n"), header+"2,b,1", "", "truncated: line 3, the last, has no line break")
	expect(t, compile(t, jsonRules), "{}\n{\"who\": tr", "", "truncated: …")
}

// endless repeats a text for ever.
type endless string

func (e endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(string(e), max(1, len(p)/len(e)))), nil
}

func TestLimits(t *testing.T) {
	set := compile(t, "f: {delimited: {width: 1}, type: vas, limits: {decompressed: 1MiB}}")
	if r := read(set, "file", endless("x"), ""); !strings.HasPrefix(r.lines[0], "too-large: line 1 is longer than 65536 bytes") {
		t.Error(r.lines)
	}
	expect(t, set, strings.Repeat("x", 65536)+"\r\n", "position", "1")
	expect(t, set, packed(strings.Repeat("\n", 1<<20-1)+"x"), "position", "1")
	expect(t, set, packed(strings.Repeat("\n", 1<<20)+"x"), "", "too-large: the gzip stream is too large…")
	damaged := []byte(packed("a\nb\n"))
	damaged[len(damaged)-5] ^= 1
	expect(t, set, string(damaged), "", "malformed: the gzip stream is damaged…")
}

func TestAFailureToReadIsNotTheFilesFault(t *testing.T) {
	failure := errors.New("the disk is gone")
	for _, w := range writings() {
		set, file := compile(t, w.rules), w.file(3000)
		for _, size := range []int{0, 5, len(file) / 2, len(file)} {
			r := read(set, "data", io.MultiReader(strings.NewReader(file[:size]), iotest.ErrReader(failure)), "")
			if !errors.Is(r.err, failure) {
				t.Errorf("%s, failing after %d bytes: %v", w.name, size, r.err)
			}
		}
	}
}

func TestTelephoneSystems(t *testing.T) {
	const fields = "served other start duration answered cause"
	const call = `"","100","0301234567","phones","""Doe, J"" <100>","SIP/100-1","","Dial","SIP/x,30","2024-07-01 10:00:00",`
	expect(t, compile(t, "f: {use: asterisk, zone: Europe/Berlin, numbers: {country: 49, lengths: 7-11}}"),
		call+`"2024-07-01 10:00:05","2024-07-01 10:01:05",65,60,"ANSWERED","DOCUMENTATION"`+"\n"+
			call+`,"2024-07-01 10:00:09",9,0,"NO ANSWER","DOCUMENTATION","1.2",""`+"\n"+
			call+`,"2024-07-01 10:00:09",9,0,"NO ANSWER","DOCUMENTATION","1.2","",3`+"\n", fields,
		"100|+49301234567|2024-07-01T10:00:05+02:00|60|1|ANSWERED", "100|+49301234567|2024-07-01T10:00:00+02:00|0|0|NO ANSWER", "rejected: has 19 columns, not 16-18")
	expect(t, compile(t, "f: {use: freeswitch, zone: '-05:00'}"),
		`"A","1000","1002","default","2024-07-01 10:00:00","2024-07-01 10:00:05","2024-07-01 10:00:09","9","4","NORMAL_CLEARING","u1","","","G722","G722"`, fields,
		"1000|1002|2024-07-01T10:00:05-05:00|4|1|NORMAL_CLEARING")
	expect(t, compile(t, "f: {use: cucm}"), `"cdrRecordType","pkid","duration","dateTimeOrigination","dateTimeConnect","callingPartyNumber","originalCalledPartyNumber","finalCalledPartyNumber","origCause_value"
INTEGER,UNIQUEIDENTIFIER,INTEGER,INTEGER,INTEGER,VARCHAR(50),VARCHAR(50),VARCHAR(50),INTEGER
1,a,20,1709252100,1709252104,"10","11","12",16
1,b,0,1709252100,0,"10","11","11",0
`, fields, "10|12|2024-03-01T00:15:04+00:00|20|1|16", "10|11|2024-03-01T00:15:00+00:00|0|0|0")
}

func TestATrailersTotalsCoverEveryRecord(t *testing.T) {
	set := compile(t, `f: {type: voice, delimited: {columns: [id, seconds, price]}, trailer: {prefix: T, totals: {duration: 2, price: 3}},
		drop: {field: id, is: free}, fields: {id: {from: id, required: true}, duration: {from: seconds}, price: {from: price, as: decimal}}}`)
	const records = "a,1,0.5\nfree,20,\n,300,0.25\n"
	expect(t, set, records+"T,321,0.750\n", "id", "a", "filtered", "rejected: id is missing")
	expect(t, set, records+"T,322,0.75\n", "id", "wrong-count: the trailer's total of duration is 322, and the records add up to 321…")
	expect(t, set, records+"T,321,0.7\n", "id", "wrong-count: the trailer's total of price is 0.7, and the records add up to 0.75…")
	expect(t, set, records+"T,321,\n", "id", `wrong-count: the trailer has "" where its total of price should be`)
	expect(t, set, "T,0,0\n", "id")
	// A record that cannot be read may make up the rest, but no excess.
	expect(t, set, "a,1,1\nb,x,1\nT,9,2\n", "id", "a", "rejected: …")
	expect(t, set, "a,10,1\nb\nT,9,2\n", "id", "wrong-count: …")
}
