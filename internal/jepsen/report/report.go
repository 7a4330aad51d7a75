// Package report presents the result of a run of the fault harness, as text and as one HTML file that
// loads nothing else.
package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// A Run is all that is reported of one run.
type Run struct {
	Seed     uint64
	Target   string // what was tested
	Duration time.Duration
	Tests    []Test
	Faults   []Fault
	// Failures are findings that belong to no workload, such as a crash.
	Failures history.Anomalies
}

// A Test is one workload at one level.
type Test struct {
	Name      string
	Calls     []history.Call
	Anomalies history.Anomalies
}

// A Fault is one that was inflicted.
type Fault struct {
	Kind, Detail string
	Nodes        []int
	Start, End   time.Duration
	Outage       bool // of processes or links
	// Stall is the longest wait for a commit on the nodes that an outage spared, or 0 if there were none.
	Stall time.Duration
}

// Count returns how many of the test's operations had an outcome.
func (t Test) Count(outcome history.Outcome) int {
	n := 0
	for _, call := range t.Calls {
		if call.Outcome == outcome {
			n++
		}
	}
	return n
}

// Findings returns all anomalies, each named with its test.
func (r *Run) Findings() history.Anomalies {
	findings := slices.Clone(r.Failures)
	for _, t := range r.Tests {
		for _, a := range t.Anomalies {
			a.Name = t.Name + ": " + a.Name
			findings = append(findings, a)
		}
	}
	return findings
}

// Valid reports whether nothing was found.
func (r *Run) Valid() bool { return len(r.Findings()) == 0 }

// Verdict is one word.
func (r *Run) Verdict() string {
	if r.Valid() {
		return "valid"
	}
	return "INVALID"
}

// Text returns the summary for a terminal.
func (r *Run) Text() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "workload\tok\tfailed\tunknown\tanomalies")
	for _, t := range r.Tests {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\n", t.Name, t.Count(history.OK), t.Count(history.Fail), t.Count(history.Unknown), len(t.Anomalies))
	}
	stalls := slices.DeleteFunc(slices.Clone(r.Faults), func(f Fault) bool { return f.Stall == 0 })
	if len(stalls) > 0 {
		fmt.Fprintln(table, "\nat\toutage\tnodes\tlongest stall on the others")
	}
	for _, f := range stalls {
		fmt.Fprintf(table, "%s\t%s\t%v\t%s\n", seconds(f.Start), f.Kind, f.Nodes, seconds(f.Stall))
	}
	_ = table.Flush() // A strings.Builder takes everything.
	for _, a := range r.Findings() {
		fmt.Fprintf(&out, "\n%s (%d found)\n    %s\n", a.Name, a.Count, strings.ReplaceAll(a.Explanation, "\n", "\n    "))
	}
	fmt.Fprintf(&out, "\n%s: %s, %d faults, seed %d\n", r.Verdict(), r.Target, len(r.Faults), r.Seed)
	return out.String()
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

//go:embed report.html
var page string

// WriteHTML writes the page.
func (r *Run) WriteHTML(w io.Writer) error {
	t, err := template.New("report").Funcs(template.FuncMap{"seconds": seconds}).Parse(page)
	if err != nil {
		return err
	}
	return t.Execute(w, r)
}
