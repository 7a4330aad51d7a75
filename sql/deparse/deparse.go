// Package deparse turns expressions and queries back into SQL: the form that the
// catalog stores, and the form in which PostgreSQL shows definitions.
//
// It prints the syntax tree with the help of the binder's notes, and looks each name up by OID as it does.
//
// Invariants:
//   - 1: stored text means the same in every session. Names are qualified, * is expanded, and literals are typed and in ISO form.
//   - 2: text is stored only once it has been seen to bind again.
//   - 3: a Bound that is printed after a rename has the new names.
package deparse

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Kind is where a definition stands, as messages name it.
type Kind string

// The kinds.
const (
	Query           Kind = "queries"
	Default         Kind = "DEFAULT expressions"
	Generated       Kind = "column generation expressions"
	Check           Kind = "check constraints"
	IndexExpression Kind = "index expressions"
	IndexPredicate  Kind = "index predicates"
	PartitionKey    Kind = "partition key expressions"
	PartitionBound  Kind = "partition bounds"
	Transform       Kind = "transform expressions"
	TriggerWhen     Kind = "trigger WHEN conditions"
	Policy          Kind = "policy expressions"
	RowFilter       Kind = "publication WHERE expressions"
)

// A Place says what a definition may refer to, and what it must yield.
type Place struct {
	Kind Kind
	// Table supplies the columns, if any may be used.
	Table *catalog.Relation
	// Type, if not nil, is what the result is assigned to. Column names that for messages.
	Type   *types.Type
	Typmod int32
	Column string
}

// Condition returns the place of a boolean expression over a table.
func Condition(kind Kind, table *catalog.Relation) Place {
	return Place{Kind: kind, Table: table, Type: types.Bool, Typmod: types.NoTypmod}
}

// DomainValue returns the table that a domain's checks see, whose one column is VALUE.
func DomainValue(s *catalog.Snapshot, t *catalog.Type) *catalog.Relation {
	value := &catalog.Column{Name: "value", Num: 1, Type: s.TypeByOID(t.BaseOID), Typmod: t.Typmod, Collation: t.Collation}
	return &catalog.Relation{Kind: catalog.KindComposite, Columns: []*catalog.Column{value}}
}

// An Env binds definitions in a session.
type Env struct{ *bind.Env }

// A Bound is a definition whose meaning is known.
type Bound struct {
	Statement *tree.Statement
	// Expr is nil for a query.
	Expr *tree.Expr

	env   *bind.Env
	node  *pg.Node
	place Place
}

// Expr binds a definition that a client wrote.
func (e Env) Expr(ctx context.Context, node *pg.Node, place Place) (*Bound, error) {
	b, err := e.bind(ctx, node, place)
	if err != nil {
		return nil, err
	}
	p := b.printer(true, true)
	text := p.definition()
	if p.unknown != "" {
		return nil, pgerr.Unsupported("%s in a stored definition", p.unknown)
	}
	if _, err := e.Stored(ctx, text, place); err != nil {
		return nil, fmt.Errorf("binding the stored form of a definition: %w", err)
	}
	return b, nil
}

// Stored binds text that the catalog holds.
func (e Env) Stored(ctx context.Context, sql string, place Place) (*Bound, error) {
	read := parse.Expr
	if place.Kind == Query {
		read = parse.One
	}
	node, err := read(sql)
	if err != nil {
		return nil, err
	}
	defer e.Catalog.ReadStored()()
	return e.bind(ctx, node, place)
}

func (e Env) bind(ctx context.Context, node *pg.Node, place Place) (b *Bound, err error) {
	env := *e.Env
	env.Ctx, env.Notes = ctx, bind.NewNotes()
	b = &Bound{env: &env, node: node, place: place}
	if place.Kind == Query {
		b.Statement, err = bind.Statement(&env, node, bind.Options{Closed: true})
		return b, err
	}
	options := bind.ExprOptions{
		Place: string(place.Kind), Table: place.Table, NoColumns: place.Table == nil, Subqueries: place.Kind == Policy,
		Type: place.Type, Typmod: place.Typmod, Column: place.Column,
	}
	if place.Kind == TriggerWhen {
		options.Names = []string{"old", "new"}
	}
	if b.Statement, _, err = bind.Expression(&env, node, options); err != nil {
		return nil, err
	}
	b.Expr = b.Statement.Exprs[0]
	return b, nil
}

// Store returns the form for the catalog.
func (b *Bound) Store() *catalog.Expr {
	p := b.printer(true, true)
	e := &catalog.Expr{SQL: p.definition(), Uses: slices.Clone(b.Statement.Uses)}
	for _, ref := range p.uses {
		if ref.OID >= catalog.FirstUserOID && !slices.Contains(e.Uses, ref) {
			e.Uses = append(e.Uses, ref)
		}
	}
	return e
}

// Show returns the form for people and dumps, which relies on the search path.
// Pretty leaves out the brackets that precedence makes needless.
func (b *Bound) Show(pretty bool) string { return b.printer(pretty, false).definition() }

// ShowView is Show for the query of a view, whose results take the names of its columns.
func (b *Bound) ShowView(view *catalog.Relation, pretty bool) string {
	p := b.printer(pretty, false)
	for _, c := range view.Columns {
		p.results = append(p.results, c.Name)
	}
	return p.definition() + ";"
}

