package jepsen

import (
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
	"github.com/spandreldb/spandrel/internal/jepsen/report"
)

func TestStallsCountOnlyTheSparedNodes(t *testing.T) {
	run := &report.Run{Duration: 30, Faults: []report.Fault{
		{Kind: "kill", Nodes: []int{2}, Start: 2, Outage: true},
		{Kind: "split", Nodes: []int{1}, Start: 5},
		{Kind: "kill-all", Nodes: []int{1, 2}, Start: 10, Outage: true},
		{Kind: "pause", Nodes: []int{2}, Start: 20, Outage: true},
	}}
	probes := []history.Call{{Node: 1, End: 5, Outcome: history.Fail}, {Node: 2, End: 6, Outcome: history.OK}}
	for _, end := range []time.Duration{1, 3, 7, 9, 19, 21} {
		probes = append(probes, history.Call{Node: 1, End: end, Outcome: history.OK})
	}
	measureStalls(run, 2, probes, 5)
	for i, want := range []time.Duration{4, 0, 0, 9} {
		if f := run.Faults[i]; f.Stall != want {
			t.Errorf("%s: got %d, want %d", f.Kind, f.Stall, want)
		}
	}
	if len(run.Failures) != 1 || run.Failures[0].Count != 1 {
		t.Errorf("failures: %v", run.Failures)
	}
}
