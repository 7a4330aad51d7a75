package builtin

import (
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// Request is a call as it was written.
type Request struct {
	// Schema is empty for an unqualified name, which finds the functions of pg_catalog.
	Schema, Name string
	// Args has Unknown for a string literal, a NULL or an untyped parameter.
	Args []*types.Type
	// Names are those of the last arguments, if they were passed by name.
	Names []string
	// Variadic says that VARIADIC was written before the last argument.
	Variadic bool
	// Extra holds the user's functions of this name, in the order of the search path.
	Extra []*Func
	// Ahead is how many of those the path puts before the built-in ones.
	Ahead int
}

// Match is the overload that a call means, with its polymorphic types resolved.
type Match struct {
	Func *Func
	// Params are what the implementation receives, in order.
	Params []Param
	// Result is RecordOf the columns, if Func has several.
	Result *types.Type

	registry *Registry
	packed   bool
}

// Param says where one argument of the implementation comes from.
type Param struct {
	// Type is what to cast it to, implicitly. For a parameter of type Any it is the type that was given.
	Type *types.Type
	// Arg is an index into Request.Args, or -1 to use Default, which is SQL text.
	Arg     int
	Default string
	// Pack says to cast Args[Arg:] to Type.Elem, and pass them as one array.
	Pack bool
}

// Call returns the state for running m in one session.
func (m *Match) Call(ctx *Context, collation *types.Collation) *Call {
	c := &Call{Context: ctx, Registry: m.registry, Result: m.Result, Collation: collation, Packed: m.packed}
	for _, p := range m.Params {
		c.Args = append(c.Args, p.Type)
	}
	return c
}

// candidate is a function laid over the arguments of a request.
type candidate struct {
	f *Func
	// declared and position give, for each argument, the type and index of its parameter.
	declared  []*types.Type
	position  []int
	spread    bool
	ambiguous bool
}

const castHint = "You might need to add explicit type casts."

// ResolveFunc chooses the function, aggregate or procedure that a call means. If there is none, the
// code is UndefinedFunction, and the binder may try the name as a cast or a field.
func (r *Registry) ResolveFunc(q Request) (*Match, error) {
	var candidates []candidate
	for _, f := range q.Extra[:q.Ahead] {
		candidates = addCandidate(candidates, f, q)
	}
	for _, f := range r.funcsByName[q.Name] {
		// The functions of citext are in whichever schema the extension is.
		visible := f.Schema == q.Schema || q.Schema == "" && f.Schema == "pg_catalog"
		if f.generic() {
			visible = q.Schema != "pg_catalog"
		}
		if f = f.instance(q.Args); f != nil && visible {
			candidates = addCandidate(candidates, f, q)
		}
	}
	for _, f := range q.Extra[q.Ahead:] {
		candidates = addCandidate(candidates, f, q)
	}
	switch best := r.choose(candidates, q.Args); {
	case len(best) == 0:
		return nil, pgerr.New(pgerr.UndefinedFunction, "function %s does not exist", q).
			WithHint("No function matches the given name and argument types. " + castHint)
	case len(best) > 1 || best[0].ambiguous:
		return nil, pgerr.New(pgerr.AmbiguousFunction, "function %s is not unique", q).
			WithHint("Could not choose a best candidate function. " + castHint)
	default:
		return r.match(best[0], q)
	}
}

// String returns the call's name and types, as messages give them.
func (q Request) String() string {
	args := make([]string, len(q.Args))
	for i, t := range q.Args {
		args[i] = t.String()
		if named := i - len(q.Args) + len(q.Names); named >= 0 {
			args[i] = q.Names[named] + " => " + args[i]
		}
	}
	return strings.TrimPrefix(q.Schema+"."+q.Name, ".") + "(" + strings.Join(args, ", ") + ")"
}

// ResolveOperator chooses an operator. left is nil for a prefix operator.
func (r *Registry) ResolveOperator(name string, left, right *types.Type) (*Match, error) {
	q := Request{Args: []*types.Type{right}}
	if left != nil {
		q.Args = []*types.Type{left, right}
	}
	candidates := make([]candidate, 0, len(r.operatorsByName[name]))
	for _, f := range r.operatorsByName[name] {
		if f = f.instance(q.Args); f != nil && len(f.Args) == len(q.Args) {
			candidates = append(candidates, candidate{f: f, declared: f.Args, position: operandPositions[:len(f.Args)]})
		}
	}
	var best []candidate
	if left != nil && left.Is(types.Unknown) != right.Is(types.Unknown) {
		known := left
		if left.Is(types.Unknown) {
			known = right
		}
		best = exact(candidates, []*types.Type{known.Base(), known.Base()})
	}
	if best == nil {
		best = r.choose(candidates, q.Args)
	}
	if len(best) == 1 {
		return r.match(best[0], q)
	}
	text := name + " " + right.String()
	if left != nil {
		text = left.String() + " " + text
	}
	if len(best) == 0 {
		return nil, pgerr.New(pgerr.UndefinedFunction, "operator does not exist: %s", text).
			WithHint("No operator matches the given name and argument types. " + castHint)
	}
	return nil, pgerr.New(pgerr.AmbiguousFunction, "operator is not unique: %s", text).
		WithHint("Could not choose a best candidate operator. " + castHint)
}

var operandPositions = []int{0, 1}

// addCandidate adds f if it takes the request's arguments and no earlier candidate hides it.
func addCandidate(candidates []candidate, f *Func, q Request) []candidate {
	c, ok := layOver(f, q)
	if !ok {
		return candidates
	}
	for i, old := range candidates {
		if !slices.EqualFunc(old.declared, c.declared, (*types.Type).Is) {
			continue
		}
		if old.f.Schema == f.Schema && old.spread == c.spread {
			candidates[i].ambiguous = true
		} else if old.f.Schema == f.Schema && old.spread {
			candidates[i] = c
		}
		return candidates
	}
	return append(candidates, c)
}

func layOver(f *Func, q Request) (candidate, bool) {
	c := candidate{f: f, spread: f.Variadic && !q.Variadic && len(q.Args) >= len(f.Args)}
	if len(q.Args) > len(f.Args) && !c.spread || c.spread && len(q.Names) > 0 {
		return c, false
	}
	positional := len(q.Args) - len(q.Names)
	for i := range q.Args {
		p := min(i, len(f.Args)-1)
		if i >= positional {
			if p = slices.Index(f.ArgNames, q.Names[i-positional]); p < 0 || slices.Contains(c.position, p) {
				return c, false
			}
		}
		t := f.Args[p]
		if c.spread && p == len(f.Args)-1 {
			t = variadicElem(t)
		}
		c.declared, c.position = append(c.declared, t), append(c.position, p)
	}
	for p := range len(f.Args) - len(f.Defaults) {
		if !slices.Contains(c.position, p) {
			return c, false
		}
	}
	return c, true
}

func variadicElem(t *types.Type) *types.Type {
	switch t {
	case types.Any:
		return t
	case types.AnyArray:
		return types.AnyElement
	case types.AnyCompatibleArray:
		return types.AnyCompatible
	}
	return t.Elem
}

func exact(candidates []candidate, args []*types.Type) []candidate {
	for i, c := range candidates {
		if slices.EqualFunc(c.declared, args, (*types.Type).Is) {
			return candidates[i : i+1]
		}
	}
	return nil
}

// choose narrows the candidates by the steps in "Type Conversion" of PostgreSQL's manual.
func (r *Registry) choose(candidates []candidate, given []*types.Type) []candidate {
	if found := exact(candidates, given); found != nil {
		return found
	}
	candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return !r.accepts(c.declared, given) })
	args := make([]*types.Type, len(given))
	for i, t := range given {
		args[i] = t.Base()
	}
	candidates = keepMost(candidates, func(i int, t *types.Type) bool { return t.Is(args[i]) })
	candidates = keepMost(candidates, func(i int, t *types.Type) bool {
		return t.Is(args[i]) || t.Preferred && t.Category == args[i].Category
	})
	if len(candidates) < 2 {
		return candidates
	}
	if candidates = guessUnknowns(candidates, args); len(candidates) == 1 {
		return candidates
	}
	// Last, if the known arguments are of one type, suppose that the unknown ones are too.
	known := slices.CompactFunc(slices.DeleteFunc(slices.Clone(args), types.Unknown.Is), (*types.Type).Is)
	if len(known) == 1 {
		supposed := slices.Repeat(known, len(args))
		fit := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !r.accepts(c.declared, supposed) })
		if len(fit) == 1 {
			return fit
		}
	}
	return candidates
}

