//go:build !linux

package sysmon

// Calm does nothing.
func Calm() error { return nil }
