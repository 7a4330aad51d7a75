package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// aggregateHints are the attributes that only offer faster ways to the same result.
var aggregateHints = option.OneOf("parallel", "sortop", "sspace", "combinefunc", "finalfunc_modify", "msspace", "mfinalfunc_modify")

// aggregateSteps are the attributes that define the result. Those that begin with m define it again, for moving frames.
var aggregateSteps = option.OneOf("basetype", "sfunc", "stype", "finalfunc", "initcond", "msfunc", "minvfunc", "mstype", "mfinalfunc", "minitcond")

func (s *Session) createAggregate(ctx context.Context, n *pg.DefineStmt) error {
	h, err := s.newHeader(ctx, n.Defnames)
	if err != nil {
		return err
	}
	f := &catalog.Function{Header: h, Kind: 'a', Language: "internal", Body: "aggregate_dummy", Volatility: 'i', Parallel: 'u', Cost: 1, Aggregate: &catalog.Aggregate{}}
	f.ACL = s.view.InitialACL(f)
	options := map[string]*pg.DefElem{}
	for _, node := range n.Definition {
		name := strings.TrimSuffix(node.GetDefElem().Defname, "1")
		if options[name] = node.GetDefElem(); !aggregateHints(name) && !aggregateSteps(name) {
			return pgerr.Unsupported("the aggregate attribute %s", name)
		}
	}
	var params []*pg.Node
	switch base := options["basetype"]; {
	case options["sfunc"] == nil || options["stype"] == nil || n.Oldstyle != (base != nil):
		return invalidFunction("an aggregate must have sfunc, stype and either arguments or basetype")
	case !n.Oldstyle && n.Args[1].GetInteger().Ival >= 0:
		return pgerr.Unsupported("defining an ordered-set aggregate")
	case !n.Oldstyle:
		params = n.Args[0].GetList().GetItems()
	case !strings.EqualFold(option.Text(base), "any"):
		params = []*pg.Node{{Node: &pg.Node_FunctionParameter{FunctionParameter: &pg.FunctionParameter{ArgType: optionType(base), Mode: pg.FunctionParameterMode_FUNC_PARAM_IN}}}}
	}
	if err := s.defineParams(ctx, f, params); err != nil {
		return err
	}
	if err := s.defineSteps(f, options); err != nil {
		return err
	}
	if err := s.defineSlidingSteps(f, options); err != nil {
		return err
	}
	return s.storeFunction(ctx, f, n.Replace)
}

func (s *Session) defineSlidingSteps(f *catalog.Function, options map[string]*pg.DefElem) error {
	own := map[string]*pg.DefElem{}
	for name, opt := range options {
		if rest, ok := strings.CutPrefix(name, "m"); ok && aggregateSteps(name) {
			own[rest] = opt
		}
	}
	if len(own) == 0 {
		return nil
	}
	if own["stype"] == nil || own["sfunc"] == nil || own["invfunc"] == nil {
		return invalidFunction("a moving aggregate must have mstype, msfunc and minvfunc")
	}
	sliding := *f
	sliding.Aggregate = &catalog.Aggregate{}
	if err := s.defineSteps(&sliding, own); err != nil {
		return err
	}
	if sliding.Result != f.Result {
		return invalidFunction("moving-aggregate implementation returns another type than the plain implementation")
	}
	f.Aggregate.Sliding, f.Uses = sliding.Aggregate, append(f.Uses, sliding.Uses...)
	return nil
}

func optionType(opt *pg.DefElem) *pg.TypeName {
	if name := opt.Arg.GetTypeName(); name != nil {
		return name
	}
	return &pg.TypeName{Names: []*pg.Node{pg.MakeStrNode(option.Text(opt))}, Location: -1}
}

func (s *Session) defineSteps(f *catalog.Function, options map[string]*pg.DefElem) error {
	state, _, err := s.view.ResolveType(optionType(options["stype"]))
	if err != nil {
		return err
	}
	if err := s.defineResult(f, optionType(options["stype"])); err != nil {
		return err
	}
	a, args := f.Aggregate, []*types.Type{state}
	for _, input := range f.Inputs() {
		args = append(args, s.view.TypeByOID(input))
	}
	step, err := s.findStep(options["sfunc"], args)
	if err != nil {
		return err
	}
	if !builtin.IsPolymorphic(step.Result) && !step.Result.Is(state) {
		return pgerr.New(pgerr.DatatypeMismatch, "return type of transition function %s is not %s", step.Name, state)
	}
	a.State, a.Transition, f.Uses = state.OID, stepOf(step), []catalog.Ref{{OID: state.OID}, {OID: step.OID}}
	if opt := options["invfunc"]; opt != nil {
		inverse, err := s.findStep(opt, args)
		if err != nil {
			return err
		}
		if !inverse.Result.Is(step.Result) {
			return pgerr.New(pgerr.DatatypeMismatch, "return type of inverse transition function %s is not %s", inverse.Name, state)
		}
		if inverse.Strict != step.Strict {
			return invalidFunction("strictness of aggregate's forward and inverse transition functions must match")
		}
		a.Inverse, f.Uses = stepOf(inverse), append(f.Uses, catalog.Ref{OID: inverse.OID})
	}
	if initial := options["initcond"]; initial != nil {
		if a.Initial = new(option.Text(initial)); !builtin.IsPolymorphic(state) {
			_, err = state.Parse(s.tables.Env, *a.Initial, types.NoTypmod)
		}
	} else if step.Strict && (len(args) < 2 || !args[1].Is(state)) {
		err = invalidFunction("must not omit initial value when transition function is strict and transition type is not compatible with input type")
	}
	if err != nil || options["finalfunc"] == nil {
		return err
	}
	if step, err = s.findStep(options["finalfunc"], args[:1]); err == nil {
		a.Final, f.Result, f.Uses = stepOf(step), step.Result.OID, append(f.Uses, catalog.Ref{OID: step.OID})
	}
	return err
}

func stepOf(f *builtin.Func) catalog.Step {
	if f.OID >= catalog.FirstUserOID {
		return catalog.Step{OID: f.OID}
	}
	return catalog.Step{Builtin: f.Name}
}

// findStep finds a plain function that takes values of some types as they are.
func (s *Session) findStep(opt *pg.DefElem, args []*types.Type) (*builtin.Func, error) {
	name, err := s.view.NameFrom(catalog.Strings(optionType(opt).Names)...)
	if err != nil {
		return nil, err
	}
	defined, err := s.view.FindFunctions(name)
	if err != nil {
		return nil, err
	}
	var candidates []*builtin.Func
	if name.Schema == "" || name.Schema == "pg_catalog" {
		candidates = slices.Clone(s.functions.Named(name.Name))
	}
	for _, f := range defined {
		declared, err := s.sql.Routine(f)
		if err != nil {
			return nil, err
		}
		if s.view.Check(f, catalog.Execute) == nil {
			candidates = append(candidates, declared)
		}
	}
	takes := func(param, arg *types.Type) bool {
		return param.Is(arg.Base()) || param.Is(arg) || builtin.IsPolymorphic(param) || param == types.Text && arg == types.Varchar
	}
	if f := first(candidates, func(f *builtin.Func) bool {
		return f.Eval != nil && f.Kind == builtin.KindFunction && slices.EqualFunc(f.Args, args, takes)
	}); f != nil {
		return f, nil
	}
	return nil, pgerr.New(pgerr.UndefinedFunction, "function %s does not exist", builtin.Request{Name: name.String(), Args: args})
}
