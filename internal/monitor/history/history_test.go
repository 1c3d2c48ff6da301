package history

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/monitor/figure"
)

var noon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func measured(l Line) []float64 { return slices.DeleteFunc(slices.Clone(l.Values), math.IsNaN) }

func TestADayIsKeptWithItsSpikesAndSurvivesARestart(t *testing.T) {
	var s Store
	end := noon.Add(30 * time.Hour)
	for at := noon; !at.After(end); at = at.Add(5 * time.Second) {
		lag := 1.0
		if at.Equal(noon.Add(time.Hour)) {
			lag = 900 // More than a day before the end.
		} else if at.Equal(noon.Add(7 * time.Hour)) {
			lag = 60
		}
		s.Add(at, []figure.Figure{figure.MirrorLag.Of(lag, "main", "east"), figure.HostCPU.Of(float64(at.Second()/5%2)*100, "a")})
	}
	file := filepath.Join(t.TempDir(), "history")
	var again Store
	if err := s.Save(file, end); err != nil {
		t.Fatal(err)
	}
	if err := again.Load(file); err != nil {
		t.Fatal(err)
	}
	lag := measured(again.Read(figure.MirrorLag, end, Span, 120)[0])
	if len(lag) != 120 || slices.Max(lag) != 60 || slices.Min(lag) != 1 {
		t.Errorf("the day's lag is %v", lag)
	}
	if cpu := again.Read(figure.HostCPU, end, Span, 120)[0].Values; math.Abs(cpu[50]-50) > 0.01 {
		t.Errorf("the mean of 0 and 100 is %v", cpu[50])
	}
}

func TestGapsStayGaps(t *testing.T) {
	for _, jump := range []time.Duration{time.Hour, Span, -time.Hour, -2 * Span} {
		var s Store
		for i := range 100 {
			s.Add(noon.Add(time.Duration(i)*5*time.Second), []figure.Figure{figure.HostCPU.Of(1, "a")})
		}
		later := noon.Add(10*time.Minute + jump)
		s.Add(later, []figure.Figure{figure.HostCPU.Of(7, "a")})
		if got := measured(s.Read(figure.HostCPU, later, time.Hour, 720)[0]); !slices.Equal(got, []float64{7}) {
			t.Errorf("after a jump of %v the hour has %v", jump, got)
		}
	}
}

func TestOnlyAnAbandonedSeriesMakesRoom(t *testing.T) {
	var s Store
	s.Add(noon.Add(-10*time.Minute), []figure.Figure{figure.HostDisk.Of(1, "old")})
	var figures []figure.Figure
	for i := range 6 * maxSeries {
		figures = append(figures, figure.HostDisk.Of(1, fmt.Sprint(i)))
	}
	figures = append(figures, figure.HostCPU.Of(1, "another kind"))
	end := noon.Add(5 * time.Second)
	s.Add(noon, figures)
	s.Add(end, figures)
	lines := slices.Concat(s.Read(figure.HostDisk, end, time.Hour, 720), s.Read(figure.HostCPU, end, time.Hour, 720))
	whole := slices.DeleteFunc(slices.Clone(lines), func(l Line) bool { return len(measured(l)) != 2 })
	if len(lines) != maxSeries+1 || len(whole) != len(lines) {
		t.Errorf("there are %d series, of which %d have both values", len(lines), len(whole))
	}
}

func TestADamagedFileIsRefused(t *testing.T) {
	var s Store
	s.Add(noon, []figure.Figure{figure.HostCPU.Of(1, "a")})
	file := filepath.Join(t.TempDir(), "history")
	if err := s.Save(file, noon); err != nil {
		t.Fatal(err)
	}
	whole, _ := os.ReadFile(file)
	for _, size := range []int{0, 5, len(whole) / 2, len(whole) - 1} {
		if err := os.WriteFile(file, whole[:size], 0o600); err != nil || s.Load(file) == nil {
			t.Errorf("%d of %d bytes were accepted (%v)", size, len(whole), err)
		}
	}
}
