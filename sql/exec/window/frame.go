// Package window computes window functions over the rows of a partition.
//
// Invariants:
//   - 1: a Function is asked for its results in the order of the rows, from the first of each partition.
//   - 2: the arguments of a call are evaluated once for each row.
package window

import (
	"math"
	"sort"

	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// A Partition is rows in the window's order, cut into groups of peers.
type Partition struct {
	Rows *rows.Store
	// Tick counts a row of work, and returns an error once the statement is canceled.
	Tick func() error
	// starts has the place of the first row of each group.
	starts []int
}

// Add appends a row, which either begins a group or is a peer of the row before.
func (p *Partition) Add(row rows.Row, newGroup bool) error {
	if newGroup {
		p.starts = append(p.starts, p.Rows.Len())
	}
	return p.Rows.Add(row)
}

// HasPeersOf reports whether a group has begun after that of the row at a place, which is then complete.
func (p *Partition) HasPeersOf(at int) bool {
	return len(p.starts) > 0 && p.starts[len(p.starts)-1] > at
}

// Reset empties the partition.
func (p *Partition) Reset() {
	p.Rows.Reset()
	p.starts = p.starts[:0]
}

// start returns where a group begins. There is nothing before the first group or after the last.
func (p *Partition) start(group int) int {
	if group >= len(p.starts) {
		return p.Rows.Len()
	}
	return p.starts[max(group, 0)]
}

// A span is the rows from start up to, and without, end.
type span struct{ start, end int }

// An edge finds one end of a frame.
type edge struct {
	tree.Edge
	unit  tree.FrameUnit
	order types.Order
	// after is 1 for the end of a frame, which lies after the row or the group that it names.
	after                        int
	offset, limit, key, negative eval.Func
	// distance is the offset in rows or groups, and negative before the current row.
	distance int
}

func newEdge(e tree.Edge, unit tree.FrameUnit, after int, order []tree.SortKey, s eval.Scope) edge {
	compiled := edge{Edge: e, unit: unit, after: after, offset: s.Compile(e.Offset), limit: s.Compile(e.Limit), key: s.Compile(e.Key), negative: s.Compile(e.Negative)}
	if e.Limit != nil {
		compiled.order = order[0].Order
	}
	return compiled
}

func (e *edge) open() error {
	if e.offset == nil {
		return nil
	}
	offset, err := e.offset(nil)
	switch {
	case err != nil:
		return err
	case offset.IsNull():
		return pgerr.New(pgerr.NullValueNotAllowed, "frame offset must not be null")
	case e.unit == tree.Range:
		return nil
	case offset.Int() < 0:
		return pgerr.New(pgerr.InvalidPrecedingOrFollowingSize, "frame offset must not be negative")
	}
	if e.distance = int(min(offset.Int(), math.MaxInt64/2)); e.Kind == tree.Preceding {
		e.distance = -e.distance
	}
	return nil
}

// find returns the edge for the row at a place, which is in the given group.
func (e *edge) find(p *Partition, at, group int) (int, error) {
	switch {
	case e.Kind == tree.Unbounded:
		return e.after * p.Rows.Len(), nil
	case e.unit == tree.Rows:
		return min(max(at+e.distance+e.after, 0), p.Rows.Len()), nil
	case e.limit == nil:
		return p.start(group + e.distance + e.after), nil
	}
	return e.search(p, at, group)
}

// search finds the edge of a RANGE with an offset.
func (e *edge) search(p *Partition, at, group int) (int, error) {
	row, t := p.Rows.At(at), e.Key.Type
	key, err := e.key(row)
	if err != nil || key.IsNull() {
		return p.start(group + e.after), err
	}
	offset, _ := e.offset(nil)
	if negative, err := e.negative.Holds(nil); err != nil {
		return 0, err
	} else if negative || isNaN(e.Offset.Type, offset) {
		return 0, pgerr.New(pgerr.InvalidPrecedingOrFollowingSize, "invalid preceding or following size in window function")
	}
	// beyond, unless it is zero, is how every ordinary key compares with a limit that the type cannot hold.
	beyond := 0
	limit, err := e.limit(row)
	switch {
	case err != nil && !eval.BadData(err):
		return 0, err
	case err == nil && (!isNaN(t, limit) || isNaN(t, key)):
	case err == nil || infinite(e.Offset.Type, offset):
		// Infinity less infinity reaches every number.
		beyond = 1 - 2*e.after
	case e.Kind == tree.Preceding:
		beyond = 1
	default:
		beyond = -1
	}
	err = nil
	found := sort.Search(p.Rows.Len(), func(i int) bool {
		other, failure := e.key(p.Rows.At(i))
		if failure != nil {
			err = failure
			return true
		}
		switch {
		case beyond == 0:
			return t.CompareIn(other, limit, e.order) >= e.after
		case other.IsNull() || isNaN(t, other):
			return t.CompareIn(other, key, e.order) > 0
		}
		return beyond > 0
	})
	return found, err
}

func isNaN(t *types.Type, v types.Value) bool {
	return t == types.Float8 && math.IsNaN(v.Float()) || t == types.Numeric && v.Numeric().Form == numeric.NaN
}

// infinite reports whether an offset is an infinite interval, whose sum with the opposite infinity is an error.
func infinite(t *types.Type, offset types.Value) bool {
	return t == types.Interval && offset.Interval().Infinite()
}

// frame returns the rows of the frame of the row at a place, as up to three spans in order.
func (f *Function) frame(p *Partition, at int) (spans [3]span, err error) {
	var whole span
	if whole.start, err = f.start.find(p, at, f.group); err != nil {
		return spans, err
	}
	if whole.end, err = f.end.find(p, at, f.group); err != nil {
		return spans, err
	}
	hole := span{p.start(f.group), p.start(f.group + 1)}
	switch f.Frame.Exclude {
	case tree.ExcludeNothing:
		hole = span{math.MaxInt, math.MaxInt}
	case tree.ExcludeRow:
		hole = span{at, at + 1}
	case tree.ExcludeTies:
		spans[1] = span{at, at + 1}
	}
	spans[0], spans[2] = span{0, hole.start}, span{hole.end, math.MaxInt}
	for i, s := range spans {
		spans[i].start = max(s.start, whole.start)
		spans[i].end = max(min(s.end, whole.end), spans[i].start)
	}
	return spans, nil
}
