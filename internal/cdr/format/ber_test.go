package format_test

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/cdr/format"
)

const (
	application = 0x40
	context     = 0x80
	constructed = 0x20
)

func identifier(bits byte, tag int) string {
	switch {
	case tag < 31:
		return string([]byte{bits | byte(tag)})
	case tag < 128:
		return string([]byte{bits | 31, byte(tag)})
	}
	return string([]byte{bits | 31, 0x80 | byte(tag>>7), byte(tag & 127)})
}

func element(bits byte, tag int, parts ...string) string {
	content := strings.Join(parts, "")
	length := []byte{byte(len(content))}
	if n := len(content); n > 127 {
		length = []byte{0x83, byte(n >> 16), byte(n >> 8), byte(n)}
	}
	return identifier(bits, tag) + string(length) + content
}

func leaf(tag int, content string) string  { return element(context, tag, content) }
func nest(tag int, parts ...string) string { return element(context|constructed, tag, parts...) }
func sequence(parts ...string) string      { return element(constructed, 16, parts...) }
func integer(tag, n int) string            { return leaf(tag, signed(n)) }

func signed(n int) string {
	content := []byte{byte(n)}
	for ; n > 127 || n < -128; n >>= 8 {
		content = append([]byte{byte(n >> 8)}, content...)
	}
	return string(content)
}

func unhex(digits string) string {
	data, err := hex.DecodeString(digits + "f"[:len(digits)%2])
	if err != nil {
		panic(err)
	}
	return string(data)
}

func tbcd(digits string) string {
	data := []byte(unhex(digits))
	for i, c := range data {
		data[i] = c<<4 | c>>4
	}
	return string(data)
}

func indefinite(bits byte, tag int, parts ...string) string {
	return identifier(bits|constructed, tag) + "\x80" + strings.Join(parts, "") + "\x00\x00"
}

func stamp(digits string) string { return unhex(digits + "2b0800") }

// pgw returns the members of a PGW record.
func pgw(id int, more ...string) []string {
	return append([]string{
		integer(0, 85), leaf(3, tbcd("460001234567890")), nest(4, leaf(0, "\x0a\x00\x00\x01")), integer(5, id), leaf(7, "cmnet"),
		leaf(13, stamp("240301081500")), integer(14, 60), leaf(18, "pgw1"), leaf(22, "\x91"+tbcd("8613800138000")), leaf(999, "\x00\x00"),
	}, more...)
}

// container wraps records as TS 32.297 does, with a header that claims a count.
func container(count int, records ...string) string {
	header := make([]byte, 52)
	body := ""
	for i, r := range records {
		release := []string{"\xa2\x27", "\xe2\x27\x03"}[i%2] // The later releases have one more byte.
		body += string(binary.BigEndian.AppendUint16(nil, uint16(len(r)))) + release + r
	}
	binary.BigEndian.PutUint32(header, uint32(len(header)+len(body)))
	binary.BigEndian.PutUint32(header[4:], uint32(len(header)))
	binary.BigEndian.PutUint32(header[18:], uint32(count))
	binary.BigEndian.PutUint32(header[22:], 41)
	return string(header) + body
}

const containerRules = "f: {use: 3gpp-pgw, ber: {container: ts32297}, fields: {file_sequence: {header: sequence}}}"

