package workload

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
	"github.com/spandreldb/spandrel/sql/stream/subscribe"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	streamRows = 32
	// A consumer stays with one node for this long, unless it is to read to the end.
	streamSpell = 500 * time.Millisecond
)

// A streaming is a write, which increments some counters and logs how many, or what one spell of consuming received.
type streaming struct {
	ID      int        `json:",omitzero"`
	Rows    []int      `json:",omitzero"`
	From    types.LSN  `json:",omitzero"`
	Commits []streamed `json:",omitzero"`
}

// A streamed is one commit of the stream. Writes that share a timestamp come as one.
type streamed struct {
	LSN        types.LSN
	Logged     []pair // a write's id, and how many counters it incremented
	Increments []increment
}

type increment struct{ Row, Old, New int }

// newStream consumes a slot through one node after another, each time from where it left off.
func newStream(o Options) Test {
	schema := []string{
		"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '@'", "DROP PUBLICATION IF EXISTS @",
		"CREATE TABLE @ (id int PRIMARY KEY, n int NOT NULL)", "ALTER TABLE @ REPLICA IDENTITY FULL", "CREATE TABLE @_log (id int PRIMARY KEY, n int NOT NULL)",
	}
	for row := range streamRows {
		schema = append(schema, fmt.Sprintf("INSERT INTO @ VALUES (%d, 0)", rowID(row)))
	}
	var c consumer
	return model[streaming]{
		tables:   []string{"_log"},
		schema:   append(schema, "CREATE PUBLICATION @ FOR TABLE @, @_log", "SELECT pg_create_logical_replication_slot('@', 'pgoutput')"),
		refusals: []string{lockNotAvailable},
		next: func(n int, rng *rand.Rand) request[streaming] {
			if rng.IntN(8) == 0 {
				return request[streaming]{f: "consume"}
			}
			size := 1 + rng.IntN(3)
			if rng.IntN(32) == 0 {
				size = streamRows // a large transaction
			}
			rows := rng.Perm(streamRows)[:size]
			for i, row := range rows {
				rows[i] = rowID(row)
			}
			return request[streaming]{"write", streaming{ID: rowID(n), Rows: rows}}
		},
		final: func(int) []request[streaming] { return []request[streaming]{{f: "consume"}} },
		apply: func(s *session, r request[streaming]) (streaming, error) {
			if r.f == "consume" {
				return c.consume(s)
			}
			return r.value, s.transact(func() error {
				_, err := s.exec("SET LOCAL lock_timeout = '2s'")
				if err == nil {
					_, err = s.exec("UPDATE @ SET n = n + 1 WHERE id = ANY($1)", r.value.Rows)
				}
				if err == nil {
					_, err = s.exec("INSERT INTO @_log VALUES ($1, $2)", r.value.ID, len(r.value.Rows))
				}
				return err
			})
		},
		check: checkStream,
	}.test(o)
}

type consumer struct {
	mu       sync.Mutex
	position types.LSN
}

// consume returns whole commits only. A spell that is cut short has succeeded as far as it got.
func (c *consumer) consume(s *session) (got streaming, err error) {
	if !c.mu.TryLock() {
		return got, errDeclined
	}
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeout(s.ctx, streamSpell+connectTimeout)
	defer cancel()
	var end types.LSN
	if s.final {
		present, err := column[string](s, "SELECT pg_current_wal_lsn()::text")
		if err != nil {
			return got, err
		}
		end, _ = types.ParseLSN(present[0]) // It is a pg_lsn.
	}
	upstream, err := subscribe.Connect(ctx, s.conn.Config().ConnString(), s.prefix)
	if err != nil {
		return got, err
	}
	defer upstream.Close()
	got.From = c.position
	err = upstream.Start(s.prefix, c.position, []string{s.prefix}, "any")
	reached, open := c.position, streamed{}
	for stop := time.Now().Add(streamSpell); err == nil && (s.final && reached < end || !s.final && time.Now().Before(stop)); {
		var message pgoutput.Message
		switch message, err = upstream.Receive(streamSpell / 4); m := message.(type) {
		case *pgoutput.Begin:
			open = streamed{LSN: m.LSN}
		case *pgoutput.Change:
			if err := open.add(m); err != nil {
				return got, err
			}
		case *pgoutput.Commit:
			got.Commits, reached, open = append(got.Commits, open), m.End, streamed{}
		case *pgoutput.Keepalive:
			reached, err = max(reached, m.LSN), upstream.Confirm(got.From, false)
		}
	}
	if err != nil && (s.final || got.Commits == nil) {
		return got, err
	}
	c.position = reached
	return got, nil
}

func (c *streamed) add(m *pgoutput.Change) error {
	var numbers []int
	for _, d := range slices.Concat(m.New, m.Old) {
		if n, err := strconv.Atoi(string(d.Data)); err == nil {
			numbers = append(numbers, n)
		}
	}
	switch {
	case m.Operation == pgoutput.Insert && len(numbers) == 2:
		c.Logged = append(c.Logged, pair{numbers[0], numbers[1]})
	case m.Operation == pgoutput.Update && len(numbers) == 4:
		c.Increments = append(c.Increments, increment{numbers[0], numbers[3], numbers[1]})
	default:
		return fmt.Errorf("%w: the stream has a change of kind %c with the values %v", errMalformed, m.Operation, numbers)
	}
	return nil
}

func checkStream(ops []history.Op[streaming]) (found history.Anomalies) {
	var spells []streaming
	writes := map[int]history.Op[streaming]{}
	for _, op := range ops {
		if op.F == "write" {
			writes[op.In.ID] = op
		} else if op.Outcome == history.OK {
			spells = append(spells, op.Out)
		}
	}
	slices.SortStableFunc(spells, func(a, b streaming) int { return cmp.Compare(a.From, b.From) })
	var last types.LSN
	var latest history.Call // of the writes so far, the one that began last
	counts, seen := map[int]int{}, map[int]bool{}
	for _, spell := range spells {
		for _, c := range spell.Commits {
			if c.LSN <= last {
				found.Add("reordered stream", "the commit at %v came after that at %v", c.LSN, last)
			}
			var want, got []int
			last = c.LSN
			for _, logged := range c.Logged {
				w, known := writes[logged.First]
				switch {
				case !known || w.Outcome == history.Fail || seen[logged.First]:
					found.Add("phantom commit", "the commit at %v has write %d, which failed or came before", c.LSN, logged.First)
				case w.Outcome == history.OK && w.End < latest.Start:
					found.Add("reordered stream", "%v came after %v", w.Call, latest)
				}
				want, seen[logged.First] = append(want, w.In.Rows...), true
			}
			for _, logged := range c.Logged {
				if w := writes[logged.First]; w.Start > latest.Start {
					latest = w.Call
				}
			}
			for _, i := range c.Increments {
				if i.Old != counts[i.Row] || i.New != i.Old+1 {
					found.Add("gap in stream", "the commit at %v takes row %d from %d to %d, after %d", c.LSN, i.Row, i.Old, i.New, counts[i.Row])
				}
				got, counts[i.Row] = append(got, i.Row), i.New
			}
			if slices.Sort(want); !slices.Equal(want, slices.Sorted(slices.Values(got))) {
				found.Add("torn transaction", "the commit at %v increments the rows %v, and its writes %v", c.LSN, got, want)
			}
		}
	}
	for _, op := range ops {
		if op.F == "write" && op.Outcome == history.OK && !seen[op.In.ID] {
			found.Add("gap in stream", "%v never came", op.Call)
		}
	}
	return found
}
