package server

import (
	"strconv"
	"strings"
)

// Fields is a reply made of names and values.
type Fields map[string]string

// Int reads a numeric field. One that is missing is zero.
func (f Fields) Int(name string) int64 {
	n, _ := strconv.ParseInt(f[name], 10, 64)
	return n
}

// ParseFields reads the text of a reply to INFO or CLUSTER INFO.
func ParseFields(text string) Fields {
	fields := Fields{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}