func TestPacketRecords(t *testing.T) {
	service := nest(34, sequence(integer(12, 500), integer(13, 2_200_000_000)), sequence(integer(12, 71), integer(13, 1)))
	traffic := func(tag int) string { return nest(tag, sequence(integer(3, 7), integer(4, 9))) }
	file := nest(79, pgw(4_000_000_000, service, traffic(12), integer(15, 0))...) +
		nest(79, pgw(2, traffic(12), integer(15, 17), integer(17, 1))...) +
		nest(78, pgw(3, traffic(12), integer(15, 25), integer(17, 2))...) +
		nest(20, leaf(3, tbcd("46000")), integer(10, 4), nest(11, leaf(1, unhex("20010db8000000000000000000000001"))), leaf(12, "ims"),
			traffic(15), leaf(16, unhex("240301081500"+"2d0330")), integer(17, 5), integer(19, 16)) +
		nest(21, integer(0, 20))
	expect(t, compile(t, "f: {use: [3gpp-pgw, 3gpp-sgw, 3gpp-sgsn]}"), file, "type subtype served imsi start duration up down volume apn session part last",
		"data|pgw|+8613800138000|460001234567890|2024-03-01T08:15:00+08:00|60|571|2200000001|2200000572|cmnet|pgw/10.0.0.1/4000000000/pgw1|1|1",
		"data|pgw|+8613800138000|460001234567890|2024-03-01T08:15:00+08:00|60|7|9|16|cmnet|pgw/10.0.0.1/2/pgw1|1|0",
		"data|sgw|+8613800138000|460001234567890|2024-03-01T08:15:00+08:00|60|7|9|16|cmnet|sgw/10.0.0.1/3/pgw1|2|1",
		"data|sgsn||46000|2024-03-01T08:15:00-03:30|5|7|9|16|ims|sgsn/2001:db8::1/4/|1|1",
		`rejected: the kind "21" is not one that the format lists`)
}

func TestHuaweiGatewaysOmitTheNatureOfTheNumber(t *testing.T) {
	file := nest(79, leaf(13, stamp("240301081500")), integer(14, 1), leaf(22, tbcd("8613926534875")))
	expect(t, compile(t, "f: {use: huawei-ps}"), file, "served", "+8613926534875")
	expect(t, compile(t, "f: {use: 3gpp-pgw}"), file, "served", "rejected: served: 683129564378f5 is not an address string; if it has no first byte for its nature, decode it as tbcd")
}

func TestFillerAndIndefiniteLengths(t *testing.T) {
	file := "\xff\xff" + nest(79, pgw(1)...) + strings.Repeat("\xff", 300_000) + indefinite(context, 79, pgw(2, indefinite(context, 34, indefinite(0, 16, integer(12, 256))))...) +
		"\x00\x00\x00" + nest(79, pgw(3)...) + "\x00"
	expect(t, compile(t, "f: {use: 3gpp-pgw}"), file, "charging_id up", "1|0", "2|256", "3|0")
}

func TestABadRecordCostsOnlyItself(t *testing.T) {
	file := nest(79, pgw(1, "\x85\x7f")...) + nest(79, pgw(2, nest(34, sequence(leaf(12, "\xff\x00"))))...) +
		nest(79, leaf(13, stamp("240230081500")), integer(14, 1)) + nest(79, leaf(3, "\x1f\x32")) + nest(79, pgw(5)...)
	expect(t, compile(t, "f: {use: 3gpp-pgw}"), file, "charging_id",
		"rejected: is not valid BER: an element runs past the end of what holds it",
		"rejected: up: a term of the sum is -256…",
		`rejected: start "2024-02-30T08:15:00+08:00" is not a date and time that exists`,
		"rejected: imsi: 1f32 is not packed digits…", "5")
}

func TestContainer(t *testing.T) {
	set, one, two := compile(t, containerRules), nest(79, pgw(1)...), nest(79, pgw(2)...)
	r := expect(t, set, container(2, one, two)+"\xff\xff", "charging_id file_sequence", "1|41", "2|41")
	if n, ok := r.reader.Sequence(); n != 41 || !ok {
		t.Errorf("the sequence is %d, %v", n, ok)
	}
	expect(t, set, container(0), "")
	expect(t, set, container(3, one, two), "", "wrong-count: …")
	expect(t, set, container(1, one, two), "", "wrong-count: …")
	expect(t, set, container(1, one)+container(1, two), "", "wrong-count: …")
	expect(t, set, strings.Replace(container(1, one), "\xa2\x27", "\xa2\x47", 1), "", "malformed: …")
	expect(t, set, one, "", "malformed: …")
	expect(t, compile(t, "f: {use: 3gpp-pgw}"), container(1, one), "", "malformed: …")
}

func msc(count int, records ...string) string {
	return sequence(nest(0, leaf(0, stamp("240301081500"))), nest(1, records...), nest(2, integer(4, count)), nest(3))
}

