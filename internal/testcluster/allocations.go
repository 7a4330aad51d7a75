package testcluster

import "testing"

// Allocations is testing.AllocsPerRun without a node's background work. That only ever adds to the count, and comes in
// bursts, so the least of several counts is f's own.
func Allocations(runs int, f func()) float64 {
	least := testing.AllocsPerRun(runs, f)
	for range 4 {
		least = min(least, testing.AllocsPerRun(runs, f))
	}
	return least
}
