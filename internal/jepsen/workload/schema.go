package workload

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/jackc/pgx/v5"
)

const (
	columnSet  = -1 // the table's added columns, checked as one more set
	maxColumns = 100
)

var schemaChanges = []string{
	"CREATE INDEX IF NOT EXISTS @_by_set ON @ (set_id)",
	"DROP INDEX IF EXISTS @_by_set",
	"CREATE UNIQUE INDEX IF NOT EXISTS @_by_element ON @ (set_id, element)",
	"DROP INDEX IF EXISTS @_by_element",
	"ALTER TABLE @ ADD COLUMN IF NOT EXISTS scratch int NOT NULL DEFAULT 7",
	"ALTER TABLE @ DROP COLUMN IF EXISTS scratch",
}

// newSchema changes the table under the set workload. A row that an index build misses is a lost write,
// and a node that keeps an old descriptor gives a stale read of the columns.
func newSchema(o Options) Test {
	m := setModel(50, func(s *session, set int) ([]int, error) {
		if set == columnSet {
			return readColumns(s)
		}
		return readAtOnce(s, set)
	})
	m.refusals = []string{uniqueViolation, duplicateTable} // PostgreSQL's IF NOT EXISTS can lose a race
	sets, columns := m, 0
	readColumnSet := request[membership]{"read", membership{Set: columnSet}}
	m.next = func(n int, rng *rand.Rand) request[membership] {
		switch draw := rng.IntN(50); {
		case draw < 3:
			return request[membership]{"alter", membership{Element: 1 + rng.IntN(len(schemaChanges))}}
		case draw < 4 && columns < maxColumns:
			columns++
			return request[membership]{"add", membership{Set: columnSet, Element: columns}}
		case draw < 10:
			return readColumnSet
		}
		return sets.next(n, rng)
	}
	m.final = func(n int) []request[membership] { return append(sets.final(n), readColumnSet) }
	m.apply = func(s *session, r request[membership]) (membership, error) {
		var change string
		switch {
		case r.f == "alter":
			change = schemaChanges[r.value.Element-1]
		case r.f == "add" && r.value.Set == columnSet:
			change = fmt.Sprintf(`ALTER TABLE @ ADD COLUMN "%d" int`, r.value.Element)
		default:
			return sets.apply(s, r)
		}
		run := func() error {
			_, err := s.exec(change)
			return err
		}
		if s.rng.IntN(2) == 0 {
			return r.value, s.transact(run)
		}
		return r.value, run()
	}
	return m.test(o)
}

func readColumns(s *session) ([]int, error) {
	// A prepared statement may not change its columns.
	rows, err := s.conn.Query(s.ctx, s.expand("SELECT * FROM @ LIMIT 0"), pgx.QueryExecModeSimpleProtocol)
	if err != nil {
		return nil, err
	}
	numbers := []int{}
	for _, field := range rows.FieldDescriptions() {
		if n, err := strconv.Atoi(field.Name); err == nil {
			numbers = append(numbers, n)
		}
	}
	rows.Close()
	return numbers, rows.Err()
}
