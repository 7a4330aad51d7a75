package sql

import (
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/spool"
	"github.com/spandreldb/spandrel/txn"
)

// PostgreSQL's FOR fetches this many rows first, and then this many at a time, in a routine that cannot commit.
const firstFetch, laterFetch = 10, 50

// A rowWatch is the host.Watch of a FOR over a query with a locking clause. PostgreSQL locks rows as it
// fetches them, and passes over those that the transaction has changed by then. Here all are locked at once,
// so each is looked at again when it would be fetched.
type rowWatch struct {
	session *Session
	rows    *spool.Spool
	width   int // of a row without the keys that follow it
	locked  txn.ReadPoint
	batched bool
	changed []bool // for the rows that have been fetched
}

// forLoop returns the statement to run for a loop. If it locks rows, it yields their keys too.
func (s *Session) forLoop(st *statement) (*statement, error) {
	if st.class != classQuery {
		return st, nil
	}
	if st.loop == nil {
		if err := s.plan(st); err != nil || !st.plan.Locks || st.plan.Writes {
			return st, err
		}
		st.loop = st.inner(st.Node)
		st.loop.options.Cursor = true
	}
	return st.loop, nil
}

func (s *Session) watchRows(rows *spool.Spool, width int, locked txn.ReadPoint) *rowWatch {
	w := &rowWatch{session: s, rows: rows, width: width, locked: locked, batched: s.routines.prefetch}
	s.routines.watches = append(s.routines.watches, w)
	return w
}

func (w *rowWatch) Changed(row int64) (bool, error) {
	if row == int64(len(w.changed)) {
		count := int64(1)
		if w.batched && row == 0 {
			count = firstFetch
		} else if w.batched {
			count = laterFetch
		}
		if err := w.fetch(count); err != nil {
			return false, err
		}
	}
	return w.changed[row], nil
}

// fetch looks at rows until it has found count that are unchanged.
func (w *rowWatch) fetch(count int64) error {
	for next := int64(len(w.changed)); count > 0 && next < w.rows.Len(); next++ {
		row, err := w.rows.Row(next)
		if err != nil {
			return err
		}
		changed, err := w.session.changedSince(w.locked, row[w.width:])
		if err != nil {
			return err
		}
		if w.changed = append(w.changed, changed); !changed {
			count--
		}
	}
	return nil
}

func (w *rowWatch) Stop() {
	r := &w.session.routines
	r.watches = slices.DeleteFunc(r.watches, func(other *rowWatch) bool { return other == w })
}

// fetchWatched fetches all that the running loops have left, as their transaction is about to end.
func (s *Session) fetchWatched() error {
	for _, w := range s.routines.watches {
		if err := w.fetch(math.MaxInt64); err != nil {
			return err
		}
	}
	return nil
}
