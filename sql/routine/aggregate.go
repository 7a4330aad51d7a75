package routine

import (
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// steps are an aggregate's functions, resolved for one call.
type steps struct {
	transition, inverse, final *step
	initial                    types.Value
}

type step struct {
	*builtin.Func
	call *builtin.Call
}

func (r *Runtime) resolveStep(c *builtin.Call, s catalog.Step, args []*types.Type) (*step, error) {
	request := builtin.Request{Name: s.Builtin, Args: args}
	if f := catalog.Get[*catalog.Function](r.session.View().Snapshot, s.OID); f != nil {
		declared := r.Declare(f, false)
		request.Schema, request.Name, request.Extra = declared.Schema, f.Name, []*builtin.Func{declared}
	}
	match, err := c.Registry.ResolveFunc(request)
	if err != nil {
		return nil, err
	}
	return &step{match.Func, match.Call(c.Context, c.Collation)}, nil
}

func (r *Runtime) resolveSteps(c *builtin.Call, f *catalog.Function, a *catalog.Aggregate) (s *steps, err error) {
	if s, ok := c.Cache.(*steps); ok {
		return s, nil
	}
	// A polymorphic state takes its type from the arguments, as a result would.
	asResult := r.Declare(f, false)
	asResult.Result = r.typeOf(a.State)
	match, err := c.Registry.ResolveFunc(builtin.Request{Schema: asResult.Schema, Name: f.Name, Args: c.Args, Extra: []*builtin.Func{asResult}})
	if err != nil {
		return nil, err
	}
	s, state := &steps{}, []*types.Type{match.Result}
	if s.transition, err = r.resolveStep(c, a.Transition, slices.Concat(state, c.Args)); err != nil {
		return nil, err
	}
	if a.Inverse != (catalog.Step{}) {
		if s.inverse, err = r.resolveStep(c, a.Inverse, slices.Concat(state, c.Args)); err != nil {
			return nil, err
		}
	}
	if a.Final != (catalog.Step{}) {
		if s.final, err = r.resolveStep(c, a.Final, state); err != nil {
			return nil, err
		}
	}
	if a.Initial != nil {
		if s.initial, err = match.Result.Parse(c.Env, *a.Initial, types.NoTypmod); err != nil {
			return nil, err
		}
	}
	c.Cache = s
	return s, nil
}

// A fold is the state of a defined aggregate over one group.
type fold struct {
	*steps
	err   error
	state types.Value
	// empty says that there is no initial value, and no row has taken its place.
	empty bool
	// rows counts those that the state stands for.
	rows int
}

func (r *Runtime) aggregate(f *catalog.Function) *builtin.Aggregate {
	return &builtin.Aggregate{New: r.folding(f, f.Aggregate), NewSliding: r.folding(f, f.Aggregate.Sliding)}
}

func (r *Runtime) folding(f *catalog.Function, a *catalog.Aggregate) func(*builtin.Call) builtin.Accumulator {
	if a == nil {
		return nil
	}
	return func(c *builtin.Call) builtin.Accumulator {
		s, err := r.resolveSteps(c, f, a)
		if err != nil {
			return &fold{err: err}
		}
		return &fold{steps: s, state: s.initial, empty: s.initial.IsNull()}
	}
}

func (f *fold) Add(_ *builtin.Call, args []types.Value) error {
	switch {
	case f.err != nil:
		return f.err
	case !f.transition.Strict:
	case slices.ContainsFunc(args, types.Value.IsNull):
		return nil
	case f.empty:
		f.state, f.empty, f.rows = args[0].Clone(), false, 1
		return nil
	case f.state.IsNull():
		return nil
	}
	f.rows++
	return f.apply(f.transition, args)
}

func (f *fold) apply(s *step, args []types.Value) error {
	state, err := s.Eval(s.call, append([]types.Value{f.state}, args...))
	f.state = state.Clone()
	return err
}

func (f *fold) Remove(_ *builtin.Call, args []types.Value) (bool, error) {
	switch {
	case f.err != nil || f.inverse == nil:
		return false, f.err
	case f.inverse.Strict && slices.ContainsFunc(args, types.Value.IsNull):
		return true, nil
	case f.state.IsNull():
		return false, nil
	case f.rows == 1:
		f.state, f.empty, f.rows = f.initial, f.initial.IsNull(), 0
		return true, nil
	}
	f.rows--
	err := f.apply(f.inverse, args)
	return !f.state.IsNull(), err
}

func (f *fold) Result(*builtin.Call) (types.Value, error) {
	if f.err != nil || f.final == nil || f.final.Strict && f.state.IsNull() {
		return f.state, f.err
	}
	return f.final.Eval(f.final.call, []types.Value{f.state})
}
