package workload

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

const (
	opsPerRegister = 60 // the check is exponential at worst
	registerValues = 4
	checkTimeout   = 10 * time.Second
)

// An access reads Value, writes it, or swaps it for Old. An unwritten register holds 0.
type access struct{ Key, Old, Value int }

// MarshalJSON gives Jepsen's [key, value], or [key, [old, new]] for a swap.
func (a access) MarshalJSON() ([]byte, error) {
	switch {
	case a.Old != 0:
		return json.Marshal([]any{a.Key, []int{a.Old, a.Value}})
	case a.Value == 0:
		return json.Marshal([]any{a.Key, nil})
	}
	return json.Marshal([]int{a.Key, a.Value})
}

func newRegister(o Options) Test {
	return model[access]{
		schema: []string{"CREATE TABLE @ (id int PRIMARY KEY, value int NOT NULL)"},
		next: func(n int, rng *rand.Rand) request[access] {
			key, old, value := n/opsPerRegister, 1+rng.IntN(registerValues), 1+rng.IntN(registerValues)
			switch rng.IntN(4) {
			case 0:
				return request[access]{"write", access{key, 0, value}}
			case 1:
				return request[access]{"cas", access{key, old, value}}
			}
			return request[access]{"read", access{Key: key}}
		},
		final: func(n int) (reads []request[access]) {
			for key := range n/opsPerRegister + 1 {
				reads = append(reads, request[access]{"read", access{Key: key}})
			}
			return reads
		},
		apply: applyAccess,
		check: checkRegisters,
	}.test(o)
}

func applyAccess(s *session, r request[access]) (access, error) {
	a, id := r.value, rowID(r.value.Key)
	switch r.f {
	case "write":
		_, err := s.exec("INSERT INTO @ VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET value = excluded.value", id, a.Value)
		return a, err
	case "cas":
		updated, err := s.exec("UPDATE @ SET value = $3 WHERE id = $1 AND value = $2", id, a.Old, a.Value)
		if err == nil && updated == 0 {
			err = errDeclined
		}
		return a, err
	}
	values, err := column[int](s, "SELECT value FROM @ WHERE id = $1", id)
	if len(values) > 0 {
		a.Value = values[0]
	}
	return a, err
}

var registerModel = porcupine.Model{
	Init: func() any { return 0 },
	Step: func(state, input, _ any) (bool, any) {
		switch op := input.(history.Op[access]); {
		case op.F == "read":
			return state == op.Out.Value, state
		case op.F == "write", state == op.In.Old:
			return true, op.In.Value
		default:
			return op.Outcome == history.Unknown, state
		}
	},
}

func checkRegisters(ops []history.Op[access]) (found history.Anomalies) {
	registers := map[int][]history.Op[access]{}
	for _, op := range ops {
		if op.Outcome != history.Fail {
			registers[op.In.Key] = append(registers[op.In.Key], op)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(registers)) {
		ops := registers[key]
		switch linearize(ops, math.MaxInt64) {
		case porcupine.Unknown:
			found.Add("check timed out", "register %d was not decided within %v", key, checkTimeout)
		case porcupine.Illegal:
			found.Add("not linearizable", "no order explains the last of these on register %d:%s", key, explainRegister(ops))
		}
	}
	return found
}

// linearize checks the history as it stood at a time.
func linearize(ops []history.Op[access], at time.Duration) porcupine.CheckResult {
	var calls []porcupine.Operation
	for _, op := range ops {
		if op.End > at {
			op.Outcome = history.Unknown
		}
		call := porcupine.Operation{Input: op, Call: int64(op.Start), Return: int64(op.End)}
		if op.Outcome == history.Unknown {
			call.Return = math.MaxInt64
		}
		if op.Start <= at && (op.Outcome == history.OK || op.F != "read") {
			calls = append(calls, call)
		}
	}
	return porcupine.CheckOperationsTimeout(registerModel, calls, checkTimeout)
}

// explainRegister lists the last few operations up to the first that cannot be explained.
// ops are in order of their ends.
func explainRegister(ops []history.Op[access]) string {
	first := sort.Search(len(ops)-1, func(i int) bool { return linearize(ops, ops[i].End) == porcupine.Illegal })
	var text strings.Builder
	for _, op := range ops[max(first-7, 0) : first+1] {
		fmt.Fprintf(&text, "\n%v %s", op.Call, op.F)
		if op.F == "cas" {
			fmt.Fprintf(&text, " %d to", op.In.Old)
		}
		fmt.Fprintf(&text, " %d", op.Out.Value)
	}
	return text.String()
}
