package resp

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"testing"
)

var frames = []string{
	"+OK\r\n", "-ERR no\r\n", ":-12\r\n", "_\r\n", "#t\r\n", ",1.5\r\n", "(123\r\n",
	"$-1\r\n", "*-1\r\n", "$0\r\n\r\n", "$4\r\na\r\nb\r\n", "=6\r\ntxt:hi\r\n", "!3\r\nERR\r\n", "*0\r\n",
	"*2\r\n*1\r\n:1\r\n$1\r\nx\r\n", "%1\r\n+k\r\n~2\r\n:1\r\n:2\r\n", ">1\r\n+m\r\n", "|1\r\n+a\r\n+b\r\n:7\r\n",
}

func TestScannerFindsTheEndHoweverBytesArrive(t *testing.T) {
	var s Scanner
	for _, frame := range frames {
		for i := range len(frame) {
			if n, err := s.Scan([]byte(frame[:i])); n != 0 || err != nil {
				t.Fatalf("Scan(%q) = %d, %v", frame[:i], n, err)
			}
		}
		if n, err := s.Scan([]byte(frame + "+next")); n != len(frame) || err != nil {
			t.Fatalf("Scan(%q) = %d, %v", frame, n, err)
		}
	}
}

func TestScannerRefusesWhatIsNotRESP(t *testing.T) {
	for _, bad := range []string{"x", "+OK\n", "$\r\n", "$-2\r\n", "$1\r\nab\r\n", "$1x", "*9999999999999\r\n", "*1\r\n?"} {
		if _, err := new(Scanner).Scan([]byte(bad)); !errors.Is(err, ErrProtocol) {
			t.Errorf("Scan(%q) = %v", bad, err)
		}
	}
}

func TestValue(t *testing.T) {
	var got []string
	v := Value("%3\r\n+a\r\n$2\r\nbc\r\n=6\r\ntxt:hi\r\n:-7\r\n$-1\r\n-MOVED 1 h:2\r\n")
	for element := range v.Elements() {
		got = append(got, string(element.Bytes()))
	}
	if want := []string{"a", "bc", "hi", "-7", "", "MOVED 1 h:2"}; !slices.Equal(got, want) || v.Len() != len(want) {
		t.Errorf("got %q of %d", got, v.Len())
	}
	var reply Error
	if !errors.As(v.Index(5).Err(), &reply) || reply.Code() != "MOVED" || v.Err() != nil {
		t.Errorf("error is %q", reply)
	}
	if v.Index(3).Int() != -7 || !v.Index(4).IsNull() || v.Index(1).IsNull() || v.Index(6) != nil {
		t.Error("wrong integer, null or end")
	}
}

func TestAppend(t *testing.T) {
	got := AppendError(AppendBulkInt(AppendInt(AppendCommand(nil, "GET", "0123456789"), -1), 100), "ERR a\r\nb")
	if want := "*2\r\n$3\r\nGET\r\n$10\r\n0123456789\r\n:-1\r\n$3\r\n100\r\n-ERR a  b\r\n"; string(got) != want {
		t.Errorf("got %q", got)
	}
}

func TestNothingAllocates(t *testing.T) {
	buf := make([]byte, 0, 100)
	if allocs := testing.AllocsPerRun(10, func() {
		v, _ := Cut(AppendBulkInt(AppendBulk(AppendArray(buf, 2), "1000"), 234))
		var sum int64
		for element := range v.Elements() {
			sum += element.Int()
		}
		if sum != 1234 || v.Err() != nil {
			t.Fatal(sum)
		}
	}); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func FuzzParseInt(f *testing.F) {
	for _, s := range []string{"0", "-0", "01", "+1", "-", "9223372036854775808", strconv.Itoa(math.MinInt64)} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		want, err := strconv.ParseInt(s, 10, 64)
		canonical := err == nil && strconv.FormatInt(want, 10) == s
		if got, ok := ParseInt([]byte(s)); ok != canonical || ok && got != want {
			t.Errorf("ParseInt(%q) = %d, %v", s, got, ok)
		}
	})
}

// skipped gives a Skipper one more byte at a time, and returns where it finds the frame's end.
func skipped(t *testing.T, data []byte) (end int) {
	t.Helper()
	var s Skipper
	for i := range len(data) + 1 {
		n, done, err := s.Skip(data[end:i])
		if err != nil {
			t.Fatal(err)
		}
		if end += n; done {
			return end
		}
	}
	return 0
}

// FuzzScanner checks that the verdict does not depend on how the bytes arrive, and that whatever the
// scanner accepts can be read.
func FuzzScanner(f *testing.F) {
	for _, frame := range frames {
		f.Add([]byte(frame))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// Byte by byte, a long line takes time by the square of its length.
		data = data[:min(len(data), 2000)]
		want, wantErr := new(Scanner).Scan(data)
		var s Scanner
		var got int
		var err error
		for i := 0; i <= len(data) && got == 0 && err == nil; i++ {
			got, err = s.Scan(data[:i])
		}
		if got != want || !errors.Is(err, wantErr) {
			t.Fatalf("byte by byte %d, %v; at once %d, %v", got, err, want, wantErr)
		}
		if want > 0 && skipped(t, data) != want {
			t.Fatalf("a Skipper passes over %d bytes of %d", skipped(t, data), want)
		}
		v, count := Value(data[:want]), 0
		for element := range v.Elements() {
			_, _, _ = element.Int(), element.Err(), element.IsNull()
			count++
		}
		if count != v.Len() || len(v.Bytes()) > len(v) {
			t.Fatalf("%d elements, Len %d", count, v.Len())
		}
	})
}
