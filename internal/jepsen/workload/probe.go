package workload

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// NewProbe returns the test that measures stalls. It needs exactly one client for each node, which
// increments a row of its own in every stripe: so it waits for every range, and never for a lock.
// Its check is that a node's rows count each of its acknowledged commits, and agree.
func NewProbe(nodes int, epoch *time.Time) Test {
	schema := []string{"CREATE TABLE @ (id int PRIMARY KEY, node int NOT NULL, commits int NOT NULL)"}
	rows := map[int]string{}
	for node := 1; node <= nodes; node++ {
		for stripe := range stripes {
			id := rowID(node*stripes + stripe)
			schema = append(schema, fmt.Sprintf("INSERT INTO @ VALUES (%d, %d, 0)", id, node))
			rows[node] += fmt.Sprint(", ", id)
		}
	}
	return model[[]pair]{
		schema: schema,
		next:   func(int, *rand.Rand) request[[]pair] { return request[[]pair]{f: "increment"} },
		final:  func(int) []request[[]pair] { return []request[[]pair]{{f: "read"}} },
		apply: func(s *session, r request[[]pair]) ([]pair, error) {
			if r.f == "read" {
				return pairs(s, "SELECT node, commits FROM @")
			}
			_, err := s.exec("UPDATE @ SET commits = commits + 1 WHERE id IN (" + rows[s.node][2:] + ")")
			return nil, err
		},
		check: checkCounters,
	}.test(Options{Name: "probe", Level: history.RepeatableRead, Judge: history.RepeatableRead, Epoch: epoch})
}

// checkCounters expects reads to follow all increments.
func checkCounters(ops []history.Op[[]pair]) (found history.Anomalies) {
	least, most := map[int]int{}, map[int]int{}
	for _, op := range ops {
		if op.F == "increment" && op.Outcome == history.OK {
			least[op.Node]++
		}
		if op.F == "increment" && op.Outcome != history.Fail {
			most[op.Node]++
		}
		first := map[int]int{}
		for _, row := range op.Out {
			node, count := row.First, row.Second
			if other, ok := first[node]; ok && other != count {
				found.Add("partial commit", "%v read both %d and %d in rows that node %d increments together", op.Call, other, count, node)
			} else if !ok && (count < least[node] || count > most[node]) {
				found.Add("wrong count", "%v read %d for node %d, which committed from %d to %d times", op.Call, count, node, least[node], most[node])
			}
			first[node] = count
		}
	}
	return found
}
