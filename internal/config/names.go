package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/sidingdb/siding/internal/view"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// The product and the source together name a replication slot, which takes few characters and 63 bytes.
var shortName = regexp.MustCompile(`^[a-z0-9_]{1,` + strconv.Itoa(MaxShortName) + `}$`)

// MaxShortName is the greatest length of the name of a product or source.
const MaxShortName = 24

// CheckName says what is wrong with the name of a product, a source or a center, if anything.
func CheckName(name string) error {
	if !shortName.MatchString(name) {
		return fmt.Errorf("the name takes up to %d lower-case letters, digits and _, since it names a replication slot", MaxShortName)
	}
	return nil
}

func validateName(p *yamlfile.Problems, path, name string) {
	if err := CheckName(name); err != nil {
		p.Add(path, "%v", err)
	}
}

// CheckViewName says why a name cannot be a view's, or returns nil.
func CheckViewName(name string) error {
	if !yamlfile.IsPlainName(name) {
		return errors.New("a view's name takes up to 64 ASCII letters, digits, _ and -")
	}
	if view.RowPrefix(name) == view.Reserved {
		return errors.New("this name is reserved for Siding's own keys; call the view something else")
	}
	return nil
}
