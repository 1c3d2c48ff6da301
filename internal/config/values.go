package config

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// A Share is a fraction from 0 to 1. It is written as a percentage, a fraction or "off".
type Share float64

// UnmarshalText reads a share.
func (s *Share) UnmarshalText(text []byte) error {
	if isOff(text) {
		*s = 0
		return nil
	}
	number, percent := strings.CutSuffix(string(text), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		share /= 100
	}
	if err == nil && share >= 0 && share <= 1 {
		*s = Share(share)
		return nil
	}
	return errors.New("must be a percentage from 0% to 100%, with its % sign, or off")
}

// A Window is a part of each day, as times after local midnight. It spans midnight if To is before
// From. The zero Window is never open.
type Window struct{ From, To time.Duration }

// UnmarshalText reads a window such as 02:00-05:00, or "off".
func (w *Window) UnmarshalText(text []byte) error {
	if isOff(text) {
		*w = Window{}
		return nil
	}
	start, end, _ := strings.Cut(string(text), "-")
	from, fromOK := timeOfDay(start)
	to, toOK := timeOfDay(end)
	if !fromOK || !toOK || from == to {
		return errors.New("must be two different times of day, such as 02:00-05:00, or off")
	}
	*w = Window{From: from, To: to}
	return nil
}

func timeOfDay(text string) (time.Duration, bool) {
	t, err := time.Parse("15:04", strings.Replace(strings.TrimSpace(text), "24:00", "00:00", 1))
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute, err == nil
}

func isOff(text []byte) bool {
	return strings.EqualFold(string(text), "off") || strings.EqualFold(string(text), "false")
}

// A Size is a number of bytes, written with or without a unit.
type Size int

// UnmarshalText reads sizes such as 1024, 64MB and 64MiB.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt/4 {
		return errors.New("must be a size, such as 64MiB")
	}
	*s = Size(n)
	return nil
}