func (r *Registry) accepts(declared, args []*types.Type) bool {
	for i, t := range declared {
		if t != types.Any && !IsPolymorphic(t) && !r.CanCast(args[i], t, Implicit) {
			return false
		}
	}
	_, ok := r.unify(declared, args)
	return ok
}

// keepMost keeps the candidates for which the most parameters are good.
func keepMost(candidates []candidate, good func(i int, declared *types.Type) bool) []candidate {
	best, kept := 0, candidates[:0]
	for _, c := range candidates {
		score := 0
		for i, t := range c.declared {
			if good(i, t) {
				score++
			}
		}
		if score > best {
			best, kept = score, kept[:0]
		}
		if score == best {
			kept = append(kept, c)
		}
	}
	return kept
}

// guessUnknowns gives each unknown argument the string category, or the only one on offer, and
// keeps the candidates that take its preferred type. If that settles nothing it keeps all.
func guessUnknowns(candidates []candidate, args []*types.Type) []candidate {
	kept := slices.Clone(candidates)
	for i, arg := range args {
		if !arg.Is(types.Unknown) {
			continue
		}
		offered := func(test func(t *types.Type) bool) bool {
			return slices.ContainsFunc(candidates, func(c candidate) bool { return test(c.declared[i]) })
		}
		category := candidates[0].declared[i].Category
		if offered(func(t *types.Type) bool { return t.Category == types.CategoryString }) {
			category = types.CategoryString
		} else if offered(func(t *types.Type) bool { return t.Category != category }) {
			return candidates
		}
		preferred := offered(func(t *types.Type) bool { return t.Category == category && t.Preferred })
		kept = slices.DeleteFunc(kept, func(c candidate) bool {
			return c.declared[i].Category != category || preferred && !c.declared[i].Preferred
		})
	}
	if len(kept) == 0 {
		return candidates
	}
	return kept
}

