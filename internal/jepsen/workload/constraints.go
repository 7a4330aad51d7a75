package workload

import (
	"math/rand/v2"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// Two workloads race writes that each satisfy a constraint alone and break it together. The contested
// key moves on, so a violation stays in the table for later reads to find.

// A contest is a write of Row that bears on Key, or a read of the keys in violation.
type contest struct {
	Row        int   `json:"row"`
	Key        int   `json:"key"`
	Violations []int `json:"violations,omitempty"`
}

const writesPerKey = 8

// A contestWrite's statement takes the first of a key and a row id, as many as it has parameters.
type contestWrite struct {
	f, sql     string
	parameters int
}

func contestModel(anomaly string, writes []contestWrite, violations func(*session) ([]int, error)) model[contest] {
	read := request[contest]{f: "read"}
	statements := map[string]contestWrite{}
	for _, w := range writes {
		statements[w.f] = w
	}
	return model[contest]{
		refusals: []string{uniqueViolation, foreignKeyViolation},
		next: func(n int, rng *rand.Rand) request[contest] {
			if rng.IntN(20) == 0 {
				return read
			}
			return request[contest]{writes[rng.IntN(len(writes))].f, contest{Row: n, Key: n / writesPerKey}}
		},
		final: func(int) []request[contest] { return []request[contest]{read} },
		apply: func(s *session, r request[contest]) (c contest, err error) {
			if c = r.value; r.f == "read" {
				c.Violations, err = violations(s)
				return c, err
			}
			return c, s.transact(func() error {
				w := statements[r.f]
				_, err := s.exec(w.sql, []any{rowID(c.Key), rowID(c.Row)}[:w.parameters]...)
				// Holding the transaction open gives the other writes time to overlap it.
				time.Sleep(time.Duration(s.rng.IntN(10)) * time.Millisecond)
				return err
			})
		},
		check: func(ops []history.Op[contest]) (found history.Anomalies) {
			for _, op := range ops {
				if len(op.Out.Violations) > 0 {
					found.Add(anomaly, "%v found it for the keys %v", op.Call, op.Out.Violations)
				}
			}
			return found
		},
	}
}

func newUnique(o Options) Test {
	m := contestModel("duplicate key", []contestWrite{
		{"insert", "INSERT INTO @ VALUES ($2, $1)", 2},
		{"insert-or-skip", "INSERT INTO @ VALUES ($2, $1) ON CONFLICT DO NOTHING", 2},
		{"rename", "UPDATE @ SET name = name + 1 WHERE name = $1", 1},
		{"delete", "DELETE FROM @ WHERE name = $1", 1},
	}, func(s *session) (duplicates []int, err error) {
		// The unique index cannot hold a duplicate, so the read asks for a column that it lacks.
		rows, err := pairs(s, "SELECT name, payload FROM @")
		seen := map[int]bool{}
		for _, row := range rows {
			if seen[row.First] {
				duplicates = append(duplicates, row.First)
			}
			seen[row.First] = true
		}
		return duplicates, err
	})
	m.schema = []string{"CREATE TABLE @ (id int PRIMARY KEY, name int NOT NULL UNIQUE, payload int NOT NULL DEFAULT 0)"}
	return m.test(o)
}

func newForeignKey(o Options) Test {
	m := contestModel("orphan row", []contestWrite{
		{"insert-parent", "INSERT INTO @ VALUES ($1)", 1},
		{"delete-parent", "DELETE FROM @ WHERE id = $1", 1},
		{"insert-child", "INSERT INTO @_child VALUES ($2, $1)", 2},
	}, func(s *session) ([]int, error) {
		return column[int](s, "SELECT c.parent FROM @_child c LEFT JOIN @ p ON p.id = c.parent WHERE p.id IS NULL")
	})
	m.tables = []string{"_child"}
	m.schema = []string{
		"CREATE TABLE @ (id int PRIMARY KEY)",
		"CREATE TABLE @_child (id int PRIMARY KEY, parent int NOT NULL REFERENCES @)",
		"CREATE INDEX ON @_child (parent)",
	}
	return m.test(o)
}
