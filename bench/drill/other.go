//go:build !linux

// Command drill breaks a grid on purpose and counts what is lost. It needs Linux.
package main

import "log"

func main() { log.Fatal("the drill needs Linux, for its network namespace") }
