package proxy

import (
	"iter"
	"strconv"
	"strings"
)

// A handler executes a command. It reports false if the client has stalled instead: the command is
// then executed again once the batch has been answered.
type handler func(*client, *invocation) bool

// A rule says how the proxy treats a command.
type rule struct {
	// arity counts arguments as servers do: with the name, and negative for "at least".
	arity int
	run   handler
	// refusal, if set, is why the command is not run.
	refusal string
	// effect is taken from the server's flags if serverEffect is set.
	effect       effect
	serverEffect bool
	merge        merge
	// findKeys replaces the server's key specifications where those can miss a key. It may refuse.
	findKeys      func(dst, args [][]byte) (keys [][]byte, refusal string)
	inTransaction transactionUse
	// alone makes the command wait for all before it.
	alone bool
	// anonymous allows it before logging in, and subscribed while a RESP2 client subscribes.
	anonymous, subscribed bool
	// unrestricted keeps it from users who are read-only or have key patterns.
	unrestricted bool
	// ruled is false for a rule that follows from the server's flags.
	ruled bool
}

// A transactionUse says what happens to a command after MULTI.
type transactionUse uint8

const (
	forbidden transactionUse = iota
	queued
	immediate
)

// A ruleSet gives several commands one rule.
type ruleSet struct {
	// names lists the commands, each followed by "/" and its arity unless any will do.
	names string
	// doc describes them in the table of commands.
	doc  string
	rule rule
}

func (s ruleSet) arities() iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for word := range strings.FieldsSeq(s.names) {
			name, number, _ := strings.Cut(word, "/")
			arity, err := strconv.Atoi(number)
			if err != nil {
				arity = -1
			}
			if !yield(name, arity) {
				return
			}
		}
	}
}

// The reasons for refusing a command.
const (
	harmsGrid        = "it administers a server, which could harm the grid; connect to that server itself"
	oneServer        = "it concerns a single server, and the grid may have many; connect to that server itself"
	wipesGrid        = "it would remove mirrored views and other users' keys; use SCAN and UNLINK"
	oneDatabase      = "the grid has only database 0"
	sharedConnection = "it would change a connection that other clients share"
	// Clients that probe for a cluster look for the first words.
	notCluster = "This instance has cluster support disabled: the proxy makes the grid look like one server"
)

