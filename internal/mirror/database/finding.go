package database

import "fmt"

// A Level is the outcome of one check.
type Level string

// The outcomes of a check.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failed  Level = "failed"
)

// A Finding is the result of one check.
type Finding struct {
	Name   string `json:"name"`
	Level  Level  `json:"level"`
	Detail string `json:"detail"`
	// Fix is the SQL to run. It is empty if all is well, or if Detail says what to do.
	Fix string `json:"fix,omitempty"`
	// Source and Center name the one that the finding is about, if there are several.
	Source string `json:"source,omitempty"`
	Center string `json:"center,omitempty"`
	// View names the one view that the finding is about. It is empty if it is about them all.
	View string `json:"view,omitempty"`
	// Preparable says that Prepare mends it.
	Preparable bool `json:"preparable,omitempty"`
	// Precaution says that Siding can run in spite of it, so that only a first start is refused.
	Precaution bool `json:"-"`
}

// Judge returns a finding that all is well, or otherwise.
func Judge(name string, ok bool, detail string, otherwise Finding) Finding {
	if ok {
		return Finding{Name: name, Level: OK, Detail: detail}
	}
	otherwise.Name = name
	return otherwise
}

// A RefusalError says why something cannot be followed.
type RefusalError struct {
	Reason string
	// Fix is SQL, or empty if the reason says what to do.
	Fix string
}

// Refuse returns a RefusalError whose reason says what to do.
func Refuse(format string, args ...any) *RefusalError {
	return &RefusalError{Reason: fmt.Sprintf(format, args...)}
}

func (r *RefusalError) Error() string {
	if r.Fix == "" {
		return r.Reason
	}
	return r.Reason + "; run: " + r.Fix
}

// Require returns the first failure among findings as a RefusalError, or nil.
func Require(findings []Finding) error {
	for _, f := range findings {
		if f.Level == Failed {
			return &RefusalError{Reason: f.Detail, Fix: f.Fix}
		}
	}
	return nil
}
