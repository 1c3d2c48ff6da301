//go:build !linux

package stack

import "syscall"

// nobody is the ID of the unprivileged user and group.
const nobody = 1<<32 - 2

// Only Linux can signal a child when its parent dies.
func signalOrphan(*syscall.SysProcAttr, syscall.Signal) {}