// ruleSets lists the commands that are not simply sent to the group that owns their keys.
func ruleSets() []ruleSet {
	const (
		local    = "Answered by the proxy"
		home     = "Sent to one group"
		together = "Every group is asked, and the answers are merged"
		all      = "Run on every group"
	)
	split := func(m merge) rule {
		return rule{run: (*client).split, merge: m, serverEffect: true, inTransaction: queued}
	}
	keyed := func(find func(dst, args [][]byte) ([][]byte, string)) rule {
		return rule{run: (*client).forward, findKeys: find, serverEffect: true, inTransaction: queued}
	}
	control := func(run handler) rule { return rule{run: run, inTransaction: immediate} }
	alone := func(run handler) rule { return rule{run: run, alone: true} }
	privileged := func(run handler) rule { return rule{run: run, alone: true, unrestricted: true} }
	refused := func(names, reason string) ruleSet { return ruleSet{names, "Refused: " + reason, rule{refusal: reason}} }
	return []ruleSet{
		{"mget/-2", "Split by key, and merged", split(listing)},
		{"mset/-3", "Split by key; not atomic across hash slots", split(acknowledging)},
		{"del/-2 unlink/-2 exists/-2 touch/-2", "Split by key, and summed", split(summing)},
		{"sunion/-2", "Split by key, and merged", split(uniting)},
		{"sinter/-2", "Split by key, and merged", split(intersecting)},
		{"sdiff/-2", "Split by key, and merged", split(subtracting)},
		{"sort/-2 sort_ro/-2", "Within a hash slot; BY and GET take no patterns", keyed(sortKeys)},
		{"copy/-3", "Within a hash slot and database 0", keyed(copyKeys)},
		{"xread/-4 xreadgroup/-7", "Within a hash slot; with BLOCK, on a connection of its own", keyed(streamKeys)},

		{"multi/1", "Within a hash slot", control((*client).multi)},
		{"exec/1", "Within a hash slot", control((*client).exec)},
		{"discard/1", "Within a hash slot", control((*client).discard)},
		{"watch/-2", "Within a hash slot", control((*client).watch)},
		{"unwatch/1", "Within a hash slot", rule{run: (*client).unwatch, inTransaction: queued}},

		{
			"eval/-3 eval_ro/-3 evalsha/-3 evalsha_ro/-3 fcall/-3 fcall_ro/-3",
			"Within a hash slot, with the user's rights",
			rule{run: (*client).script, serverEffect: true, inTransaction: immediate},
		},
		{"script|load/3", all, alone((*client).scriptLoad)},
		{"script|exists/-3", together, alone((*client).scriptExists)},
		{"script|flush/-2", all, privileged((*client).scriptFlush)},
		{"script|kill/2 function|kill/2", all, privileged((*client).killScripts)},
		{"function|load/-3 function|delete/3 function|flush/-2 function|restore/-3", all, privileged((*client).changeFunctions)},
		{"function|list/-2 function|dump/2 function|stats/2", home, rule{run: (*client).readFunctions}},
		{"command lolwut", home, rule{run: (*client).forwardHome}},
		{"time/1", home, rule{run: (*client).forwardHome, inTransaction: queued}},

		{"scan/-2", "Goes through the groups in turn", alone((*client).scan)},
		{"keys/2", together, alone((*client).listKeys)},
		{"dbsize/1", together, alone((*client).countKeys)},
		{"randomkey/1", together, alone((*client).randomKey)},

		{"publish/3", home, rule{run: (*client).forwardHome, effect: notifying, inTransaction: queued}},
		{"spublish/3", "Sent to the channel's group", rule{run: (*client).forward, effect: notifying, findKeys: noKeys, inTransaction: queued}},
		{"pubsub|channels/-2 pubsub|numsub/-2 pubsub|numpat/2", home, rule{run: (*client).forwardHome}},
		{"subscribe/-2 psubscribe/-2 ssubscribe/-2", "Renewed after a failover", rule{run: (*client).subscribe, alone: true, subscribed: true}},
		{"unsubscribe punsubscribe sunsubscribe", local, rule{run: (*client).unsubscribe, alone: true, subscribed: true}},

		{"ping", local, rule{run: (*client).ping, subscribed: true, inTransaction: queued}},
		{"echo/2", local, rule{run: (*client).echo, inTransaction: queued}},
		{"select/2", "Database 0 only", rule{run: (*client).selectDatabase, inTransaction: queued}},
		{"readonly/1 readwrite/1", "Accepted, with no effect", rule{run: (*client).agree}},
		{"hello", local, rule{run: (*client).hello, alone: true, anonymous: true}},
		{"auth/-2", local, rule{run: (*client).auth, alone: true, anonymous: true}},
		{"reset/1", local, rule{run: (*client).reset, alone: true, anonymous: true, subscribed: true, inTransaction: immediate}},
		{"quit", local, rule{run: (*client).quit, anonymous: true, subscribed: true, inTransaction: immediate}},
		{"acl|whoami/2", local, rule{run: (*client).whoami}},
		{
			"client|id/2 client|getname/2 client|setname/3 client|setinfo/4 client|info/2 client|capa/-3",
			local, rule{run: (*client).clientCommand},
		},
		{"client|list/2", "Lists this proxy's clients", privileged((*client).listClients)},
		{"client|tracking/-3 client|caching/3", "Accepted in RESP3; every key read is invalidated at once", rule{run: (*client).track}},
		{"info", "Describes the proxy as a standalone server", alone((*client).info)},
		{"wait/3", "Answers at once: writes have already waited", alone((*client).wait)},
		{"slowlog|get/-2 slowlog|len/2 slowlog|reset/2", "This proxy's slow log", privileged((*client).slowLogCommand)},
		{"siding|hotkeys/2 siding|bigkeys/2", "This proxy's hottest and largest keys", privileged((*client).keyReport)},

		refused("flushall flushdb", wipesGrid),
		refused("cluster asking", notCluster),
		refused("move swapdb", oneDatabase),
		refused("client|reply client|no-touch client|no-evict script|debug", sharedConnection),
		refused("config debug replicaof slaveof failover shutdown save bgsave bgrewriteaof monitor sync psync "+
			"module migrate restore-asking client|kill client|pause", harmsGrid),
	}
}
