package proxy

import (
	"fmt"

	"github.com/sidingdb/siding/internal/resp"
)

// A merge says how the replies to a command's pieces make its reply.
type merge uint8

const (
	unmerged merge = iota
	// marking is for the marks that a read of a view is checked against.
	marking
	// confining is for the login that a watching link needs before a script.
	confining
	// unwrapping takes a script's reply out of the transaction that it ran in.
	unwrapping
	listing
	summing
	acknowledging
	// The rest combine sets.
	uniting
	intersecting
	subtracting
)

func (c *client) appendMerged(dst []byte, pieces []request) []byte {
	for i := range pieces {
		if reply := c.heldReply(&pieces[i]); reply.IsError() {
			return c.appendFailure(dst, pieces, reply)
		}
	}
	switch pieces[0].merge {
	case unwrapping:
		return append(dst, c.heldReply(&pieces[0]).Body()...)
	case listing:
		dst = resp.AppendArray(dst, len(pieces))
		for i := range pieces {
			dst = append(dst, c.heldReply(&pieces[i])[len("*1\r\n"):]...)
		}
		return dst
	case summing:
		var sum int64
		for i := range pieces {
			sum += c.heldReply(&pieces[i]).Int()
		}
		return resp.AppendInt(dst, sum)
	case acknowledging:
		return append(dst, okReply...)
	}
	return c.appendCombined(dst, pieces)
}

// appendFailure appends the reply to a command of which some piece failed with first.
func (c *client) appendFailure(dst []byte, pieces []request, first resp.Value) []byte {
	if pieces[0].effect == writing && len(pieces) > 1 {
		for i := range pieces {
			reply := c.heldReply(&pieces[i])
			if !reply.IsError() || resp.Error(reply.Bytes()).Code() == unknownCode {
				return append(dst, unknownOutcome(fmt.Sprintf("some of its keys may have changed, and one got: %s", first.Bytes()))...)
			}
		}
	}
	return append(dst, first...)
}

// appendCombined appends the union, the intersection or the difference of the pieces' sets.
func (c *client) appendCombined(dst []byte, pieces []request) []byte {
	how := pieces[0].merge
	// found counts the sets that have a member.
	found := map[string]int{}
	var members []resp.Value
	for i := range pieces {
		for member := range c.heldReply(&pieces[i]).Elements() {
			if n, known := found[string(member)]; known {
				found[string(member)] = n + 1
			} else if i == 0 || how == uniting {
				found[string(member)], members = 1, append(members, member)
			}
		}
	}
	kept := members[:0]
	for _, member := range members {
		if n := found[string(member)]; how == uniting || how == intersecting && n == len(pieces) || how == subtracting && n == 1 {
			kept = append(kept, member)
		}
	}
	dst = resp.AppendHeader(dst, c.heldReply(&pieces[0]).Kind(), int64(len(kept)))
	for _, member := range kept {
		dst = append(dst, member...)
	}
	return dst
}
