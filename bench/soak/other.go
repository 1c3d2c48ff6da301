//go:build !linux

// Command soak runs all of Siding under faults, and checks what it promises. It needs Linux.
package main

import "log"

func main() { log.Fatal("the soak needs Linux, for its network namespace and /proc") }
