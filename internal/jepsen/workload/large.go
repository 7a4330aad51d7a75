package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// largeRows is more than a node of the harness buffers for one transaction.
const largeRows = 40

// newLarge keeps one count in many rows. An increment returns the count that it made.
func newLarge(o Options) Test {
	schema := []string{"CREATE TABLE @ (id int PRIMARY KEY, n int NOT NULL)"}
	for row := range largeRows {
		schema = append(schema, fmt.Sprintf("INSERT INTO @ VALUES (%d, 0)", rowID(row)))
	}
	read := request[int]{f: "read"}
	return model[int]{
		schema:   schema,
		refusals: []string{lockNotAvailable},
		next: func(_ int, rng *rand.Rand) request[int] {
			if rng.IntN(8) > 0 {
				return read
			}
			return request[int]{f: "increment"}
		},
		final: func(int) []request[int] { return []request[int]{read} },
		apply: func(s *session, r request[int]) (n int, err error) {
			if r.f == "read" {
				return commonCount(s)
			}
			err = s.transact(func() error {
				for _, sql := range []string{
					// Over a slow link each increment takes many seconds, and a queue of them would pass for a hang.
					"SET LOCAL lock_timeout = '2s'",
					"UPDATE @ SET n = n + 1", "SAVEPOINT s", "DELETE FROM @ WHERE id % 3 > 0", "ROLLBACK TO s",
				} {
					if _, err := s.exec(sql); err != nil {
						return err
					}
				}
				n, err = commonCount(s)
				return err
			})
			return n, err
		},
		check: checkLarge,
	}.test(o)
}

func commonCount(s *session) (int, error) {
	groups, err := pairs(s, "SELECT n, count(*) FROM @ GROUP BY n")
	if err != nil {
		return 0, err
	}
	if len(groups) != 1 || groups[0].Second != largeRows {
		return 0, fmt.Errorf("%w: %d rows that change together have these counts, so many times: %v", errMalformed, largeRows, groups)
	}
	return groups[0].First, nil
}

// checkLarge holds each count between the increments that were acknowledged before it and those that may have been made.
func checkLarge(ops []history.Op[int]) (found history.Anomalies) {
	var acknowledged, attempted []time.Duration
	made := map[int]history.Call{}
	for _, op := range ops {
		if op.F != "increment" || op.Outcome == history.Fail {
			continue
		}
		if attempted = append(attempted, op.Start); op.Outcome != history.OK {
			continue
		}
		if other, ok := made[op.Out]; ok {
			found.Add("lost update", "%v and %v both made the count %d", other, op.Call, op.Out)
		}
		acknowledged, made[op.Out] = append(acknowledged, op.End), op.Call
	}
	slices.Sort(acknowledged)
	slices.Sort(attempted)
	before := func(times []time.Duration, t time.Duration) int {
		return sort.Search(len(times), func(i int) bool { return times[i] >= t })
	}
	for _, op := range ops {
		if least, most := before(acknowledged, op.Start), before(attempted, op.End); op.Outcome == history.OK && (op.Out < least || op.Out > most) {
			found.Add("wrong count", "%v saw %d, after from %d to %d increments", op.Call, op.Out, least, most)
		}
	}
	return found
}
