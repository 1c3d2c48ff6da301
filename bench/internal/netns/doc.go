// Package netns gives a drill a network namespace of its own, and drops packets there. That cuts what a
// relay cannot: a cluster's servers announce their own addresses. It needs Linux, and the program ip.
package netns