func (r *Registry) match(c candidate, q Request) (*Match, error) {
	f := c.f
	declared, args := slices.Clip(c.declared), slices.Clip(q.Args)
	for p, t := range f.DefaultTypes {
		if p += len(f.Args) - len(f.Defaults); t != nil && !slices.Contains(c.position, p) {
			declared, args = append(declared, f.Args[p]), append(args, t)
		}
	}
	b, consistent := r.unify(declared, args)
	if !consistent {
		return nil, pgerr.New(pgerr.DatatypeMismatch, "the arguments and defaults of function %s are not all alike", q)
	}
	m := &Match{Func: f, registry: r, Params: make([]Param, len(f.Args))}
	var err error
	for p, t := range f.Args {
		param := &m.Params[p]
		if param.Type, err = b.resolve(t); err != nil {
			return nil, err
		}
		switch param.Arg = slices.Index(c.position, p); {
		case param.Arg < 0:
			param.Default = f.Defaults[p-len(f.Args)+len(f.Defaults)]
		case t == types.Any, t == types.Record && q.Args[param.Arg].IsRow():
			param.Type = q.Args[param.Arg]
		default:
			param.Pack = c.spread && p == len(f.Args)-1
		}
	}
	if f.Variadic && f.Args[len(f.Args)-1] == types.Any {
		for i := len(f.Args); i < len(q.Args); i++ {
			m.Params = append(m.Params, Param{Type: q.Args[i], Arg: i})
		}
		if m.packed = q.Variadic; m.packed && q.Args[len(q.Args)-1].Base().Elem == nil {
			return nil, pgerr.New(pgerr.DatatypeMismatch, "VARIADIC argument must be an array")
		}
	}
	if len(f.Columns) < 2 {
		m.Result, err = b.resolve(f.Result)
		return m, err
	}
	columns := slices.Clone(f.Columns)
	for i := range columns {
		if columns[i].Type, err = b.resolve(columns[i].Type); err != nil {
			return nil, err
		}
	}
	m.Result = types.RecordOf(columns)
	return m, nil
}
