package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// mostLookups is how often a run has just the rows with one key computed, before it takes them all.
const mostLookups = 16

// A virtualScan reads computed rows. Under a filter that equates a column with a value, it yields few besides those that match.
type virtualScan struct {
	*fetcher
	column *tree.Column
	value  eval.Func

	// These last for one run.
	opens  int
	all    []Row
	loaded bool
	byKey  map[virtualKey][]Row

	pending []Row
}

// A virtualKey is an OID or a name.
type virtualKey struct {
	oid  types.OID
	name string
}

// filtered compiles the input of a filter.
func (in *Instance) filtered(r *tree.Filter, s eval.Scope) (operator, layout) {
	if scan, ok := r.Input.(*tree.Scan); ok && scan.Table.Virtual && scan.Remote == nil && in.counts == nil {
		return in.virtual(scan, r.Conditions, s)
	}
	return in.compile(r.Input, s)
}

func (in *Instance) virtual(r *tree.Scan, conditions []*tree.Expr, s eval.Scope) (operator, layout) {
	v := &virtualScan{fetcher: in.newFetcher(r, s)}
	if column, value := lookupIn(r, conditions); column != nil {
		v.column, v.value = column, s.Compile(value)
	}
	in.holders = append(in.holders, v)
	return &generator{in: in, start: v.start, fill: v.fill, out: in.newBuffer(len(v.columns))}, v.columns
}

// lookupIn picks an equality to find rows by: best on one of the relation's Lookups, and else with an outer row.
func lookupIn(r *tree.Scan, conditions []*tree.Expr) (column *tree.Column, value *tree.Expr) {
	own := tree.Output(r)
	for _, e := range conditions {
		if e.Op != tree.Call || e.Comparison() != builtin.Equal {
			continue
		}
		for side := range 2 {
			ref, other := e.Args[side].Bare(), e.Args[1-side]
			if ref.Op != tree.Ref || !own.Has(ref.Column) || tree.Uses(other).Meets(own) || other.Volatile() || other.HasSubquery() {
				continue
			}
			switch t, of := ref.Column.Type, other.Type; {
			case t == types.Oid && of != types.Oid, t == types.Name && of != types.Name && of != types.Text, t != types.Oid && t != types.Name:
			case slices.Contains(r.Table.Lookups, ref.Column.Num):
				return ref.Column, other
			case column == nil && len(tree.Uses(other).List) > 0:
				column, value = ref.Column, other
			}
		}
	}
	return column, value
}

// Reset implements holder.
func (v *virtualScan) Reset() { v.opens, v.all, v.loaded, v.byKey, v.pending = 0, nil, false, nil, nil }

func (v *virtualScan) keyOf(value types.Value) virtualKey {
	if v.column.Type == types.Oid {
		return virtualKey{oid: value.OID()}
	}
	return virtualKey{name: value.Text()}
}

func (v *virtualScan) start() (err error) {
	key, keyed := types.Null, v.column != nil
	if v.opens++; keyed {
		// If the value fails, the filter says so once a row needs it.
		key, err = v.value(nil)
		keyed = err == nil
	}
	switch {
	case keyed && key.IsNull():
		v.pending = nil
		return nil
	case keyed && v.opens <= mostLookups && slices.Contains(v.Table.Lookups, v.column.Num):
		v.pending, err = v.in.session.Virtual(v.Table, v.column.Num, key)
		return err
	case !v.loaded:
		if v.all, err = v.in.session.Virtual(v.Table, 0, types.Null); err != nil {
			return err
		}
		v.loaded = true
	}
	if v.pending = v.all; !keyed || v.opens == 1 {
		return nil
	}
	if v.byKey == nil {
		v.byKey = map[virtualKey][]Row{}
		for _, row := range v.all {
			own := v.keyOf(row[v.column.Num-1])
			v.byKey[own] = append(v.byKey[own], row)
		}
	}
	v.pending = v.byKey[v.keyOf(key)]
	return nil
}

func (v *virtualScan) fill(out Row, _ int) (bool, error) {
	if len(v.pending) == 0 {
		return false, nil
	}
	v.lay(out, v.pending[0], nil)
	v.pending = v.pending[1:]
	return true, nil
}