func mscRecords() []string {
	served, office := "\x91"+tbcd("8613800138000"), "\x91"+tbcd("8613900022")
	return []string{
		nest(0, leaf(1, tbcd("46000")), leaf(3, served), leaf(5, "\x81"+tbcd("13905220001")), leaf(9, office), leaf(22, stamp("240301081450")),
			leaf(23, stamp("240301081500")), integer(25, 60), leaf(32, "\x01\xfe"), integer(33, 2), integer(258, 2)),
		nest(1, leaf(3, served), leaf(4, "\x11\x83"+tbcd("442079460000")), leaf(19, stamp("240301081450")), integer(22, 0)),
		nest(6, leaf(3, served), leaf(9, stamp("240301081500")), leaf(12, "\x91"+tbcd("13905220001"))),
		nest(7, leaf(4, served), leaf(8, stamp("240301081500")), leaf(201, "\x81"+tbcd("10086"))),
		nest(10, leaf(3, served), leaf(8, "\x2b"), leaf(10, stamp("240301081500"))),
	}
}

const mscRules = "f: {use: huawei-msc, numbers: {country: 86, lengths: 11}, fields: {region: {lookup: prefixes.province, by: served}}}"

func TestHuaweiMSC(t *testing.T) {
	set := compile(t, mscRules)
	expect(t, set, msc(5, mscRecords()...), "type subtype region other start duration answered part last service",
		"voice|mo-call|beijing|+8613905220001|2024-03-01T08:15:00+08:00|60|1|2|0|",
		"voice|mt-call|beijing|+442079460000|2024-03-01T08:14:50+08:00|0|0|1|1|",
		"sms|mo-sms|beijing|+8613905220001|2024-03-01T08:15:00+08:00|||1|1|",
		"sms|mt-sms|beijing|10086|2024-03-01T08:15:00+08:00|||1|1|",
		"vas|supplementary|beijing||2024-03-01T08:15:00+08:00|||1|1|2B")
	expect(t, set, msc(6, mscRecords()...), "", "wrong-count: the trailer counts 6 records, and the file has 5")
	expect(t, set, msc(0)+msc(0), "", "malformed: …")
	expect(t, set, mscRecords()[0], "", "malformed: the file is not in the declared form: at byte 0, the outer element has the tag 0, not u16")
}

// tap writes a TAP batch, with wrap for its constructed elements.
func tap(wrap func(bits byte, tag int, parts ...string) string, count int) string {
	in := func(tag int, parts ...string) string { return wrap(application|constructed, tag, parts...) }
	text := func(tag int, content string) string { return element(application, tag, content) }
	number := func(tag, n int) string { return text(tag, signed(n)) }
	subscriber := in(427, in(199, text(129, unhex("460001234567890")), text(152, unhex("8613800138000"))))
	start := func(tag, code int) string { return in(tag, text(16, "20240301081500"), number(232, code)) }
	charge := in(69, in(64, in(63, text(71, "00"), number(62, 2300)), in(63, text(71, "01"), number(62, 2000))))
	service := func(code string) string { return in(38, in(39, in(36, in(426, text(218, code))), in(70, charge))) }
	return in(1,
		in(4, text(196, "GBRXX"), text(182, "CHNYY"), text(109, "00123")), in(5, number(244, 3)),
		in(6, in(234, in(233, number(232, 0), text(231, "-0330")), in(233, number(232, 1), text(231, "+0100")))),
		in(3,
			in(9, in(147, subscriber, in(89, text(407, unhex("442079460000"))), start(44, 0), number(223, 61)), service("11"), in(57, number(422, 50))),
			in(10, in(153, subscriber, in(41, text(425, "BANK")), start(44, 1), number(223, 0)), service("21")),
			in(14, in(114, in(115, subscriber), start(44, 1), number(223, 5)), in(121, number(250, 2_200_000_000), number(251, 7), in(70, charge, charge))),
			in(11, subscriber, in(206, text(209, "2B"), start(74, 9)))),
		in(15, number(415, 9250), number(43, count)))
}

