package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/internal/jepsen/elle"
	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

const (
	activeLists = 6  // few, so that transactions collide
	txnsPerList = 16 // before the oldest list is retired
	maxSteps    = 4
)

func newAppend(o Options) Test {
	type steps = []elle.Step
	return model[steps]{
		schema: []string{
			"CREATE TABLE @ (id int PRIMARY KEY, name int NOT NULL, elements text NOT NULL)",
			"CREATE INDEX ON @ (name)",
		},
		refusals: []string{uniqueViolation},
		next: func(n int, rng *rand.Rand) request[steps] {
			txn := make(steps, 1+rng.IntN(maxSteps))
			for i := range txn {
				txn[i].Key = n/txnsPerList + rng.IntN(activeLists)
				if rng.IntN(2) == 0 {
					txn[i].Element = n*maxSteps + i + 1
				}
			}
			return request[steps]{"txn", txn}
		},
		final: func(n int) (reads []request[steps]) {
			for key := range n/txnsPerList + activeLists {
				reads = append(reads, request[steps]{"txn", steps{{Key: key}}})
			}
			return reads
		},
		apply: func(s *session, r request[steps]) (steps, error) {
			txn := slices.Clone(r.value)
			if len(txn) == 1 {
				return txn, applyStep(s, &txn[0])
			}
			return txn, s.transact(func() error {
				for i := range txn {
					if err := applyStep(s, &txn[i]); err != nil {
						return err
					}
				}
				return nil
			})
		},
		check: func(ops []elle.Txn) history.Anomalies { return elle.Check(ops, o.Judge) },
	}.test(o)
}

// applyStep says a step in one of several ways, which take different paths through the database.
func applyStep(s *session, step *elle.Step) error {
	if step.IsRead() {
		return readList(s, step)
	}
	id, element := rowID(step.Key), fmt.Sprint(" ", step.Element)
	const insert = "INSERT INTO @ AS t VALUES ($1, $2, $3)"
	if s.rng.IntN(2) == 0 {
		_, err := s.exec(insert+" ON CONFLICT (id) DO UPDATE SET elements = t.elements || excluded.elements", id, step.Key, element)
		return err
	}
	updated, err := s.exec("UPDATE @ SET elements = elements || $2 WHERE id = $1", id, element)
	if err == nil && updated == 0 {
		_, err = s.exec(insert, id, step.Key, element)
	}
	return err
}

func readList(s *session, step *elle.Step) error {
	where, arg := "id = $1", rowID(step.Key)
	switch s.rng.IntN(8) {
	case 0:
		where += " FOR UPDATE"
	case 1, 2:
		where, arg = "name = $1", step.Key
	}
	rows, err := column[string](s, "SELECT elements FROM @ WHERE "+where, arg)
	step.List = []int{}
	for word := range strings.FieldsSeq(strings.Join(rows, "")) {
		element, err := strconv.Atoi(word)
		if err != nil {
			return fmt.Errorf("%w: %q", errMalformed, rows)
		}
		step.List = append(step.List, element)
	}
	return err
}
