package exec

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/exec/eval"
	"github.com/spandreldb/spandrel/sql/exec/rows"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A generator yields the rows that a function fills in, one at a time.
type generator struct {
	in    *Instance
	start func() error
	// fill reports whether there was another row.
	fill func(out Row, limit int) (bool, error)
	// skip, if set, may pass over up to so many rows more cheaply, and returns how many it did. So many after them are wanted.
	skip func(rows, wanted int64) (int64, error)
	// reads says that fill reads tables.
	reads bool
	// sized ends a batch early if its values are large.
	sized bool
	done  bool
	out   *buffer
}

// unbounded reports whether any of the columns can hold large values.
func unbounded(columns layout) bool {
	return slices.ContainsFunc(columns, func(c *tree.Column) bool {
		return c.Type.Len < 0 && (c.Typmod < 0 || c.Type.Elem != nil) && c.Type != types.Numeric
	})
}

func (g *generator) open() error {
	g.done = false
	return g.start()
}

func (g *generator) next(limit int) ([]Row, error) {
	if g.out.n = 0; g.reads {
		defer endRead(g.in.beginRead())
	}
	for bytes := 0; !g.done && g.out.n < limit && bytes < batchBytes; {
		row := g.out.add()
		ok, err := g.fill(row, limit)
		if g.sized && ok {
			bytes += rows.Size(row)
		}
		if err == nil {
			err = g.in.tick()
		}
		if err != nil {
			return nil, err
		}
		if !ok {
			g.done = true
			g.out.n--
		}
	}
	return g.out.rows(), nil
}

func (in *Instance) values(r *tree.Values, s eval.Scope) operator {
	// A row of constants, as in a long INSERT, is not worth compiling.
	compiled := make([]eval.List, len(r.Rows))
	for i, row := range r.Rows {
		if slices.ContainsFunc(row, func(e *tree.Expr) bool { return e.Op != tree.Const }) {
			compiled[i] = s.CompileList(row)
		}
	}
	at := 0
	return &generator{
		in: in, out: in.newBuffer(len(r.Columns)),
		start: func() error {
			at = 0
			return nil
		},
		fill: func(out Row, _ int) (bool, error) {
			if at == len(r.Rows) {
				return false, nil
			}
			if at++; compiled[at-1] != nil {
				return true, compiled[at-1].Into(out, nil)
			}
			for i, e := range r.Rows[at-1] {
				out[i] = e.Value
			}
			return true, nil
		},
	}
}

// A setCall is one call in a tree.Functions.
type setCall struct {
	tree.FunctionCall
	start func() (builtin.Iterator, error)
	// iterator is nil once the set has ended.
	iterator builtin.Iterator
	// record is what the query takes the results to be, if it expands them.
	record *types.Type
}

func (in *Instance) setCall(c tree.FunctionCall, s eval.Scope) setCall {
	call := setCall{FunctionCall: c, start: startSet(c.Expr, s)}
	if c.Once {
		call.start = in.replayed(call.start, c.Expr.Type)
	}
	if c.Expand {
		fields := make([]types.Field, len(c.Columns))
		for i, column := range c.Columns {
			fields[i].Type = column.Type
		}
		call.record = types.RecordOf(fields)
	}
	return call
}

// replayed returns a start that begins the set once in a run, and after that repeats its values.
func (in *Instance) replayed(start func() (builtin.Iterator, error), t *types.Type) func() (builtin.Iterator, error) {
	var (
		store  = in.newStore([]*types.Type{t})
		begun  freshness
		source builtin.Iterator
	)
	return func() (builtin.Iterator, error) {
		at := 0
		err := begun.refresh(in, func() (err error) {
			store.Reset()
			source, err = start()
			return err
		})
		return func() (types.Value, bool, error) {
			if at == store.Len() && source != nil {
				v, ok, err := source()
				if !ok {
					source = nil
					return v, false, err
				}
				at++
				return v, true, store.Add(Row{v})
			}
			if at == store.Len() {
				return types.Null, false, nil
			}
			at++
			return store.At(at - 1)[0], true, store.Err()
		}, err
	}
}

// startSet returns what begins the set of values of e. That is nil for an empty one.
func startSet(e *tree.Expr, s eval.Scope) func() (builtin.Iterator, error) {
	if !e.ReturnsSet() {
		value := s.Compile(e)
		return func() (builtin.Iterator, error) {
			v, err := value(nil)
			taken := 0
			return func() (types.Value, bool, error) {
				taken++
				return v, taken == 1, nil
			}, err
		}
	}
	args, values, call := s.CompileList(e.Args), make(Row, len(e.Args)), e.Func.Call(s.Call, e.Collation)
	return func() (builtin.Iterator, error) {
		if err := args.Into(values, nil); err != nil || e.Func.Func.Strict && slices.ContainsFunc(values, types.Value.IsNull) {
			return nil, err
		}
		return e.Func.Func.Rows(call, values)
	}
}

// fill stores the next result in out, or NULL if there is none.
func (c *setCall) fill(out Row) (ok bool, err error) {
	clear(out)
	if c.iterator == nil {
		return false, nil
	}
	v, ok, err := c.iterator()
	switch {
	case err != nil || !ok:
		c.iterator = nil
	case !c.Expand:
		out[0] = v
	case !v.IsNull():
		err = eval.CheckRecord(v, c.record)
		copy(out, v.Record().Fields)
	}
	return ok, err
}

func (in *Instance) functions(r *tree.Functions, s eval.Scope) (operator, layout) {
	var columns layout
	calls := make([]setCall, len(r.Calls))
	for i, c := range r.Calls {
		calls[i], columns = in.setCall(c, s), append(columns, c.Columns...)
	}
	if r.Ordinality != nil {
		columns = append(columns, r.Ordinality)
	}
	var count int64
	return &generator{
		in: in, out: in.newBuffer(len(columns)), sized: unbounded(columns),
		start: func() (err error) {
			count = 0
			for i := 0; i < len(calls) && err == nil; i++ {
				calls[i].iterator, err = calls[i].start()
			}
			return err
		},
		fill: func(out Row, _ int) (more bool, _ error) {
			for i := range calls {
				width := len(calls[i].Columns)
				ok, err := calls[i].fill(out[:width])
				if err != nil {
					return false, err
				}
				out, more = out[width:], more || ok
			}
			if count++; r.Ordinality != nil {
				out[0] = types.NewInt(count)
			}
			return more, nil
		},
	}, columns
}