func TestTAP(t *testing.T) {
	set := compile(t, "f: {use: tap3}")
	for _, wrap := range []func(byte, int, ...string) string{element, indefinite} {
		r := expect(t, set, tap(wrap, 4), "type subtype served other imsi start duration up down charge currency",
			"voice|mo|+8613800138000|+442079460000|460001234567890|2024-03-01T08:15:00-03:30|61|||2.300|SDR",
			"sms|mt|+8613800138000|BANK|460001234567890|2024-03-01T08:15:00+01:00|0|||2.300|SDR",
			"data|gprs|+8613800138000||460001234567890|2024-03-01T08:15:00+01:00|5|7|2200000000|4.600|SDR",
			`rejected: utc_offset "9" is not listed in the file's header`)
		if n, _ := r.reader.Sequence(); n != 123 || r.reader.Element() != "GBRXX-CHNYY" {
			t.Errorf("file %d of %s", n, r.reader.Element())
		}
		expect(t, set, tap(wrap, 3), "", "wrong-count: the trailer counts 3 records, and the file has 4")
	}
	dearer := strings.Replace(tap(element, 4), signed(9250), signed(9251), 1)
	expect(t, compile(t, "f: {use: tap3, trailer: {totals: {total_units: 15/415}}}"), dearer, "", "wrong-count: the trailer's total of total_units is 9251, and the records add up to 9250…")
	expect(t, set, dearer, "subtype", "mo", "mt", "gprs", "rejected: …")
	test := tap(func(bits byte, tag int, parts ...string) string {
		if tag == 4 {
			parts = append(parts, element(application, 110, "T"))
		}
		return element(bits, tag, parts...)
	}, 4)
	expect(t, set, test, "", "filtered", "filtered", "filtered", "filtered")
	expect(t, compile(t, "f: {use: tap3, fields: {chargeable: {value: 1, as: integer}}}"), test, "subtype", "mo", "mt", "gprs", "rejected: …")
	notification := element(application|constructed, 2, element(application, 196, "GBRXX"), element(application, 182, "CHNYY"),
		element(application, 109, "00124"), element(application, 110, "T"))
	if r := expect(t, set, notification, ""); r.reader.Element() != "GBRXX-CHNYY-test" {
		t.Errorf("the notification is from %s", r.reader.Element())
	}
}

func TestEveryCutIsNoticed(t *testing.T) {
	record := nest(79, pgw(1)...)
	for _, c := range []struct{ rules, file string }{
		{"f: {use: tap3}", tap(element, 4)},
		{"f: {use: tap3}", tap(indefinite, 4)},
		{mscRules, msc(5, mscRecords()...)},
		{containerRules, container(2, record, record)},
		{"f: {use: 3gpp-pgw}", indefinite(context, 79, pgw(1)...)},
		{"f: {use: 3gpp-pgw}", packed(record + record)},
		{voiceRules, strings.TrimSuffix(voiceFile, "\n")},
	} {
		set := compile(t, c.rules)
		for size := 3; size < len(c.file); size++ {
			r := read(set, "file", strings.NewReader(c.file[:size]), "")
			fault, ok := errors.AsType[*format.FileError](r.err)
			if !ok || fault.Fault != format.Truncated && c.rules != voiceRules {
				t.Fatalf("%s, cut to %d of %d bytes: %v", c.rules, size, len(c.file), r.lines)
			}
		}
	}
}

func TestBERLimits(t *testing.T) {
	set := compile(t, "f: {use: 3gpp-pgw}")
	expect(t, set, strings.Repeat("\xa1\x80", 1_000_000), "", "too-large: at byte 0, elements are nested more than 32 deep")
	expect(t, set, nest(79, leaf(7, strings.Repeat("x", 70_000))), "", "too-large: …")
	expect(t, set, "\xbf\x4f\x88\x7f\xff\xff\xff\xff\xff\xff\xff", "", "malformed: …")
	expect(t, compile(t, "f: {use: 3gpp-pgw, limits: {record: 1MiB}}"), nest(79, pgw(1, leaf(40, strings.Repeat("x", 700_000)))...), "charging_id", "1")
}
