package step_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// run makes the field x of a format, whose other settings are given too, from an input. Each place of
// the input is a number, counting its parts between | from 1.
func run(settings, input string) string {
	var spec struct {
		Fields       map[string]step.Field `yaml:"fields"`
		Drop         []step.Condition      `yaml:"drop"`
		Zone         string                `yaml:"zone"`
		Numbers      *step.Numbers         `yaml:"numbers"`
		RepeatedTime string                `yaml:"repeated_time"`
	}
	if err := yamlfile.Decode("", []byte("{"+settings+"}"), nil, &spec).Err(); err != nil {
		return err.Error()
	}
	schema := record.NewSchema()
	p, err := step.Compile(step.Plan{Fields: spec.Fields, Drop: spec.Drop, Zone: spec.Zone, RepeatedTime: spec.RepeatedTime, Numbers: spec.Numbers, Path: func(f string) string { return f }}, schema)
	if err != nil {
		return "mistake: " + err.Error()
	}
	file, err := p.Start(schema, "node7_0042.csv", nil, nil)
	if err != nil {
		return "file: " + err.Error()
	}
	var s step.State
	p.Reset(&s, file)
	parts := strings.Split(input+"||", "|")
	for i, in := range p.Inputs {
		s.Inputs[i] = []byte(parts[in.Address[0]-'1'])
	}
	dropped, err := p.Begin(&s, 1)
	if !dropped && err == nil {
		p.Search([]*step.State{&s})
		dropped, err = p.Finish(&s)
	}
	switch x, ok := schema.Field("x"); {
	case err != nil:
		return err.Error()
	case dropped:
		return "dropped"
	case ok:
		return s.Record[x].String()
	}
	return "kept"
}

// check compares what inputs give with what is wanted. A wanted text that ends in … need only start it.
func check(t *testing.T, settings string, inputsAndWants ...string) {
	t.Helper()
	for pair := range slices.Chunk(inputsAndWants, 2) {
		start, open := strings.CutSuffix(pair[1], "…")
		if got := run(settings, pair[0]); got != pair[1] && (!open || !strings.HasPrefix(got, start)) {
			t.Errorf("%s on %q:\n got %s\nwant %s", settings, pair[0], got, pair[1])
		}
	}
}

func x(settings string) string { return "fields: {x: {" + settings + "}}" }

func TestSourcesAndTextSteps(t *testing.T) {
	check(t, x("from: [1, 2], default: none"), "a|b", "a", "|b", "b", "|", "none")
	check(t, x(`name: '_(\d+)', as: integer`), "", "42")
	check(t, x("template: '{file}#{position}{served}!'"), "", "node7_0042.csv#1!")
	check(t, x("from: 1, empty: [N/A, '-'], required: true"), "N/A", "x is missing", "a", "a")
	check(t, x("from: 1, cut: 2-3, case: upper"), "né你好", "É你", "n", "")
	check(t, x("from: 1, extract: 'sip:([^@]+)'"), "<sip:+1@b>", "+1", "tel:1", "")
	check(t, x("from: 1, map: {NO ANSWER: 0, x: ''}, default: 9"), "NO ANSWER", "0", "y", "y", "x", "9")
	check(t, x("from: 1, map: {a: 1}, otherwise: 2, as: integer"), "a", "1", "b", "2", "", "")
	check(t, "fields: {n: {from: 1, as: integer}, x: {field: n, cut: 1-2}}", "00123", "12")
}

func TestNumbersAndChecks(t *testing.T) {
	check(t, x("from: 1, as: integer"), "007", "7", "-5", "-5", "60.00", "60", "9223372036854775807", "9223372036854775807",
		"9223372036854775808", `x "9223372036854775808" has more than…`, "1.5", `x "1.5" is not a whole number`, "1e3", `x "1e3" is not…`,
		"1,000", `x "1,000" is not…`, "1.000", `x "1.000" may have a point…`)
	check(t, x("from: 1, as: decimal, min: -1, max: 2.5"), "-0.50", "-0.50", "2.500", "2.500", "2.501", `x "2.501" is more than 2.5`, "-1.1", `x "-1.1" is less than -1`)
	check(t, x("from: 1, as: integer, min: 1"), "0", `x "0" is less than 1`, "1", "1")
	check(t, x("from: 1, as: integer, one_of: [3, 1]"), "01", "1", "2", `x "2" is not one of 3, 1`)
	check(t, x("from: 1, digits: 9-10"), "123456789", "123456789", "12345678", `x "12345678" is not 9-10 digits`, "1234:6789", `x "1234:6789" is not…`)
	check(t, x("from: 1, pattern: 'a|b+'"), "bb", "bb", "ab", `x "ab" does not match a|b+`)
	check(t, "fields: {up: {from: 1}, down: {from: 2}, x: {field: volume}}", "1|2", "3", "|2", "2", "1|", "1", "|", "",
		"-1|2", `up "-1" is less than 0`, "9223372036854775807|1", "volume has more than…")
}

