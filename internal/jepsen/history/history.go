// Package history holds what clients asked of a database and what they were told.
//
// All times come from the harness's one monotonic clock. A call's Start is taken before its first
// byte is sent and its End after its last is read, so a.End < b.Start proves real-time order.
package history

import (
	"fmt"
	"strings"
	"time"
)

// An Outcome is what a client knows of a call, in Jepsen's terms.
type Outcome string

const (
	OK      Outcome = "ok"   // it took effect
	Fail    Outcome = "fail" // it did not, and never will
	Unknown Outcome = "info" // it may take effect, at any later time
)

// A Call is the part of an operation that every workload shares.
type Call struct {
	ID         int // the number of the operation in its history
	Process    int // a client; it gets a new number after an Unknown outcome
	Node       int
	F          string
	Start, End time.Duration
	Outcome    Outcome
	Error      string
}

// Precedes reports whether c was acknowledged before d began.
func (c Call) Precedes(d Call) bool { return c.Outcome == OK && c.End < d.Start }

func (c Call) String() string {
	return fmt.Sprintf("T%d (%s on node %d, %.4fs to %.4fs)", c.ID, c.Outcome, c.Node, c.Start.Seconds(), c.End.Seconds())
}

// An Op is a call with its workload's values. Out is In with the results filled in, if it was OK.
type Op[V any] struct {
	Call
	In, Out V
}

// An Anomaly is something in a history that a correct database cannot produce.
type Anomaly struct {
	Name        string
	Explanation string // of its shortest instance
	Count       int
}

// Anomalies keeps one entry for each name.
type Anomalies []Anomaly

// Add counts one instance, and keeps its explanation if it is the shortest so far.
func (as *Anomalies) Add(name, format string, args ...any) {
	explanation := fmt.Sprintf(format, args...)
	for i := range *as {
		if a := &(*as)[i]; a.Name == name {
			a.Count++
			if len(explanation) < len(a.Explanation) {
				a.Explanation = explanation
			}
			return
		}
	}
	*as = append(*as, Anomaly{Name: name, Explanation: explanation, Count: 1})
}

// A Level is an isolation level. Each forbids all that the ones before it do, and all of them
// must respect real time.
type Level int

const (
	ReadCommitted  Level = iota
	RepeatableRead       // snapshot isolation
	Serializable
)

// LevelNames is indexed by Level.
var LevelNames = []string{"read-committed", "repeatable-read", "serializable"}

func (l Level) String() string { return LevelNames[l] }

// SQL is the level's name in SQL.
func (l Level) SQL() string { return strings.ReplaceAll(l.String(), "-", " ") }
