package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// The bits of the grammar's frame options. That of an end is twice that of its start.
const (
	frameWritten        = 0x1
	frameRows           = 0x4
	frameGroups         = 0x8
	frameStartCurrent   = 0x200
	frameStartPreceding = 0x800
	frameStartFollowing = 0x2000
	frameExcludeRow     = 0x8000
	frameExcludeGroup   = 0x10000
	frameExcludeTies    = 0x20000
)

// A window is a bound window definition.
type window struct {
	partition []*tree.Expr
	order     []tree.SortKey
	frame     tree.Frame
	def       *pg.WindowDef
}

// namedWindow binds a definition of the WINDOW clause, at its first use. Only those before limit are visible.
func (b *binder) namedWindow(s *scope, name string, limit int, at int32) *window {
	i := slices.IndexFunc(s.windowDefs[:limit], func(d *pg.WindowDef) bool { return d.Name == name })
	if i < 0 {
		b.fail(at, pgerr.UndefinedObject, "window %q does not exist", name)
	}
	if s.named[name] == nil {
		if s.named == nil {
			s.named = map[string]*window{}
		}
		s.named[name] = b.window(s, s.windowDefs[i], i)
	}
	return s.named[name]
}

func (b *binder) checkWindowDefs(s *scope) {
	for i, d := range s.windowDefs {
		if b.namedWindow(s, d.Name, i+1, d.Location).def != d {
			b.fail(d.Location, pgerr.WindowingError, "window %q is already defined", d.Name)
		}
	}
}

func (b *binder) window(s *scope, d *pg.WindowDef, visible int) *window {
	w := &window{def: d}
	for _, node := range d.OrderClause {
		by := node.GetSortBy()
		w.order = append(w.order, b.sortKey(b.exprIn(s, inWindow, by.Node), by))
	}
	for _, node := range d.PartitionClause {
		w.partition = append(w.partition, b.ordered(b.exprIn(s, inWindow, node)))
	}
	if d.Refname != "" {
		base := b.namedWindow(s, d.Refname, visible, d.Location)
		switch {
		case len(w.partition) > 0:
			b.fail(d.Location, pgerr.WindowingError, "cannot override PARTITION BY clause of window %q", d.Refname)
		case len(w.order) > 0 && len(base.order) > 0:
			b.fail(d.Location, pgerr.WindowingError, "cannot override ORDER BY clause of window %q", d.Refname)
		case base.def.FrameOptions&frameWritten != 0:
			b.fail(d.Location, pgerr.WindowingError, "cannot copy window %q because it has a frame clause", d.Refname)
		}
		w.partition, w.order = base.partition, append(w.order, base.order...)
	}
	f, options := &w.frame, d.FrameOptions
	switch {
	case options&frameRows != 0:
		f.Unit = tree.Rows
	case options&frameGroups != 0 && len(w.order) == 0:
		b.fail(d.Location, pgerr.WindowingError, "GROUPS mode requires an ORDER BY clause")
	case options&frameGroups != 0:
		f.Unit = tree.Groups
	}
	switch {
	case options&frameExcludeRow != 0:
		f.Exclude = tree.ExcludeRow
	case options&frameExcludeGroup != 0:
		f.Exclude = tree.ExcludeGroup
	case options&frameExcludeTies != 0:
		f.Exclude = tree.ExcludeTies
	}
	f.Start, f.End = b.edge(s, w, options, d.StartOffset), b.edge(s, w, options>>1, d.EndOffset)
	return w
}

