package jepsen

import (
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
	"github.com/spandreldb/spandrel/internal/jepsen/report"
)

// measureStalls gives each outage that leaves every range its quorum the longest time that a node which
// it spared went without a commit of the probe. An outage answers for the time until the next begins.
func measureStalls(run *report.Run, nodes int, probes []history.Call, limit time.Duration) {
	until := run.Duration
	for i := range slices.Backward(run.Faults) {
		f := &run.Faults[i]
		if !f.Outage {
			continue
		}
		// Ranges have three replicas, so the loss of two nodes stops some. A cut link loses neither end.
		if len(f.Nodes) == 1 || f.Kind == "partial-partition" {
			for node := 1; node <= nodes; node++ {
				if !slices.Contains(f.Nodes, node) {
					f.Stall = max(f.Stall, longestGap(probes, node, f.Start, until))
				}
			}
		}
		// A disk gets some seconds to answer, so that a slow one causes no elections.
		if limit > 0 && f.Stall > limit && f.Kind != "disk-stall" {
			run.Failures.Add("stall", "%s of %v at %.1f s stalled commits elsewhere for %.2f s", f.Kind, f.Nodes, f.Start.Seconds(), f.Stall.Seconds())
		}
		until = f.Start
	}
}

// longestGap expects calls in order of their ends.
func longestGap(calls []history.Call, node int, from, until time.Duration) (longest time.Duration) {
	for _, call := range calls {
		if call.Node == node && call.Outcome == history.OK && from < call.End && call.End <= until {
			longest, from = max(longest, call.End-from), call.End
		}
	}
	return max(longest, until-from)
}
