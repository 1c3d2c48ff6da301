// Package account keeps the console's users, API tokens, sessions and one-time links. Of each secret
// it stores only a hash.
package account

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/bcrypt"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/statefile"
)

const (
	// LinkLasts and SessionLasts are counted from the making.
	LinkLasts    = time.Hour
	SessionLasts = 24 * time.Hour
	// MinPassword is in characters. maxPassword is in bytes, and is all that bcrypt reads.
	MinPassword = 12
	maxPassword = 72
	// maxSessions is for each user, so that nobody's logins end another's.
	maxSessions = 100
	// cost makes a guess take about a tenth of a second.
	cost = 11
)

// The refusals that a stranger may be shown.
var (
	ErrLogin = errors.New("the name or the password is wrong")
	ErrLink  = errors.New("this link has been used or is more than an hour old; `siding console link` makes a new one")
)

var nameForm = regexp.MustCompile(`^[\w.@-]{1,64}$`)

// An Account is a user or an API token.
type Account struct {
	Name    string      `json:"name"`
	Right   admin.Right `json:"role"`
	Token   bool        `json:"token,omitempty"`
	Created time.Time   `json:"created"`
}

type holder struct {
	Account
	// Hash is bcrypt's of a password, or the SHA-256 of a token, which is too random to guess.
	Hash string `json:"hash"`
}

// A pass is a session or a link. A link without a name makes a new operator.
type pass struct {
	Name    string      `json:"name"`
	Right   admin.Right `json:"role,omitempty"`
	Expires time.Time   `json:"expires"`
}

// contents has accounts by name, and passes by their hashes.
type contents struct {
	Accounts map[string]holder `json:"accounts"`
	Sessions map[string]pass   `json:"sessions"`
	Links    map[string]pass   `json:"links"`
}

// live returns a copy without the passes that have expired.
func (c contents) live() contents {
	next := contents{map[string]holder{}, map[string]pass{}, map[string]pass{}}
	maps.Copy(next.Accounts, c.Accounts)
	maps.Copy(next.Sessions, c.Sessions)
	maps.Copy(next.Links, c.Links)
	next.revoke(func(p pass) bool { return time.Now().After(p.Expires) })
	return next
}

func (c contents) revoke(which func(pass) bool) {
	maps.DeleteFunc(c.Sessions, func(_ string, p pass) bool { return which(p) })
	maps.DeleteFunc(c.Links, func(_ string, p pass) bool { return which(p) })
}

// openSession ends the user's oldest session, if there is no room for another.
func (c contents) openSession(name, secret string) {
	own := slices.DeleteFunc(slices.Collect(maps.Keys(c.Sessions)), func(hash string) bool { return c.Sessions[hash].Name != name })
	if len(own) >= maxSessions {
		delete(c.Sessions, slices.MinFunc(own, func(a, b string) int { return c.Sessions[a].Expires.Compare(c.Sessions[b].Expires) }))
	}
	c.Sessions[digest(secret)] = pass{Name: name, Expires: time.Now().Add(SessionLasts)}
}

// A Book is safe for concurrent use.
type Book struct {
	file     statefile.File[contents]
	attempts attempts
	// hashing lets one password be checked at a time, so that logins cannot starve the mirror.
	hashing sync.Mutex

	mu   sync.Mutex
	held contents
}

// Open reads a book. One that is damaged is an error, since an empty one invites a first operator.
func Open(file string) (*Book, error) {
	b := &Book{file: statefile.File[contents]{Path: file, Format: 1}}
	held, err := b.file.Read()
	b.held = held.live()
	return b, err
}

func digest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// change applies an edit only if it can be stored.
func (b *Book) change(edit func(contents) error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := b.held.live()
	if err := edit(next); err != nil {
		return err
	}
	if err := b.file.Write(next); err != nil {
		return err
	}
	b.held = next
	return nil
}

// changeSessions applies an edit even if it cannot be stored: a full disk must not lock out those who would mend it.
func (b *Book) changeSessions(edit func(contents)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = b.held.live()
	edit(b.held)
	_ = b.file.Write(b.held)
}

// List returns the accounts by name.
func (b *Book) List() []Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := []Account{}
	for _, name := range slices.Sorted(maps.Keys(b.held.Accounts)) {
		list = append(list, b.held.Accounts[name].Account)
	}
	return list
}

// HasUsers reports whether anybody can log in.
func (b *Book) HasUsers() bool {
	return slices.ContainsFunc(b.List(), func(a Account) bool { return !a.Token })
}

func check(name string, right admin.Right) error {
	if !nameForm.MatchString(name) {
		return admin.RequestError("a name takes 1 to 64 ASCII letters, digits and . _ - @")
	}
	if right != admin.Viewer && right != admin.Operator {
		return admin.RequestError("the role must be viewer or operator")
	}
	return nil
}