func TestTelephoneNumbers(t *testing.T) {
	const china, home = "numbers: {country: 86, lengths: 10-11}, ", "+8613800138000"
	check(t, china+x("from: 1, number: dialled"), "13800138000", home, "8613800138000", home, "008613800138000", home, home, home,
		"013800138000", home, "+86 138-0013-8000", home, "01012345678", "+861012345678", "00442079460000", "+442079460000",
		"+44 (0)20 7946 0000", "+442079460000", "10086", "10086", "*100#", "*100#", "anonymous", "anonymous", "0101234567", "0101234567",
		"442079460000", "442079460000", "+", "+", "00", "00")
	check(t, china+x("from: 1, number: strict"), "13800138000", home, "10086", `x "10086" is not a telephone number…`,
		"1.38E+10", `x "1.38E+10" is not…`, "+0123456789", `x "+0123456789" is not…`, "+86138001", `x "+86138001" is not…`)
	check(t, "numbers: {country: 1, lengths: 10, international: 011, trunk: 1}, "+x("from: 1, number: strict"),
		"(212) 555-0100", "+12125550100", "12125550100", "+12125550100", "0118613800138000", home)
	check(t, "numbers: {country: 39, lengths: 9-10, trunk: none}, "+x("from: 1, number: strict"), "0612345678", "+390612345678")
	check(t, x("from: 1, number: international"), "442079460000", "+442079460000", "112", "112")
}

func TestTimes(t *testing.T) {
	check(t, x("from: 1, as: time"), "2024-03-01T08:15:00.250-03:30", "2024-03-01T08:15:00.250-03:30", "2024-03-01 08:15:00Z", "2024-03-01T08:15:00+00:00",
		"2024-03-01 08:15:00", `x "2024-03-01 08:15:00" has no UTC offset…`, "01/03/2024", `x "01/03/2024" is not a time such as…`)
	check(t, "zone: America/New_York, repeated_time: first, "+x("from: 1, time: [yyyyMMddHHmmss, d MMM yy H:mm, unix]"),
		"20240701120000", "2024-07-01T12:00:00-04:00", "1 JAN 24 9:05", "2024-01-01T09:05:00-05:00", "1709252100.0", "2024-02-29T19:15:00-05:00", "1709252100.5", "2024-02-29T19:15:00.5-05:00",
		"20241103013000", "2024-11-03T01:30:00-04:00", "20241103020000", "2024-11-03T02:00:00-05:00", "21500701120000", "2150-07-01T12:00:00-04:00",
		"20240310023000", `x "20240310023000" was skipped…`, "20230229120000", `x "20230229120000" is not a date and time that exists`)
	check(t, x("from: 1, time: unix-ms, to_zone: Asia/Kathmandu"), "1709252100007", "2024-03-01T06:00:00.007+05:45")
	check(t, "fields: {z: {from: 2}, x: {from: 1, time: yyyyMMddHHmmss, zone_field: z, to_zone: UTC}}",
		"20240301081500|-0800", "2024-03-01T16:15:00+00:00", "20240301081500|", `x "20240301081500" has no valid UTC offset…`)
}

