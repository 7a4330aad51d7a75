package workload

import (
	"fmt"
	"slices"
	"sync"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// recentMoments is how many of the latest reads may be repeated: some seconds' worth, so that most are at closed timestamps.
const recentMoments = 64

// newPast reads each set at a moment that has only just come, which its leaders must serve, and is judged as any
// read is. Half of the reads instead repeat an earlier one, which followers may serve, and must find the same.
func newPast(o Options) Test {
	var mu sync.Mutex
	var moments []membership
	m := setModel(50, nil)
	add := m.apply
	m.apply = func(s *session, r request[membership]) (read membership, err error) {
		if r.f == "add" {
			return add(s, r)
		}
		mu.Lock()
		if read = r.value; len(moments) > 0 && s.rng.IntN(2) == 0 && !s.final {
			read = moments[len(moments)-1-s.rng.IntN(min(len(moments), recentMoments))]
			read.Again = true
		}
		mu.Unlock()
		if !read.Again {
			if read.At, err = present(s); err != nil {
				return read, err
			}
		}
		err = s.transact(func() (err error) {
			if _, err = s.exec(fmt.Sprintf("SET LOCAL spandrel.read_at = '%s'", read.At)); err == nil {
				read.Elements, err = readAtOnce(s, read.Set)
			}
			return err
		})
		if mu.Lock(); err == nil && !read.Again {
			moments = append(moments, read)
		}
		mu.Unlock()
		return read, err
	}
	m.check = checkPast
	return m.test(o)
}

// present returns cluster time from within a transaction, and so from after all that has been acknowledged.
func present(s *session) (at string, err error) {
	err = s.transact(func() error {
		return s.conn.QueryRow(s.ctx, s.expand("SELECT spandrel.now()::text")).Scan(&at)
	})
	return at, err
}

func checkPast(ops []setOp) history.Anomalies {
	type moment struct {
		set int
		at  string
	}
	firsts := slices.DeleteFunc(slices.Clone(ops), func(op setOp) bool { return op.Out.Again })
	found, seen := checkSets(firsts), map[moment]setOp{}
	for _, op := range firsts {
		if op.F == "read" && op.Outcome == history.OK {
			seen[moment{op.Out.Set, op.Out.At}] = op
		}
	}
	for _, op := range ops {
		if first := seen[moment{op.Out.Set, op.Out.At}]; op.Out.Again &&
			!slices.Equal(slices.Sorted(slices.Values(op.Out.Elements)), slices.Sorted(slices.Values(first.Out.Elements))) {
			found.Add("changed past", "%v read %v as of %s, where %v had read %v", op.Call, op.Out.Elements, op.Out.At, first.Call, first.Out.Elements)
		}
	}
	return found
}