// Invite returns the secret of a link that sets a user's password and role, and voids that user's earlier
// link. Without a role, a user keeps theirs and a new one is a viewer. Without a name, it makes an operator.
// An operator becomes a viewer at once, since one who is to lose rights need never open the link.
func (b *Book) Invite(name string, right admin.Right) (string, error) {
	secret := rand.Text()
	return secret, b.change(func(c contents) error {
		existing := c.Accounts[name]
		if right = cmp.Or(right, existing.Right); name == "" {
			right = cmp.Or(right, admin.Operator)
		}
		right = cmp.Or(right, admin.Viewer)
		if err := check(cmp.Or(name, "anybody"), right); err != nil {
			return err
		}
		if existing.Token {
			return admin.RequestError(name + " is the name of a token; choose another")
		}
		maps.DeleteFunc(c.Links, func(_ string, p pass) bool { return p.Name == name })
		if existing.Right == admin.Operator && right == admin.Viewer {
			existing.Right = right
			c.Accounts[name] = existing
		}
		c.Links[digest(secret)] = pass{name, right, time.Now().Add(LinkLasts)}
		return nil
	})
}

// Invited returns whom a link is for, without using it up.
func (b *Book) Invited(link string) (admin.Caller, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.held.Links[digest(link)]
	if time.Now().After(p.Expires) {
		return admin.Caller{}, ErrLink
	}
	return admin.Caller{Name: p.Name, Right: p.Right}, nil
}

// Accept uses up a link, ends the user's sessions, and returns the secret of a new one.
func (b *Book) Accept(link, name, password string) (session string, err error) {
	invited, err := b.Invited(link)
	if err != nil {
		return "", err
	}
	name = cmp.Or(invited.Name, name)
	if err := check(name, invited.Right); err != nil {
		return "", err
	}
	if utf8.RuneCountInString(password) < MinPassword || len(password) > maxPassword {
		return "", fmt.Errorf("a password takes at least %d characters, and at most %d bytes", MinPassword, maxPassword)
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), cost)
	if err != nil {
		return "", err
	}
	session = rand.Text()
	return session, b.change(func(c contents) error {
		existing, taken := c.Accounts[name]
		if _, unused := c.Links[digest(link)]; !unused {
			return ErrLink
		} else if taken && (invited.Name == "" || existing.Token) {
			return errors.New("that name is taken; choose another")
		}
		delete(c.Links, digest(link))
		c.revoke(func(p pass) bool { return p.Name == name })
		c.Accounts[name] = holder{Account{Name: name, Right: invited.Right, Created: cmp.Or(existing.Created, time.Now())}, string(hash)}
		c.openSession(name, session)
		return nil
	})
}

// LogIn returns the secret of a new session. from is the caller's IP address.
func (b *Book) LogIn(name, password, from string) (session string, err error) {
	if !nameForm.MatchString(name) {
		return "", ErrLogin
	}
	succeeded, allowed := b.attempts.begin(name, from, time.Now())
	if !allowed {
		return "", ErrTooMany
	}
	b.mu.Lock()
	user := b.held.Accounts[name]
	b.mu.Unlock()
	if !b.matches(user, password) {
		return "", ErrLogin
	}
	succeeded()
	session, err = rand.Text(), ErrLogin
	b.changeSessions(func(c contents) {
		if c.Accounts[name].Hash != user.Hash { // It was changed or removed meanwhile.
			return
		}
		c.openSession(name, session)
		err = nil
	})
	return session, err
}

func (b *Book) matches(user holder, password string) bool {
	b.hashing.Lock()
	defer b.hashing.Unlock()
	if user.Hash == "" || user.Token || len(password) > maxPassword {
		_, _ = bcrypt.GenerateFromPassword(nil, cost) // Taking as long hides which names exist.
		return false
	}
	return bcrypt.CompareHashAndPassword([]byte(user.Hash), []byte(password)) == nil
}

// LogOut ends a session.
func (b *Book) LogOut(session string) {
	b.changeSessions(func(c contents) { delete(c.Sessions, digest(session)) })
}

// InSession returns the user of a session, if it is live.
func (b *Book) InSession(session string) (admin.Caller, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.held.Sessions[digest(session)]
	user, exists := b.held.Accounts[p.Name]
	return admin.Caller{Name: user.Name, Right: user.Right}, exists && time.Now().Before(p.Expires)
}

// AddToken returns a new API token.
func (b *Book) AddToken(name string, right admin.Right) (string, error) {
	token := "siding_" + rand.Text()
	return token, b.change(func(c contents) error {
		if _, taken := c.Accounts[name]; taken {
			return admin.RequestError(name + " exists already; remove it first, or choose another name")
		}
		c.Accounts[name] = holder{Account{name, right, true, time.Now()}, digest(token)}
		return check(name, right)
	})
}

// Identify returns the holder of an API token.
func (b *Book) Identify(token string) (admin.Caller, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	hash := digest(token)
	for _, h := range b.held.Accounts {
		if h.Token && h.Hash == hash {
			return admin.Caller{Name: h.Name, Right: h.Right}, true
		}
	}
	return admin.Caller{}, false
}

// Remove deletes a user or a token, with its sessions and its link.
func (b *Book) Remove(name string) error {
	return b.change(func(c contents) error {
		before := len(c.Accounts) + len(c.Links)
		delete(c.Accounts, name)
		if c.revoke(func(p pass) bool { return p.Name == name }); before == len(c.Accounts)+len(c.Links) {
			return admin.RequestError(fmt.Sprintf("there is no user or token %q", name))
		}
		return nil
	})
}
