package route

import (
	"slices"

	"github.com/sidingdb/siding/internal/cdr/record"
)

// A Table is all the routes.
type Table struct {
	// Routes has those marked otherwise at the end.
	Routes []*Route

	// Rules with many routes mostly pick them by one field. byValue has the indexes of those that may
	// take a record with each of its listed values, and others has those for any other.
	field   record.Field
	byValue map[string][]int
	others  []int
}

type choice struct {
	field  record.Field
	values []string
}

func newTable(routes []*Route) *Table {
	t, uses := &Table{Routes: routes, byValue: map[string][]int{}}, map[record.Field]int{}
	for _, r := range routes {
		if len(r.only.values) > 0 {
			if uses[r.only.field]++; uses[r.only.field] > uses[t.field] {
				t.field = r.only.field
			}
		}
	}
	for i, r := range routes {
		if len(r.only.values) == 0 || r.only.field != t.field {
			t.others = append(t.others, i)
			continue
		}
		for _, value := range r.only.values {
			t.byValue[value] = append(t.byValue[value], i)
		}
	}
	for value, own := range t.byValue {
		t.byValue[value] = slices.Compact(slices.Sorted(slices.Values(append(own, t.others...))))
	}
	return t
}

func (t *Table) candidates(rec record.Record) []int {
	if len(t.byValue) > 0 {
		if listed, ok := t.byValue[string(rec[t.field].Text)]; ok {
			return listed
		}
	}
	return t.others
}

var errNoRoute = &Refusal{Fault: "no route takes it"}

// AppendTaking appends the index of each route that takes a record. Its error is a Refusal.
func (t *Table) AppendTaking(taking []int, rec record.Record) ([]int, error) {
	taken, fallback := false, false
	for _, i := range t.candidates(rec) {
		r := t.Routes[i]
		if r.otherwise && taken && !fallback {
			break
		}
		if len(r.states) > 0 && !slices.Contains(r.states, string(at(rec, r.state).Text)) {
			continue
		}
		ok, err := Passes(r.tests, rec)
		if err != nil {
			return taking, &Refusal{Fault: "the condition of route " + r.Name + " failed", Cause: err}
		}
		if ok {
			taking, taken, fallback = append(taking, i), true, r.otherwise
		}
	}
	if !taken {
		return taking, errNoRoute
	}
	return taking, nil
}
