package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// subquery compiles an expression that has a query. One that uses no outer column runs once.
func (in *Instance) subquery(e *tree.Expr, s eval.Scope) eval.Func {
	free := e.Sub.Free()
	inner, pass := s.Capture(free)
	op, kept := in.query(&e.Sub.Query, inner), freshnessOf(free)
	if e.Op == tree.Some {
		m := in.membership(e, s, op, kept)
		return func(row Row) (types.Value, error) {
			pass(row)
			return m.test(row)
		}
	}
	var value types.Value
	compute := func() (err error) {
		switch e.Op {
		case tree.Exists:
			value, err = exists(op)
		case tree.Scalar:
			value, err = only(op)
		default:
			value, err = collect(op, e.Sub.Exprs[0].Type.Is(e.Type))
		}
		return err
	}
	result := func(row Row) (types.Value, error) {
		pass(row)
		err := kept.refresh(in, compute)
		return value, err
	}
	if !kept.correlated || e.Sub.Volatile() || slices.ContainsFunc(free.List, func(c *tree.Column) bool { return c.Type.Category == types.CategoryPseudo }) {
		return result
	}
	return in.remembered(result, s, free.List, e.Type)
}

// remembered returns a function that calls f once in a run for each set of values of some columns, as far as that proves worth while.
func (in *Instance) remembered(f eval.Func, s eval.Scope, columns []*tree.Column, t *types.Type) eval.Func {
	// Each hit earns room for more results.
	const firstRoom, mostBytes = 1024, 8 << 20
	var (
		known, outer, values = in.newTable([]*types.Type{types.Bytea}, []*types.Type{t}), s.CompileList(tree.Refs(columns)), make(Row, len(columns))
		entry                = make(Row, 2)
		key                  []byte
		run                  uint64
		room, bytes          int
	)
	return func(row Row) (types.Value, error) {
		if run != in.Number {
			known.Reset()
			run, room, bytes = in.Number, firstRoom, 0
			return f(row) // Many are evaluated only once.
		}
		if err := outer.Into(values, row); err != nil {
			return types.Null, err
		}
		// Stored forms are compared, since values that are equal, such as 1.0 and 1.00, may give different results.
		key = key[:0]
		for i, c := range columns {
			key = c.Type.AppendFramed(key, values[i])
		}
		entry[0] = types.NewBytes(key)
		if i := known.Find(entry); i != rows.None {
			room += 2
			return known.At(i)[1], known.Err()
		}
		v, err := f(row)
		if err != nil || room == 0 || bytes > mostBytes {
			return v, err
		}
		entry[0], entry[1] = entry[0].Clone(), v
		room, bytes = room-1, bytes+rows.Size(entry)
		return v, known.Add(entry)
	}
}

func exists(op operator) (types.Value, error) {
	if err := op.open(); err != nil {
		return types.Null, err
	}
	batch, err := op.next(1)
	return types.NewBool(len(batch) > 0), err
}

func only(op operator) (v types.Value, err error) {
	if err := op.open(); err != nil {
		return v, err
	}
	for seen := 0; ; {
		batch, err := op.next(2 - seen)
		if err != nil || len(batch) == 0 {
			return v, err
		}
		if v, seen = batch[0][0], seen+len(batch); seen > 1 {
			return v, pgerr.New(pgerr.CardinalityViolation, "more than one row returned by a subquery used as an expression")
		}
	}
}

// collect returns the values of op as an array. If they are arrays themselves, it stacks them.
func collect(op operator, stack bool) (types.Value, error) {
	var elems []types.Value
	size := 0
	err := drain(op, func(row Row) error {
		switch err := pgerr.Count(&size, row[0].Size()); {
		case err != nil:
			return err
		case stack && row[0].IsNull():
			return pgerr.New(pgerr.NullValueNotAllowed, "cannot accumulate null arrays")
		case stack && len(row[0].Array().Dims) == 0:
			return pgerr.New(pgerr.ArraySubscriptError, "cannot accumulate empty arrays")
		}
		elems = append(elems, row[0])
		return nil
	})
	if err == nil && stack {
		return eval.Stack(elems)
	}
	return types.NewList(elems), err
}

