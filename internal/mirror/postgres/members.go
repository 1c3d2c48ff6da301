package postgres

import (
	"bytes"
	"encoding/json"
	"slices"
)

// A memberFilter removes each member of a JSON object whose name comes again later in that object.
// The json type keeps such members, and to_jsonb does not.
type memberFilter struct {
	// members holds those of the objects that are open, and open the index of each object's first.
	members []member
	open    []int
	cuts    []member
}

// A member stands at text[start:end], with the comma after it. The last of an object has no end.
type member struct {
	name       []byte
	start, end int
}

// filter shortens text, which is valid JSON without white space, in place.
func (f *memberFilter) filter(text []byte) []byte {
	f.members, f.open, f.cuts = f.members[:0], f.open[:0], f.cuts[:0]
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '{':
			f.open = append(f.open, len(f.members))
		case c == '}' && len(f.open) > 0:
			f.closeObject()
		case c == '"':
			start := i
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if i+1 < len(text) && text[i+1] == ':' && len(f.open) > 0 {
				f.addMember(text[start:i+1], start)
			}
		}
	}
	slices.SortFunc(f.cuts, func(a, b member) int { return a.start - b.start })
	kept, from := text[:0], 0
	for _, cut := range f.cuts {
		if cut.start >= from { // Or it lies within the last cut.
			kept, from = append(kept, text[from:cut.start]...), cut.end
		}
	}
	return append(kept, text[from:]...)
}

func (f *memberFilter) addMember(quoted []byte, start int) {
	if last := len(f.members) - 1; last >= f.open[len(f.open)-1] {
		f.members[last].end = start
	}
	name := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(name, '\\') >= 0 {
		var unescaped string
		if json.Unmarshal(quoted, &unescaped) == nil {
			name = []byte(unescaped)
		}
	}
	f.members = append(f.members, member{name: name, start: start})
}

func (f *memberFilter) closeObject() {
	first := f.open[len(f.open)-1]
	own := f.members[first:]
	slices.SortStableFunc(own, func(a, b member) int { return bytes.Compare(a.name, b.name) })
	for i := 1; i < len(own); i++ {
		if bytes.Equal(own[i-1].name, own[i].name) {
			f.cuts = append(f.cuts, own[i-1])
		}
	}
	f.members, f.open = f.members[:first], f.open[:len(f.open)-1]
}
