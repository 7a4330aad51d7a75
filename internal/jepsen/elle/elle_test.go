package elle

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// parse reads transactions separated by semicolons. "x+1" appends 1 to x, and "x=12" reads [1 2].
// They are concurrent and acknowledged, unless marked "then", "slow", "fail" or "info".
func parse(text string) []Txn {
	var txns []Txn
	var now time.Duration
	for id, words := range strings.Split(text, ";") {
		txn := Txn{Call: history.Call{ID: id, Outcome: history.OK}}
		for word := range strings.FieldsSeq(words) {
			switch step := (Step{Key: int(word[0] - 'x')}); {
			case word == "then":
				now += 2 * time.Second
			case word == "slow":
				txn.End = time.Hour
			case word[1] == '+':
				step.Element = int(word[2] - '0')
				txn.Out = append(txn.Out, step)
			case word[1] == '=':
				for _, digit := range word[2:] {
					step.List = append(step.List, int(digit-'0'))
				}
				txn.Out = append(txn.Out, step)
			default:
				txn.Outcome = history.Outcome(word)
			}
		}
		txn.Start, txn.End = now, txn.End+now+time.Second
		txns = append(txns, txn)
	}
	return txns
}

func TestEachAnomalyIsFlaggedFromItsLevelUp(t *testing.T) {
	const rc, si, ser = history.ReadCommitted, history.RepeatableRead, history.Serializable
	for _, c := range []struct {
		name    string
		from    history.Level
		history string
	}{
		{"G0", rc, "x+1 y+1; x+2 y+2; x=12 y=21"},
		{"G1a", rc, "fail x+1; x=1"},
		{"G1b", rc, "x+1 x+2; x=1"},
		{"G1c", rc, "x+1 y=1; y+1 x=1"},
		{"G1c", rc, "info x+1 y+2; y+1 x=1; y=12"},
		{"garbage read", rc, "x=7"},
		{"duplicate element", rc, "x+1; x=11"},
		{"incompatible order", rc, "x+1; x+2; x=1; x=2"},
		{"internal", rc, "x+1 x="},
		{"stale read", rc, "x+1; then x="},
		{"G0-realtime", rc, "x+1; then x+2; x=21"},
		{"G1c-realtime", rc, "x=1; then x+1"},
		{"internal", si, "x+1; x= x=1"},
		{"lost update", si, "x= x+1; x= x+2"},
		{"G-single", si, "x+1 y+1; x= y=1"},
		{"G-nonadjacent", si, "x+1; y+1; x=1 y=; x= y=1"},
		{"G-single-realtime", si, "info x+1; x=1; then y=; then x="},
		{"G2-item", ser, "x= y+1; y= x+1"},
		{"G2-item-realtime", ser, "slow x= y+1; x+1; then y="},
	} {
		for level := rc; level <= ser; level++ {
			found := Check(parse(c.history), level)
			flagged := slices.ContainsFunc(found, func(a history.Anomaly) bool { return a.Name == c.name })
			if level >= c.from && !flagged || level < c.from && len(found) > 0 {
				t.Errorf("%s (%s) at %v: found %v", c.name, c.history, level, found)
			}
		}
	}
}

func TestUnknownOutcomesMayLandLateOrNever(t *testing.T) {
	for _, text := range []string{"info x+1; then x=; then x=1", "info x+1; then x+2; then x=2", "info x=9"} {
		if found := Check(parse(text), history.Serializable); len(found) > 0 {
			t.Errorf("%s: found %v", text, found)
		}
	}
}

func TestExplanation(t *testing.T) {
	found := Check(parse("x+1 y+2; x= y=2"), history.RepeatableRead)
	want := `T0 (ok on node 0, 0.0000s to 1.0000s) appended 2 to key 1, which T1 read
T1 (ok on node 0, 0.0000s to 1.0000s) read key 0 without the 1 that T0 appended`
	if len(found) != 1 || found[0].Count != 1 || found[0].Explanation != want {
		t.Errorf("found %v", found)
	}
}

func TestSerialExecutionIsClean(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	lists := map[int][]int{}
	var txns []Txn
	for id := range 20000 {
		at := time.Duration(10 * id)
		txn := Txn{Call: history.Call{ID: id, Outcome: history.OK, Start: at - time.Duration(rng.IntN(50)), End: at + time.Duration(rng.IntN(50))}}
		for range 1 + rng.IntN(4) {
			step := Step{Key: id/20 + rng.IntN(4)}
			if rng.IntN(2) == 0 {
				step.List = lists[step.Key]
			} else {
				step.Element = len(lists[step.Key]) + 1
				lists[step.Key] = append(lists[step.Key], step.Element)
			}
			txn.Out = append(txn.Out, step)
		}
		txns = append(txns, txn)
	}
	if found := Check(txns, history.Serializable); len(found) > 0 {
		t.Errorf("found %v", found)
	}
}
