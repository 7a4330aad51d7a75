package tree

import "slices"

// Inputs returns where r keeps its inputs. The queries inside its expressions are not among them.
func Inputs(r Rel) []*Rel {
	switch r := r.(type) {
	case *Filter:
		return []*Rel{&r.Input}
	case *Compute:
		return []*Rel{&r.Input}
	case *Join:
		return []*Rel{&r.Left, &r.Right}
	case *Aggregate:
		return []*Rel{&r.Input}
	case *Window:
		return []*Rel{&r.Input}
	case *Sort:
		return []*Rel{&r.Input}
	case *Distinct:
		return []*Rel{&r.Input}
	case *Limit:
		return []*Rel{&r.Input}
	case *Lock:
		return []*Rel{&r.Input}
	case *Modify:
		return []*Rel{&r.Input}
	case *Recursive:
		return []*Rel{&r.Seed.Rel, &r.Step.Rel}
	case *SetOp:
		inputs := make([]*Rel, len(r.Arms))
		for i, arm := range r.Arms {
			inputs[i] = &arm.Rel
		}
		return inputs
	case *With:
		inputs := []*Rel{&r.Input}
		for _, cte := range r.CTEs {
			inputs = append(inputs, &cte.Rel)
		}
		return inputs
	}
	return nil
}

// A mapper replaces expressions in place.
type mapper func(*Expr) *Expr

func (f mapper) each(places ...**Expr) {
	for _, p := range places {
		if *p == nil {
			continue
		}
		// A visit that changes nothing must not write: sessions share a planned tree.
		if mapped := f(*p); mapped != *p {
			*p = mapped
		}
	}
}

func (f mapper) lists(lists ...[]*Expr) {
	for _, list := range lists {
		for i := range list {
			f.each(&list[i])
		}
	}
}

func (f mapper) bindings(bindings []Binding) {
	for i := range bindings {
		f.each(&bindings[i].Expr)
	}
}

func (f mapper) keys(keys []SortKey) {
	for i := range keys {
		f.each(&keys[i].Expr)
	}
}

func (f mapper) call(c *AggregateCall) {
	f.lists(c.Args)
	f.keys(c.Order)
	f.each(&c.Filter)
}

func (f mapper) action(a *Action) {
	f.each(&a.When)
	f.bindings(a.Shared)
	f.lists(a.Values)
	for i := range a.Checks {
		f.each(&a.Checks[i].Condition)
	}
}

// MapExprs replaces each expression of r itself by f of it.
func MapExprs(r Rel, mapping func(*Expr) *Expr) {
	f := mapper(mapping)
	switch r := r.(type) {
	case *Scan:
		if f.each(&r.At); r.Remote != nil {
			f.lists(r.Remote.Operands)
		}
		if r.Path != nil {
			f.path(r.Path)
		}
		for i := range r.Partitions {
			f.each(&r.Partitions[i].Expr)
		}
	case *Values:
		f.lists(r.Rows...)
	case *Functions:
		for i := range r.Calls {
			f.each(&r.Calls[i].Expr)
		}
	case *Filter:
		f.lists(r.Conditions)
	case *Compute:
		f.bindings(r.Bindings)
	case *Join:
		f.lists(r.On, r.LeftKeys, r.RightKeys)
		for _, c := range r.Calls {
			f.call(c)
		}
	case *Aggregate:
		f.bindings(r.Keys)
		for _, c := range r.Calls {
			f.call(c)
		}
	case *Window:
		f.lists(r.Partition)
		f.keys(r.Order)
		for _, c := range r.Calls {
			f.call(&c.AggregateCall)
			for _, edge := range []*Edge{&c.Frame.Start, &c.Frame.End} {
				f.each(&edge.Offset, &edge.Limit, &edge.Key, &edge.Negative)
			}
		}
	case *Sort:
		f.keys(r.Keys)
	case *Distinct:
		f.lists(r.Keys)
	case *Limit:
		f.each(&r.Count, &r.Offset)
		f.lists(r.Ties)
	case *SetOp:
		for _, arm := range r.Arms {
			f.lists(arm.Exprs)
		}
	case *With:
		for _, cte := range r.CTEs {
			f.lists(cte.Exprs)
		}
	case *Recursive:
		f.lists(r.Seed.Exprs, r.Step.Exprs)
	case *Lock:
		f.each(&r.Key)
	case *Modify:
		f.lists(r.Old)
		f.each(&r.Key)
		for _, a := range r.AllActions() {
			f.action(a)
		}
	}
}

// AllActions returns the actions of m, with that of its ON CONFLICT clause.
func (m *Modify) AllActions() []*Action {
	if m.Conflict != nil && m.Conflict.Update != nil {
		return append(slices.Clip(m.Actions), m.Conflict.Update)
	}
	return m.Actions
}

// EachExpr visits each expression of r itself.
func EachExpr(r Rel, visit func(*Expr)) {
	MapExprs(r, func(e *Expr) *Expr {
		visit(e)
		return e
	})
}

// Walk visits r and the operators below it, from the top. It does not enter subqueries.
func Walk(r Rel, visit func(Rel)) {
	visit(r)
	for _, input := range Inputs(r) {
		Walk(*input, visit)
	}
}

// Volatile reports whether running r twice may give different rows, or have effects.
func Volatile(r Rel) bool {
	found := false
	Walk(r, func(r Rel) {
		switch r := r.(type) {
		case *Modify, *Lock:
			found = true
		case *Scan:
			found = found || r.Lock != nil
		}
		EachExpr(r, func(e *Expr) { found = found || e.Volatile() })
	})
	return found
}