// A membership finds whether a test holds for some row of a subquery.
type membership struct {
	in        *Instance
	op        operator
	kept      freshness
	condition eval.Func
	variables Row

	// A subquery that runs once is kept. If the test is made of equalities, all has its keys, and
	// partial those of them with a NULL. Otherwise all is nil, and partial has its rows.
	all         *rows.Table
	partial     *rows.Store
	keyTypes    []*types.Type
	left, right eval.List
	key, entry  Row
}

func (in *Instance) membership(e *tree.Expr, s eval.Scope, op operator, kept freshness) *membership {
	m := &membership{in: in, op: op, kept: kept}
	inner, variables := s.Declare(e.Sub.Columns...)
	m.condition, m.variables = inner.Compile(e.Args[0]), variables
	if kept.correlated {
		return m
	}
	var keyTypes []*types.Type
	own, terms := tree.SetOf(e.Sub.Columns...), e.Args[0].Split(tree.And)
	if !slices.ContainsFunc(terms, func(t *tree.Expr) bool {
		return t.Comparison() != builtin.Equal || t.KeyType() == nil || tree.Uses(t.Args[0]).Meets(own) || !tree.Uses(t.Args[1]).Within(own)
	}) {
		for _, t := range terms {
			keyTypes = append(keyTypes, t.KeyType())
			m.left, m.right = append(m.left, s.Compile(t.Args[0])), append(m.right, s.Over(e.Sub.Columns).Compile(t.Args[1]))
		}
	}
	if m.key = make(Row, len(keyTypes)); len(keyTypes) > 0 {
		m.all, m.partial, m.entry = in.newTable(keyTypes, nil), in.newStore(keyTypes), make(Row, len(keyTypes))
		m.keyTypes = keyTypes
	} else {
		m.partial = in.newStore(columnTypes(e.Sub.Columns))
	}
	return m
}

func (m *membership) load() error {
	if m.partial.Reset(); m.all == nil {
		return drain(m.op, m.partial.Add)
	}
	m.all.Reset()
	return drain(m.op, func(row Row) error {
		if err := m.right.Into(m.entry, row); err != nil {
			return err
		}
		_, added, err := m.all.Intern(m.entry)
		if err == nil && added && hasNull(m.entry) {
			err = m.partial.Add(m.entry)
		}
		return err
	})
}

func (m *membership) test(row Row) (types.Value, error) {
	if m.kept.correlated {
		return m.search(m.op, 1, row)
	}
	if err := m.kept.refresh(m.in, m.load); err != nil {
		return types.Null, err
	}
	if m.all == nil {
		return m.search(&storeScan{in: m.in, store: m.partial}, batchSize, row)
	}
	if m.all.Len() == 0 {
		return types.NewBool(false), nil
	}
	if err := m.left.Into(m.key, row); err != nil {
		return types.Null, err
	}
	if hasNull(m.key) {
		return m.undecided(&m.all.Store)
	}
	if m.all.Find(m.key) != rows.None {
		return types.NewBool(true), nil
	}
	if err := m.all.Err(); err != nil {
		return types.Null, err
	}
	return m.undecided(m.partial)
}

// undecided returns NULL if some row differs from the key only where one of them is NULL, and else false.
func (m *membership) undecided(candidates *rows.Store) (types.Value, error) {
	for i := range candidates.Len() {
		other, differs := candidates.At(i), false
		for j, t := range m.keyTypes {
			differs = differs || !other[j].IsNull() && !m.key[j].IsNull() && t.Compare(m.key[j], other[j], nil) != 0
		}
		if err := m.in.tick(); err != nil {
			return types.Null, err
		}
		if !differs {
			return types.Null, candidates.Err()
		}
	}
	return types.NewBool(false), candidates.Err()
}

func (m *membership) search(op operator, limit int, row Row) (types.Value, error) {
	result, c := types.NewBool(false), cursor{input: op}
	if err := c.open(); err != nil {
		return result, err
	}
	for {
		candidate, ok, err := c.take(limit)
		if !ok {
			return result, err
		}
		copy(m.variables, candidate)
		if v, err := m.condition(row); err != nil || v.Bool() {
			return v, err
		} else if v.IsNull() {
			result = v
		}
	}
}