// Immutable reports whether the expression depends on nothing but the row. Its literals do not count, as they are stored in a fixed form.
func (b *Bound) Immutable() bool {
	return b.Expr.Find(func(e *tree.Expr) bool {
		fixed := e.Op == tree.Cast && (e.Args[0].Op == tree.Const && e.Args[0].Type.Is(types.Unknown) || e.Type.Domain != nil && e.Type.Base().Is(e.Args[0].Type.Base()))
		return !fixed && e.OwnVolatility() != builtin.Immutable && !b.joinsFixedText(e)
	}) == nil
}

// joinsFixedText reports whether e is || of a text and a value whose text is always the same, as a number's is.
func (b *Bound) joinsFixedText(e *tree.Expr) bool {
	return e.Op == tree.Call && e.Func.Func.Name == "||" && e.Type == types.Text && !slices.ContainsFunc(e.Args, func(arg *tree.Expr) bool {
		cast, ok := b.env.Functions.Cast(arg.Type, types.Text, types.NoTypmod, builtin.Explicit)
		return !ok || cast.Volatility != builtin.Immutable
	})
}

// Name returns the name that a column made of the expression gets, or "".
func (b *Bound) Name() string {
	if name := bind.ColumnName(b.node); name != "?column?" {
		return name
	}
	return ""
}

// IsCall reports whether the expression is written as a call, which needs no brackets as the key of an index.
func (b *Bound) IsCall() bool {
	n := b.node
	return n.GetFuncCall() != nil || n.GetCoalesceExpr() != nil || n.GetMinMaxExpr() != nil || n.GetAExpr().GetKind() == pg.A_Expr_Kind_AEXPR_NULLIF
}

// Reads lists the columns and rows that the definition reads.
func (b *Bound) Reads() []bind.Origin {
	var origins []bind.Origin
	for _, e := range b.env.Notes.Exprs {
		if origin, ok := b.env.Notes.Origins[e]; ok {
			origins = append(origins, origin)
		}
	}
	return origins
}

// UsesWholeRow reports whether the definition reads a row as one value.
func (b *Bound) UsesWholeRow() bool {
	return slices.ContainsFunc(b.Reads(), func(o bind.Origin) bool { return o.Name == "" })
}

// A Slot is a stored definition inside a descriptor.
type Slot struct {
	Place
	Expr *catalog.Expr
	// Key is set for the expression of an index or a partitioning.
	Key *catalog.IndexKey
}

// Slots lists an object's stored definitions, always in the same order.
func Slots(s *catalog.Snapshot, object catalog.Object) []Slot {
	var slots []Slot
	add := func(e *catalog.Expr, place Place) {
		if e != nil {
			slots = append(slots, Slot{Place: place, Expr: e})
		}
	}
	addKeys := func(kind Kind, r *catalog.Relation, keys []catalog.IndexKey) {
		for i, key := range keys {
			if key.Expr != nil {
				slots = append(slots, Slot{Place{Kind: kind, Table: r}, key.Expr, &keys[i]})
			}
		}
	}
	switch o := object.(type) {
	case *catalog.Type:
		add(o.Default, Place{Kind: Default, Type: s.TypeByOID(o.BaseOID), Typmod: o.Typmod, Column: o.Name})
		for _, c := range o.Checks {
			add(c.Check, Condition(Check, DomainValue(s, o)))
		}
	case *catalog.Publication:
		for _, t := range o.Tables {
			add(t.Filter, Condition(RowFilter, s.RelationByOID(t.Table)))
		}
	case *catalog.Function:
		for _, p := range o.Params {
			add(p.Default, ParamPlace(s.TypeByOID(p.Type)))
		}
	case *catalog.Relation:
		for _, c := range o.Columns {
			add(c.Default, ColumnPlace(o, c))
		}
		for _, c := range o.Constraints {
			add(c.Check, Condition(Check, o))
		}
		for _, x := range o.Indexes {
			addKeys(IndexExpression, o, x.Keys)
			add(x.Predicate, Condition(IndexPredicate, o))
		}
		for _, t := range o.Triggers {
			add(t.When, Condition(TriggerWhen, o))
		}
		for _, p := range o.Policies {
			add(p.Using, Condition(Policy, o))
			add(p.WithCheck, Condition(Policy, o))
		}
		if o.Partitioning != nil {
			addKeys(PartitionKey, o, o.Partitioning.Keys)
		}
		add(o.Query, Place{Kind: Query})
	}
	return slots
}

// ColumnPlace returns the place of a column's default or generation expression.
func ColumnPlace(r *catalog.Relation, c *catalog.Column) Place {
	place := Place{Kind: Default, Type: c.Type, Typmod: c.Typmod, Column: c.Name}
	if c.Generated {
		place.Kind, place.Table = Generated, r
	}
	return place
}

// ParamPlace returns the place of the default of a parameter.
func ParamPlace(t *types.Type) Place {
	if t.Kind == types.KindPseudo {
		return Place{Kind: Default}
	}
	return Place{Kind: Default, Type: t, Typmod: types.NoTypmod, Column: "parameter"}
}
