// Package eval compiles bound expressions into closures over rows.
//
// Invariants:
//   - 1: a compiled expression belongs to one goroutine, and is not re-entrant.
//   - 2: an argument is evaluated only if SQL says so: CASE, COALESCE, AND and OR stop early.
//   - 3: a part that depends on no row is evaluated when a run first needs it, and again only if a setting changes.
package eval

import (
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Func computes an expression for a row.
type Func func(row []types.Value) (types.Value, error)

// Holds reports whether a condition, which may be nil, is true of a row.
func (f Func) Holds(row []types.Value) (bool, error) {
	if f == nil {
		return true, nil
	}
	v, err := f(row)
	return err == nil && v.Bool(), err
}

// A List computes several expressions.
type List []Func

// Into stores their values for a row in dst.
func (l List) Into(dst, row []types.Value) (err error) {
	for i, f := range l {
		if dst[i], err = f(row); err != nil {
			return err
		}
	}
	return nil
}

// A Run is what the expressions of one statement share.
type Run struct {
	// MadeLarge says that the compiled expressions may hold on to a large value, and so should not be kept for long.
	MadeLarge bool
	Call      *builtin.Context
	Params    []types.Value
	// Number is different in each run, and never zero.
	Number uint64
	// Subquery compiles an expression that has a query.
	Subquery func(e *tree.Expr, s Scope) Func
}

// A Scope says where the values of columns are: in the row, or else in variables.
type Scope struct {
	*Run
	// Layout has the column of each place in the row, or nil.
	Layout    []*tree.Column
	variables *variables
}

type variables struct {
	columns []*tree.Column
	values  []types.Value
	outer   *variables
}

// Over returns s for rows of another layout.
func (s Scope) Over(layout []*tree.Column) Scope {
	s.Layout = layout
	return s
}

// Declare returns s with new variables for some columns, and the place of their values.
func (s Scope) Declare(columns ...*tree.Column) (Scope, []types.Value) {
	s.variables = &variables{columns, make([]types.Value, len(columns)), s.variables}
	return s, s.variables.values
}

// Capture returns a scope with no row, in which those of the free columns that are in the row
// are variables. pass sets them.
func (s Scope) Capture(free *tree.Set) (inner Scope, pass func(row []types.Value)) {
	var columns []*tree.Column
	var places []int
	for place, c := range s.Layout {
		if free.Has(c) {
			columns, places = append(columns, c), append(places, place)
		}
	}
	inner, values := s.Over(nil).Declare(columns...)
	return inner, func(row []types.Value) {
		for i, place := range places {
			values[i] = row[place]
		}
	}
}

// Compile compiles e. It returns nil for nil.
func (s Scope) Compile(e *tree.Expr) Func {
	if e == nil {
		return nil
	}
	f, fixed := s.compile(e)
	if fixed {
		return s.once(e, f)
	}
	return f
}

// CompileList compiles each expression.
func (s Scope) CompileList(exprs []*tree.Expr) List {
	list := make(List, len(exprs))
	for i, e := range exprs {
		list[i] = s.Compile(e)
	}
	return list
}

// CompileAll compiles the condition that all of some hold. It returns nil if there are none.
func (s Scope) CompileAll(conditions []*tree.Expr) Func {
	switch list := s.CompileList(conditions); len(list) {
	case 0:
		return nil
	case 1:
		return list[0]
	default:
		return func(row []types.Value) (types.Value, error) {
			for _, f := range list {
				if v, err := f(row); err != nil || !v.Bool() {
					return v, err
				}
			}
			return types.NewBool(true), nil
		}
	}
}

func (s Scope) once(e *tree.Expr, f Func) Func {
	if e = e.Bare(); e.Op == tree.Const || e.Op == tree.Param || e.Op == tree.Omitted {
		return f
	}
	var (
		run             = s.Run
		number, changes uint64
		value           types.Value
	)
	return func(row []types.Value) (_ types.Value, err error) {
		if number != run.Number || changes != run.Call.Changes {
			if value, err = f(row); err != nil {
				return value, err
			}
			number, changes = run.Number, run.Call.Changes
		}
		return value, nil
	}
}

// compile also reports whether e has one value throughout a run.
func (s Scope) compile(e *tree.Expr) (f Func, fixed bool) {
	switch e = e.Bare(); {
	case e.Op == tree.Ref:
		return s.column(e.Column), false
	case e.Op == tree.Let:
		return s.let(e), false
	case e.Sub != nil:
		return s.Subquery(e, s), false
	}
	args, fixedArgs := make(List, len(e.Args)), make([]bool, len(e.Args))
	for i, arg := range e.Args {
		args[i], fixedArgs[i] = s.compile(arg)
	}
	fixed = e.OwnVolatility() != builtin.Volatile && !slices.Contains(fixedArgs, false)
	for i, arg := range e.Args {
		if !fixed && fixedArgs[i] {
			args[i] = s.once(arg, args[i])
		}
	}
	return s.operation(e, args), fixed
}

func (s Scope) column(c *tree.Column) Func {
	if place := slices.Index(s.Layout, c); place >= 0 {
		return func(row []types.Value) (types.Value, error) { return row[place], nil }
	}
	for v := s.variables; v != nil; v = v.outer {
		if i := slices.Index(v.columns, c); i >= 0 {
			value := &v.values[i]
			return func([]types.Value) (types.Value, error) { return *value, nil }
		}
	}
	return func([]types.Value) (types.Value, error) {
		return types.Null, fmt.Errorf("the plan has no value for column %q", c.Name)
	}
}

func (s Scope) let(e *tree.Expr) Func {
	inner, variable := s.Declare(e.Column)
	value, body := s.Compile(e.Args[0]), inner.Compile(e.Args[1])
	return func(row []types.Value) (_ types.Value, err error) {
		if variable[0], err = value(row); err != nil {
			return types.Null, err
		}
		return body(row)
	}
}

func (s Scope) operation(e *tree.Expr, args List) Func {
	switch e.Op {
	case tree.Const, tree.Omitted:
		value := e.Value
		return func([]types.Value) (types.Value, error) { return value, nil }
	case tree.Param:
		run, i := s.Run, e.Index
		return func([]types.Value) (types.Value, error) { return run.Params[i], nil }
	case tree.Call:
		return s.bounded(e.Type, call(e.Func.Func, e.Func.Call(s.Call, e.Collation), args))
	case tree.Cast:
		ctx, cast := s.Call, e.Cast
		return s.bounded(e.Type, unary(args[0], func(v types.Value) (types.Value, error) { return cast.Apply(ctx.Env, v) }))
	case tree.And, tree.Or:
		return logic(args, e.Op == tree.Or)
	case tree.Not:
		return unary(args[0], func(v types.Value) (types.Value, error) {
			if v.IsNull() {
				return v, nil
			}
			return types.NewBool(!v.Bool()), nil
		})
	case tree.IsTrue:
		return test(args[0], types.Value.Bool)
	case tree.IsNull:
		return test(args[0], types.Value.IsNull)
	case tree.AllNull:
		return test(args[0], func(v types.Value) bool { return v.IsNull() || !slices.ContainsFunc(v.Record().Fields, notNull) })
	case tree.NoneNull:
		return test(args[0], func(v types.Value) bool {
			return notNull(v) && !slices.ContainsFunc(v.Record().Fields, types.Value.IsNull)
		})
	case tree.Same:
		equal, c := e.Func.Func.Eval, e.Func.Call(s.Call, e.Collation)
		return gather(args, func(values []types.Value) (types.Value, error) {
			if values[0].IsNull() || values[1].IsNull() {
				return types.NewBool(values[0].IsNull() == values[1].IsNull()), nil
			}
			return equal(c, values)
		})
	case tree.Case:
		return choose(args)
	case tree.Coalesce:
		return coalesce(args)
	case tree.Greatest, tree.Least:
		return extreme(e, args)
	case tree.Any, tree.All:
		return gather(args, s.quantifier(e).test)
	case tree.Try:
		return try(args[0], args[1])
	}
	return gather(args, container(e))
}

// bounded checks the size of what f makes. Functions that can make far more than they are given check beforehand too.
func (s Scope) bounded(t *types.Type, f Func) Func {
	if t.Len >= 0 || t == types.Numeric {
		return f
	}
	run := s.Run
	return func(row []types.Value) (types.Value, error) {
		v, err := f(row)
		if size := v.Extent(); size >= pgerr.LargeValue && err == nil {
			run.MadeLarge, err = true, pgerr.CheckMade(size)
		}
		return v, err
	}
}

func notNull(v types.Value) bool { return !v.IsNull() }

func unary(arg Func, f func(types.Value) (types.Value, error)) Func {
	return func(row []types.Value) (types.Value, error) {
		v, err := arg(row)
		if err != nil {
			return v, err
		}
		return f(v)
	}
}

func test(arg Func, holds func(types.Value) bool) Func {
	return func(row []types.Value) (types.Value, error) {
		v, err := arg(row)
		return types.NewBool(err == nil && holds(v)), err
	}
}

// gather calls f with the values of all arguments, which it must not keep.
func gather(args List, f func(values []types.Value) (types.Value, error)) Func {
	values := make([]types.Value, len(args))
	return func(row []types.Value) (types.Value, error) {
		if err := args.Into(values, row); err != nil {
			return types.Null, err
		}
		return f(values)
	}
}

func call(f *builtin.Func, c *builtin.Call, args List) Func {
	values, compute, strict := make([]types.Value, len(args)), f.Eval, f.Strict
	return func(row []types.Value) (types.Value, error) {
		null := false
		for i, arg := range args {
			v, err := arg(row)
			if err != nil {
				return v, err
			}
			values[i], null = v, null || v.IsNull()
		}
		if null && strict {
			return types.Null, nil
		}
		return compute(c, values)
	}
}

// logic is OR if decisive is true, and AND if it is false.
func logic(args List, decisive bool) Func {
	return func(row []types.Value) (types.Value, error) {
		result := types.NewBool(!decisive)
		for _, arg := range args {
			v, err := arg(row)
			switch {
			case err != nil:
				return v, err
			case v.IsNull():
				result = v
			case v.Bool() == decisive:
				return v, nil
			}
		}
		return result, nil
	}
}

func choose(args List) Func {
	return func(row []types.Value) (types.Value, error) {
		for i := 0; i+1 < len(args); i += 2 {
			if v, err := args[i](row); err != nil {
				return v, err
			} else if v.Bool() {
				return args[i+1](row)
			}
		}
		return args[len(args)-1](row)
	}
}

func coalesce(args List) Func {
	return func(row []types.Value) (v types.Value, err error) {
		for _, arg := range args {
			if v, err = arg(row); err != nil || !v.IsNull() {
				break
			}
		}
		return v, err
	}
}

func extreme(e *tree.Expr, args List) Func {
	order := types.Order{Desc: e.Op == tree.Greatest, Collation: e.Collation}
	return gather(args, func(values []types.Value) (types.Value, error) {
		return slices.MinFunc(values, func(a, b types.Value) int { return e.Type.CompareIn(a, b, order) }), nil
	})
}

func try(first, fallback Func) Func {
	return func(row []types.Value) (types.Value, error) {
		v, err := first(row)
		if err != nil && BadData(err) {
			return fallback(row)
		}
		return v, err
	}
}

// BadData reports whether err is a complaint about a value: one of the classes 22 and 23.
func BadData(err error) bool {
	class := pgerr.From(err).Code[:2]
	return class == "22" || class == "23"
}
