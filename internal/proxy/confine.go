package proxy

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/view"
)

// A confinement is a user on the grid's servers with the rights of one of the proxy's users. A script
// can touch keys that it does not declare, so only the server can hold it to those rights.
type confinement struct {
	name, password string
	// rules are the arguments of ACL SETUSER.
	rules []string
}

// confinedCommands are those that a confined connection may run: none that lists or wipes keys.
var confinedCommands = strings.Fields("+@all -@admin -@dangerous -@keyspace -cluster -acl -select +select|0 +info " +
	"+copy +del +dump +exists +expire +expireat +expiretime +object +persist +pexpire +pexpireat +pexpiretime " +
	"+pttl +rename +renamenx +restore +sort +sort_ro +touch +ttl +type +unlink")

// newConfinement derives the name from the rules, so that proxies which know different views never
// change each other's users, and the password from the grid's, so that all agree on it.
func newConfinement(a *account, views map[string]*servedView, secret string) *confinement {
	// Readers of a view that is not ready must be checked slot by slot, which a script would escape.
	unwritable, unreadable := []string{view.Reserved}, []string{view.Reserved}
	for name, v := range views {
		if unwritable = append(unwritable, view.RowPrefix(name)); !v.ready {
			unreadable = append(unreadable, view.RowPrefix(name))
		}
	}
	patterns := a.Keys
	if len(patterns) == 0 {
		patterns = []string{"*"}
	}
	// A server wants one pattern that allows both reading and writing, for a command that does both.
	access := map[string]string{}
	for _, pattern := range patterns {
		for _, allowed := range without(pattern, unreadable) {
			if access[allowed] == "" {
				access[allowed] = "%R~"
			}
		}
		if !a.ReadOnly {
			for _, allowed := range without(pattern, unwritable) {
				access[allowed] = "~"
			}
		}
	}
	var rules []string
	for pattern, prefix := range access {
		rules = append(rules, prefix+pattern)
	}
	slices.Sort(rules)
	rules = append(append(rules, "resetchannels", "&*"), confinedCommands...)
	if a.ReadOnly {
		rules = append(rules, "-@write", "-publish", "-spublish")
	} else {
		rules = append(rules, "~"+barrierPrefix+"*")
	}
	digest := sha256.Sum256([]byte(strings.Join(rules, " ")))
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(digest[:])
	password := hex.EncodeToString(mac.Sum(nil))
	hashed := sha256.Sum256([]byte(password))
	return &confinement{
		name:     "siding-proxy-" + hex.EncodeToString(digest[:8]),
		password: password,
		rules:    append([]string{"reset", "on", "#" + hex.EncodeToString(hashed[:])}, rules...),
	}
}

// without returns server patterns for the keys that match pattern and start with none of the prefixes.
// Servers have no negative patterns, so it walks the tree of prefixes and allows each way out of it.
func without(pattern string, prefixes []string) []string {
	return appendExits(nil, "", []string{pattern}, prefixes)
}

// appendExits handles the keys that start with path. rests are what may be left of the pattern after
// path, and prefixes what is left of those that start with it.
func appendExits(dst []string, path string, rests, prefixes []string) []string {
	if len(rests) == 0 || slices.Contains(prefixes, "") {
		return dst
	}
	for i := 0; i < len(rests); i++ { // The list grows meanwhile.
		if after, starred := strings.CutPrefix(rests[i], "*"); starred && !slices.Contains(rests, after) {
			rests = append(rests, after)
		}
	}
	var branches []byte
	for _, prefix := range prefixes {
		branches = append(branches, prefix[0])
	}
	slices.Sort(branches)
	branches = slices.Compact(branches)
	other := "[^" + strings.ReplaceAll(string(branches), "-", `\-`) + "]"
	for _, rest := range rests {
		switch {
		case rest == "":
			dst = append(dst, path)
		case rest[0] == '*':
			dst = append(dst, path+other+literally(rest))
		case rest[0] == '?':
			dst = append(dst, path+other+literally(rest[1:]))
		case !slices.Contains(branches, rest[0]):
			dst = append(dst, path+literally(rest))
		}
	}
	for _, b := range branches {
		var nextRests, nextPrefixes []string
		for _, rest := range rests {
			if strings.HasPrefix(rest, "*") {
				nextRests = append(nextRests, rest)
			} else if rest != "" && (rest[0] == '?' || rest[0] == b) {
				nextRests = append(nextRests, rest[1:])
			}
		}
		for _, prefix := range prefixes {
			if prefix[0] == b {
				nextPrefixes = append(nextPrefixes, prefix[1:])
			}
		}
		slices.Sort(nextRests)
		dst = appendExits(dst, path+string(b), slices.Compact(nextRests), nextPrefixes)
	}
	return dst
}

// literally escapes what is special in a server's patterns and not in a user's.
var literally = strings.NewReplacer(`\`, `\\`, "[", `\[`).Replace

// confinedLane returns the lane for the client's scripts.
func (c *client) confinedLane() *lane {
	return c.loop.lane(laneKey{confinedLane, c.proto, c.loop.catalog.confinements[c.account.index]})
}