// Volatile is that of the relation or of any expression.
func (q *Query) Volatile() bool {
	return Volatile(q.Rel) || slices.ContainsFunc(q.Exprs, (*Expr).Volatile)
}

// Output returns the columns that r yields.
func Output(r Rel) *Set {
	s := &Set{}
	s.addOutput(r)
	return s
}

func (s *Set) addOutput(r Rel) {
	switch r := r.(type) {
	case *Join:
		if s.addOutput(r.Left); !r.Kind.LeftOnly() {
			s.addOutput(r.Right)
		}
	case *Filter, *Compute, *Window, *Sort, *Distinct, *Limit, *Lock, *Modify, *With:
		s.addOutput(*Inputs(r)[0])
	}
	s.addOwn(r)
}

// addOwn adds the columns that r itself gives a value.
func (s *Set) addOwn(r Rel) {
	switch r := r.(type) {
	case *Scan:
		s.Add(r.Columns...)
		s.Add(r.Key)
	case *Values:
		s.Add(r.Columns...)
	case *Functions:
		for _, c := range r.Calls {
			s.Add(c.Columns...)
		}
		s.Add(r.Ordinality)
	case *Compute:
		s.addBound(r.Bindings)
	case *Aggregate:
		s.addBound(r.Keys)
		s.Add(r.SetNumber)
		for _, c := range r.Calls {
			s.Add(c.Column)
		}
	case *Join:
		for _, c := range r.Calls {
			s.Add(c.Column)
		}
	case *Window:
		for _, c := range r.Calls {
			s.Add(c.Column)
		}
	case *SetOp:
		s.Add(r.Columns...)
	case *CTEScan:
		s.Add(r.Columns...)
	case *Recursive:
		s.Add(r.Columns...)
	case *WorkScan:
		s.Add(r.Columns...)
	case *Modify:
		s.Add(r.New...)
		s.Add(r.Verb, r.NewKey)
	}
}

func (s *Set) addBound(bindings []Binding) {
	for _, b := range bindings {
		s.Add(b.Column)
	}
}

// usage gathers the columns that a part of a tree reads, and those that it defines.
type usage struct{ read, defined Set }

func (u *usage) expr(e *Expr) {
	switch {
	case e.Op == Ref:
		u.read.Add(e.Column)
	case e.Op == Let:
		u.defined.Add(e.Column)
	case e.Sub != nil:
		u.defined.Add(e.Sub.Columns...)
		u.query(&e.Sub.Query)
	}
	for _, arg := range e.Args {
		u.expr(arg)
	}
}

func (u *usage) query(q *Query) {
	Walk(q.Rel, u.operator)
	for _, e := range q.Exprs {
		u.expr(e)
	}
}

func (u *usage) operator(r Rel) {
	EachExpr(r, u.expr)
	u.defined.addOwn(r)
	switch r := r.(type) {
	case *CTEScan:
		u.read.Add(r.CTE.Free.List...)
	case *WorkScan:
		u.read.Add(r.Work)
	case *Recursive:
		u.defined.Add(r.Work)
	case *Modify:
		if r.Conflict != nil {
			u.defined.Add(r.Conflict.Existing...)
			u.defined.Add(r.Conflict.Excluded...)
		}
		for _, a := range r.AllActions() {
			u.defined.addBound(a.Shared)
		}
	}
}

func (u *usage) free() *Set {
	free := &Set{}
	for _, c := range u.read.List {
		if !u.defined.Has(c) {
			free.Add(c)
		}
	}
	return free
}

// Uses returns the columns that expressions read from outside themselves. It passes over nil.
func Uses(exprs ...*Expr) *Set {
	var u usage
	for _, e := range exprs {
		if e != nil {
			u.expr(e)
		}
	}
	return u.free()
}

// Free returns the outer columns that r reads.
func Free(r Rel) *Set { return (&Query{Rel: r}).Free() }

// Free returns the outer columns that q reads.
func (q *Query) Free() *Set {
	var u usage
	u.query(q)
	return u.free()
}

// KeyExprs returns the expressions of sort keys.
func KeyExprs(keys []SortKey) []*Expr {
	exprs := make([]*Expr, len(keys))
	for i, k := range keys {
		exprs[i] = k.Expr
	}
	return exprs
}

// EqualKeys reports whether two orderings are the same.
func EqualKeys(a, b []SortKey) bool {
	return slices.EqualFunc(a, b, func(a, b SortKey) bool { return a.Order == b.Order && Equal(a.Expr, b.Expr) })
}

// FilteredScan takes apart a Scan with or without a Filter over it. scan is nil if r is something else.
func FilteredScan(r Rel) (scan *Scan, conditions []*Expr) {
	if f, ok := r.(*Filter); ok {
		r, conditions = f.Input, f.Conditions
	}
	scan, _ = r.(*Scan)
	return scan, conditions
}

func (f mapper) path(p *Path) {
	for i := range p.Prefix {
		f.each(&p.Prefix[i].Expr)
	}
	for i := range p.Searches {
		f.each(&p.Searches[i].Operand)
	}
	f.each(&p.Low.Expr, &p.Low.Then, &p.High.Expr, &p.High.Then)
	for _, alternative := range p.Alternatives {
		f.path(alternative)
	}
}
