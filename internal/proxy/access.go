package proxy

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/view"
)

const (
	defaultUser     = "default"
	reservedPattern = view.Reserved + "*"
)

// An account is a User as the proxy keeps it.
type account struct {
	User
	index int
	// open says that no password is needed.
	open   bool
	digest [sha256.Size]byte
}

func newAccounts(users []User) []*account {
	if len(users) == 0 {
		return []*account{{User: User{Name: defaultUser}, open: true}}
	}
	var accounts []*account
	for i, user := range users {
		accounts = append(accounts, &account{User: user, index: i, digest: sha256.Sum256([]byte(user.Password))})
	}
	return accounts
}

// authenticate returns the account that a name and a password open, or nil.
func (p *Proxy) authenticate(name, password []byte) *account {
	digest := sha256.Sum256(password)
	for _, a := range p.accounts {
		if right := subtle.ConstantTimeCompare(digest[:], a.digest[:]) == 1; a.Name == string(name) && (right || a.open) {
			return a
		}
	}
	return nil
}

func (a *account) restricted() bool { return a.ReadOnly || len(a.Keys) > 0 }

func reserved(key []byte) bool { return bytes.HasPrefix(key, []byte(view.Reserved)) }

// sees reports whether a key exists for the user.
func (a *account) sees(key []byte) bool {
	return !reserved(key) && (len(a.Keys) == 0 || slices.ContainsFunc(a.Keys, func(pattern string) bool { return matches(pattern, key) }))
}

// permit checks that the client may have an effect on a key. It returns the key's view, if any.
func (c *client) permit(key []byte, e effect) (v *servedView, refusal string) {
	switch v = c.loop.catalog.viewOf(key); {
	case reserved(key):
		return nil, "NOPERM keys that start with '" + view.Reserved + "' are Siding's own"
	case !c.account.sees(key):
		return nil, fmt.Sprintf("NOPERM User %s has no permissions to access the '%.128s' key", c.account.Name, key)
	case v != nil && e != reading:
		return nil, fmt.Sprintf("NOPERM the keys of the mirrored view %s are read-only; write to its table", v.name)
	case v != nil && len(v.sources) == 0:
		return nil, v.incomplete()
	}
	return v, ""
}

// matches reports whether a key fits a pattern with the wildcards * and ?.
func matches(pattern string, key []byte) bool {
	// On a mismatch, the last star takes one more byte.
	p, k, star, resume := 0, 0, -1, 0
	for k < len(key) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			if p++; p == len(pattern) {
				return true
			}
			star, resume = p, k
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == key[k]):
			p, k = p+1, k+1
		case star < 0:
			return false
		default:
			resume++
			p, k = star, resume
		}
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}
