package server

import "strings"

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
