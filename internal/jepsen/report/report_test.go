package report

import (
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

func TestAnAnomalyDecidesTheVerdictAndStaysText(t *testing.T) {
	run := &Run{
		Duration: time.Second,
		Tests:    []Test{{Name: "bank", Calls: []history.Call{{End: time.Millisecond, Outcome: history.OK}}}},
		Faults:   []Fault{{Kind: "kill", Nodes: []int{2}, End: time.Second, Outage: true, Stall: 1500 * time.Millisecond}},
	}
	if text := run.Text(); !run.Valid() || !strings.Contains(text, "1.50 s") {
		t.Errorf("got\n%s", text)
	}
	run.Tests[0].Anomalies.Add("unexpected error", "<script>")
	var page strings.Builder
	if err := run.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"<title>INVALID": true, "&lt;script&gt;": true, "<script>": false, "NaN": false, "Zgotmpl": false} {
		if strings.Contains(page.String(), text) != want {
			t.Errorf("the page contains %q: %v", text, !want)
		}
	}
}