func TestNamedZonesAgreeWithTheTimePackage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"Europe/Berlin", "Australia/Lord_Howe", "America/Sao_Paulo", "Asia/Shanghai"}).Draw(t, "zone")
		location, _ := time.LoadLocation(name)
		at := time.Date(rapid.IntRange(1972, 2110).Draw(t, "year"), 1, rapid.IntRange(0, 366).Draw(t, "day"), rapid.IntRange(0, 23).Draw(t, "hour"), 0, 0, 0, time.UTC)
		if got, want := run(x("from: 1, time: unix, zone: "+name), fmt.Sprint(at.Unix())), at.In(location).Format("2006-01-02T15:04:05-07:00"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestCalc(t *testing.T) {
	calc := func(kind, expression string) string {
		return fmt.Sprintf("fields: {a: {from: 1, as: %s}, b: {from: 2, as: %[1]s}, x: {calc: '%s'}}", kind, expression)
	}
	check(t, calc("decimal", "a + b"), "0.1|0.2", "0.3", "1|", "")
	check(t, calc("decimal", "-(a - b) * 1.5"), "0.1|0.25", "0.225", "9000000000000000000|0", "x has more than…")
	check(t, calc("decimal", "round(a / b, 2)"), "2.01|2", "1.01", "-2.01|2", "-1.01", "1|0", "x divides by zero")
	check(t, calc("integer", "max(ceil(a / 60), b) + floor(-0.5)"), "61|1", "1", "0|5", "4")
	check(t, calc("integer", "shift(a, b)"), "5|3", "0.005", "5|19", "x needs a number of places…")
	check(t, calc("time", "b - a"), "2024-03-01T08:15:00.75+08:00|2024-03-01T00:16:00Z", "59.25")
	check(t, calc("time", "min(a, b) - 60"), "2024-03-01T00:00:30+08:00|2024-03-01T00:00:00Z", "2024-02-29T23:59:30+08:00")
	check(t, calc("integer", "a / b"), "", "mistake: x: a division must say how it rounds…")
	check(t, calc("text", "a + 1"), "", "mistake: x: a is text…")
	check(t, calc("integer", "a % b"), "", "mistake: x: calc takes…")
}

func TestNoCallGainsAnHourWhenTheClocksGoBack(t *testing.T) {
	const day = "2024-10-27 " // The hour from 02:00 occurs twice.
	check(t, "zone: Europe/Berlin, "+x("from: 1, as: time"),
		day+"01:59:59", "2024-10-27T01:59:59+02:00", day+"03:00:00", "2024-10-27T03:00:00+01:00", day+"02:30:00+01:00", "2024-10-27T02:30:00+01:00",
		day+"02:00:00", `x "2024-10-27 02:00:00" occurred twice…`, day+"02:59:59", `x "2024-10-27 02:59:59" occurred twice…`)
	check(t, "zone: Europe/Berlin, repeated_time: first, fields: {a: {from: 1, as: time}, b: {from: 2, as: time}, x: {calc: b - a}}",
		day+"02:59:00|"+day+"03:01:00", "120", day+"02:59:00|"+day+"02:01:00", "120", day+"02:10:00|"+day+"02:12:00", "120",
		day+"01:59:00|"+day+"02:01:00", "120", day+"01:59:00|"+day+"03:01:00", "7320", day+"02:59:00+02:00|"+day+"03:01:00", "3720",
		"2024-03-31 01:59:00|2024-03-31 03:01:00", "120")
}

func TestExpr(t *testing.T) {
	expr := func(source string) string {
		return "fields: {type: {from: 1}, duration: {from: 2}, start: {from: 3}, x: {expr: '" + source + "'}}"
	}
	check(t, expr(`let long = duration > 60; long ? upper(type) : "short"`), "voice|61", "VOICE", "voice|", "short")
	check(t, expr(`start.Hour() * 2`), "||2024-03-01T08:15:00+08:00", "16")
	check(t, expr(`start.AddDate(0, 0, 1)`), "||2024-02-28T08:15:00+08:00", "2024-02-29T08:15:00+08:00")
	check(t, expr(`duration / 8`), "|1", "0.125")
	check(t, expr(`int(type)`), "a", "x fails: …")
	check(t, expr(`[1]`), "", "file: x gives a []…")
	check(t, expr(`durration`), "", "mistake: x: there is no field durration; did you mean duration?")
	check(t, expr(`type + 1`), "", "mistake: x: invalid operation…")
	check(t, expr(`now()`), "", "mistake: x: …")
}

func TestFilters(t *testing.T) {
	drop := func(conditions string) string {
		return "fields: {other: {from: 1}, duration: {from: 2}, imsi: {from: 3, digits: 5}}, drop: " + conditions
	}
	check(t, drop("{field: duration, is: 0}"), "|00|bad", "dropped", "|1|bad", `imsi "bad" is not 5 digits`, "||", "kept")
	check(t, drop("{field: other, not: [a, b]}"), "a", "kept", "c", "dropped", "", "dropped")
	check(t, drop("{field: other, prefix: [80, 40], pattern: '.{3}'}"), "400", "dropped", "4000", "kept", "500", "kept")
	check(t, drop("[{field: duration, min: 5, max: 6}, {field: other, empty: true}]"), "a|5", "dropped", "a|7", "kept", "|7", "dropped")
	check(t, drop("{field: other, empty: false}"), "a", "dropped", "", "kept")
	check(t, drop(`{expr: 'other startsWith "1" && duration < 3'}`), "10|2", "dropped", "10|3", "kept")
	check(t, drop("{field: other}"), "", "mistake: .drop: a condition is either…")
}

func TestMistakes(t *testing.T) {
	for settings, want := range map[string]string{
		x("from: 1, value: 2"):                       "x: needs exactly one of",
		x("from: 1, time: yyyymmdd, zone: UTC"):      "x: the layout yyyymmdd must have",
		x("from: 1, time: 2006-01-02"):               "x: 2 means nothing in a layout",
		x("from: 1, as: integer, default: none"):     "x: the default is not a whole number",
		x("from: 1, min: 1"):                         "x: min and max are for numbers",
		x("from: 1, number: strict"):                 "x: needs the format's numbers",
		x("lookup: t.c, by: served"):                 "x: there is no table t",
		"fields: {a: {field: b}, b: {field: a}}":     "b: is made from itself",
		"fields: {duration: {from: 1, as: decimal}}": "duration: cannot be both decimal and integer",
		"fields: {position: {from: 1}}":              "position: is set by Siding",
		"numbers: {country: 86}":                     ".numbers: needs the lengths",
	} {
		check(t, settings, "", "mistake: "+want+"…")
	}
}
