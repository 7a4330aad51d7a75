package workload

import (
	"encoding/json"
	"math/rand/v2"
	"slices"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// Four workloads add distinct elements to a series of sets, one row each, and read whole sets.
// They differ in the size of a set, in how it is read, and in what else goes on.

// A membership adds Element to Set, or reads its Elements.
type membership struct {
	Set, Element int
	Elements     []int
	At           string // the time that it read at, if not the present
	Again        bool   // it repeats an earlier read at that time
}

// MarshalJSON gives [set, element] or [set, elements].
func (m membership) MarshalJSON() ([]byte, error) {
	if m.Element != 0 {
		return json.Marshal([]int{m.Set, m.Element})
	}
	return json.Marshal([]any{m.Set, m.Elements})
}

type setOp = history.Op[membership]

// setModel fills sets of a size in turn. Set n holds the elements from n*size+1 to (n+1)*size.
func setModel(size int, read func(s *session, set int) ([]int, error)) model[membership] {
	added := 0
	return model[membership]{
		schema: []string{"CREATE TABLE @ (id int PRIMARY KEY, set_id int NOT NULL, element int NOT NULL)"},
		next: func(_ int, rng *rand.Rand) request[membership] {
			if rng.IntN(2) == 0 {
				return request[membership]{"read", membership{Set: max(added-1, 0) / size}}
			}
			added++
			return request[membership]{"add", membership{Set: (added - 1) / size, Element: added}}
		},
		final: func(int) (reads []request[membership]) {
			for set := range added/size + 1 {
				reads = append(reads, request[membership]{"read", membership{Set: set}})
			}
			return reads
		},
		apply: func(s *session, r request[membership]) (m membership, err error) {
			if m = r.value; r.f == "add" {
				_, err = s.exec("INSERT INTO @ VALUES ($1, $2, $3)", rowID(m.Element), m.Set, m.Element)
			} else {
				m.Elements, err = read(s, m.Set)
			}
			return m, err
		},
		check: func(ops []setOp) history.Anomalies { return checkSets(ops) },
	}
}

func readAtOnce(s *session, set int) ([]int, error) {
	return column[int](s, "SELECT element FROM @ WHERE set_id = $1", set)
}

func newSet(o Options) Test {
	m := setModel(50, readAtOnce)
	m.schema = append(m.schema, "CREATE INDEX ON @ (set_id)")
	return m.test(o)
}

// rowByRow reads each element with a statement of its own, so only the snapshot holds a read together.
func rowByRow(size int, check setCheck) model[membership] {
	m := setModel(size, func(s *session, set int) ([]int, error) {
		elements := []int{}
		err := s.transact(func() error {
			for _, i := range s.rng.Perm(size) {
				row, err := column[int](s, "SELECT element FROM @ WHERE id = $1", rowID(set*size+1+i))
				if err != nil {
					return err
				}
				elements = append(elements, row...)
			}
			return nil
		})
		return elements, err
	})
	m.check = func(ops []setOp) history.Anomalies { return checkSets(ops, check) }
	return m
}

func newLongFork(o Options) Test      { return rowByRow(4, checkLongFork).test(o) }
func newCausalReverse(o Options) Test { return rowByRow(8, checkCausalReverse).test(o) }

// A setHistory is one set's adds, and its acknowledged reads.
type setHistory struct{ adds, reads []setOp }

type setCheck func(setHistory, *history.Anomalies)

func checkSets(ops []setOp, more ...setCheck) (found history.Anomalies) {
	var sets []setHistory
	place := map[int]int{}
	for _, op := range ops {
		if _, ok := place[op.In.Set]; !ok {
			place[op.In.Set] = len(sets)
			sets = append(sets, setHistory{})
		}
		if set := &sets[place[op.In.Set]]; op.F == "add" {
			set.adds = append(set.adds, op)
		} else if op.F == "read" && op.Outcome == history.OK {
			set.reads = append(set.reads, op)
		}
	}
	for _, set := range sets {
		checkMembers(set, &found)
		for _, check := range more {
			check(set, &found)
		}
	}
	return found
}

func saw(read setOp, element int) bool { return slices.Contains(read.Out.Elements, element) }

// checkMembers checks that a read holds only what was added, and all that was known to be there.
func checkMembers(set setHistory, found *history.Anomalies) {
	for _, read := range set.reads {
		for i, element := range read.Out.Elements {
			switch add := slices.IndexFunc(set.adds, func(add setOp) bool { return add.In.Element == element }); {
			case add < 0:
				found.Add("garbage read", "%v read %d, which nobody added to set %d", read.Call, element, read.In.Set)
			case set.adds[add].Outcome == history.Fail:
				found.Add("aborted read", "%v read %d, from %v", read.Call, element, set.adds[add].Call)
			case slices.Contains(read.Out.Elements[:i], element):
				found.Add("duplicate element", "%v read %d twice", read.Call, element)
			}
		}
	}
	for _, add := range set.adds {
		element, witness := add.In.Element, add.Call // the first to be told that it is there
		for _, read := range set.reads {
			if saw(read, element) && (witness.Outcome != history.OK || read.End < witness.End) {
				witness = read.Call
			}
		}
		for _, read := range set.reads {
			if witness.Precedes(read.Call) && !saw(read, element) {
				name := "lost write"
				if saw(set.reads[len(set.reads)-1], element) {
					name = "stale read"
				}
				found.Add(name, "%v missed %d in set %d, after the %s of it by %v", read.Call, element, add.In.Set, witness.F, witness)
				break
			}
		}
	}
}

// checkLongFork looks for two reads that disagree on the order of two adds.
func checkLongFork(set setHistory, found *history.Anomalies) {
	hasMore := func(a, b setOp) bool {
		return slices.ContainsFunc(a.Out.Elements, func(element int) bool { return !saw(b, element) })
	}
	for i, a := range set.reads {
		for _, b := range set.reads[:i] {
			if hasMore(a, b) && hasMore(b, a) {
				found.Add("long fork", "%v read %v, but %v read %v", a.Call, a.Out.Elements, b.Call, b.Out.Elements)
			}
		}
	}
}

// checkCausalReverse looks for a read that has an add but lacks one acknowledged before that began.
func checkCausalReverse(set setHistory, found *history.Anomalies) {
	for _, read := range set.reads {
		for _, first := range set.adds {
			for _, second := range set.adds {
				if first.Precedes(second.Call) && saw(read, second.In.Element) && !saw(read, first.In.Element) {
					found.Add("causal reverse", "%v read the %d of %v, but not the %d of %v",
						read.Call, second.In.Element, second.Call, first.In.Element, first.Call)
				}
			}
		}
	}
}