func (b *binder) edge(s *scope, w *window, options int32, offset *pg.Node) tree.Edge {
	edge := tree.Edge{Kind: tree.Preceding}
	switch {
	case options&frameStartCurrent != 0:
		return tree.Edge{Kind: tree.Current}
	case options&frameStartFollowing != 0:
		edge.Kind = tree.Following
	case options&frameStartPreceding == 0:
		return tree.Edge{Kind: tree.Unbounded}
	}
	unit := [...]string{"RANGE", "ROWS", "GROUPS"}[w.frame.Unit]
	edge.Offset = b.fixed(s, unit, offset)
	if w.frame.Unit != tree.Range {
		edge.Offset = b.require(edge.Offset, types.Int8, unit)
		return edge
	}
	if len(w.order) != 1 {
		b.fail(w.def.Location, pgerr.WindowingError, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column")
	}
	key, at := w.order[0], location(edge.Offset)
	domain, step := rangeTypes(key.Expr.Type.Base())
	if domain == nil {
		b.fail(at, pgerr.FeatureNotSupported, "RANGE with offset PRECEDING/FOLLOWING is not supported for column type %s", key.Expr.Type)
	}
	given := edge.Offset.Type
	if edge.Offset = b.tryCast(edge.Offset, step, types.NoTypmod, builtin.Implicit); edge.Offset == nil {
		b.fail(at, pgerr.FeatureNotSupported, "RANGE with offset PRECEDING/FOLLOWING is not supported for column type %s and offset type %s", key.Expr.Type, given)
	}
	direction := "+"
	if (edge.Kind == tree.Preceding) != key.Desc {
		direction = "-"
	}
	if key.Expr.Type.Base() == types.TimeTZ {
		key.Expr = b.operator("*", b.builtin("date_part", at, text("epoch"), key.Expr), b.implicit(unknown("1 second"), domain), at)
	}
	edge.Key = b.explicit(key.Expr, domain)
	edge.Limit = b.operator(direction, edge.Key, edge.Offset, at)
	edge.Negative = b.operator("<", edge.Offset, unknown("0"), at)
	return edge
}

// rangeTypes returns the type in which the edges of a RANGE over t are computed, and that of the offset.
func rangeTypes(t *types.Type) (domain, step *types.Type) {
	switch t {
	case types.Int2, types.Int4, types.Int8:
		return types.Int8, types.Int8
	case types.Float4, types.Float8:
		return types.Float8, types.Float8
	case types.Numeric:
		return t, t
	case types.Date, types.Timestamp:
		return types.Timestamp, types.Interval
	case types.TimestampTZ:
		return t, types.Interval
	case types.Time, types.TimeTZ, types.Interval:
		return types.Interval, types.Interval
	}
	return nil, nil
}

// fixed binds the argument of a clause that may not vary from row to row.
func (b *binder) fixed(s *scope, name string, node *pg.Node) *tree.Expr {
	e := b.exprIn(s, clause{name: name}, node)
	if slices.ContainsFunc(tree.Uses(e).List, s.local) {
		b.fail(location(e), pgerr.InvalidColumnReference, "argument of %s must not contain variables", name)
	}
	return e
}

func sameFrame(a, c tree.Frame) bool {
	return a.Unit == c.Unit && a.Exclude == c.Exclude && a.Start.Kind == c.Start.Kind && a.End.Kind == c.End.Kind &&
		tree.Equal(a.Start.Offset, c.Start.Offset) && tree.Equal(a.End.Offset, c.End.Offset)
}

// windowCall has this level compute a call over a window, and returns the column of its result.
func (b *binder) windowCall(s *scope, n *pg.FuncCall, call *tree.AggregateCall) *tree.Column {
	at := n.Location
	switch {
	case call.Distinct:
		b.fail(at, pgerr.FeatureNotSupported, "DISTINCT is not implemented for window functions")
	case len(call.Order) > 0:
		b.fail(at, pgerr.FeatureNotSupported, "aggregate ORDER BY is not implemented for window functions")
	case call.Filter != nil && call.Func.Func.Kind == builtin.KindWindow:
		b.fail(at, pgerr.FeatureNotSupported, "FILTER is not implemented for non-aggregate window functions")
	case tree.Uses(operands(call)...).Meets(&s.windowed):
		b.fail(at, pgerr.WindowingError, "window function calls cannot be nested")
	case !s.clause.windows:
		b.fail(at, pgerr.WindowingError, "window functions are not allowed in %s", s.clause.name)
	}
	for _, arg := range call.Args {
		b.noSets("window function calls", arg)
	}
	var w *window
	if n.Over.Name != "" {
		w = b.namedWindow(s, n.Over.Name, len(s.windowDefs), n.Over.Location)
	} else {
		w = b.window(s, n.Over, len(s.windowDefs))
	}
	i := slices.IndexFunc(s.windows, func(other *tree.Window) bool {
		return tree.EqualLists(other.Partition, w.partition) && tree.EqualKeys(other.Order, w.order)
	})
	if i < 0 {
		i, s.windows = len(s.windows), append(s.windows, &tree.Window{Partition: slices.Clone(w.partition), Order: slices.Clone(w.order)})
	}
	for _, other := range s.windows[i].Calls {
		if sameCall(&other.AggregateCall, call) && sameFrame(other.Frame, w.frame) {
			return other.Column
		}
	}
	call.Column = b.resultOf(call)
	s.windowed.Add(call.Column)
	s.windows[i].Calls = append(s.windows[i].Calls, &tree.WindowCall{AggregateCall: *call, Frame: w.frame})
	return call.Column
}

// orderWindows puts windows in the order in which PostgreSQL computes them, since people rely on
// the order that leaves the rows in. One whose keys were mentioned later comes earlier, and so does
// one that extends another. mentioned has the keys of the query's own clauses.
func orderWindows(windows []*tree.Window, mentioned []*tree.Expr) {
	ranks := map[*tree.Window][]int{}
	for _, w := range windows {
		mentioned = slices.Concat(mentioned, tree.KeyExprs(w.Order), w.Partition)
		for _, key := range w.Keys() {
			rank := 2 * tree.IndexOf(mentioned, key.Expr)
			if key.Desc {
				rank++
			}
			ranks[w] = append(ranks[w], rank)
		}
	}
	slices.SortStableFunc(windows, func(a, b *tree.Window) int { return slices.Compare(ranks[b], ranks[a]) })
}

// addWindows puts the level's windows, each over its sort, on top of rel.
func (b *binder) addWindows(s *scope, rel tree.Rel, order []tree.SortKey) tree.Rel {
	orderWindows(s.windows, tree.KeyExprs(order))
	var sorted []tree.SortKey
	for _, w := range s.windows {
		for i := range w.Partition {
			rel = b.settle(rel, &w.Partition[i])
		}
		for i := range w.Order {
			rel = b.settle(rel, &w.Order[i].Expr)
		}
		if keys := w.Keys(); len(keys) > len(sorted) || !tree.EqualKeys(keys, sorted[:len(keys)]) {
			rel, sorted = &tree.Sort{Input: rel, Keys: keys, ForWindow: true}, keys
		}
		w.Input, rel = rel, w
	}
	return rel
}
