//go:build !linux

package proxy

func newDriver(l *loop) (driver, error) { return pumpDriver{l}, nil }
