package deparse

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// sourcesOf lists the sources in the elements of a FROM clause.
func (p *printer) sourcesOf(nodes ...*pg.Node) []*bind.Source {
	var sources []*bind.Source
	for _, node := range nodes {
		if j := node.GetJoinExpr(); j != nil {
			sources = append(sources, p.sourcesOf(j.Larg, j.Rarg)...)
		}
		if source := p.notes.Sources[node]; source != nil {
			sources = append(sources, source)
		}
	}
	return sources
}

// relationOf returns the present descriptor of a source, or nil if it is not a relation.
func (p *printer) relationOf(source *bind.Source) *catalog.Relation {
	if source.Relation == nil {
		return nil
	}
	return cmp.Or(p.View.RelationByOID(source.Relation.OID), source.Relation)
}

// enter begins a level, and gives its sources names that no enclosing one has.
func (p *printer) enter(sources []*bind.Source) {
	p.levels = append(p.levels, nil)
	for _, source := range sources {
		base := cmp.Or(source.Name, "unnamed_subquery")
		if r := source.Relation; r != nil && r.Name == source.Name {
			base = p.relationOf(source).Name
		}
		name := base
		for n := 1; slices.ContainsFunc(slices.Concat(p.levels...), func(other *bind.Source) bool { return p.aliases[other] == name }); n++ {
			name = types.FirstChars(base, 50) + "_" + strconv.Itoa(n)
		}
		last := len(p.levels) - 1
		p.aliases[source], p.levels[last] = name, append(p.levels[last], source)
	}
}

func (p *printer) leave() { p.levels = p.levels[:len(p.levels)-1] }

// columnName returns the name under which the printed query knows a column.
func (p *printer) columnName(o bind.Origin) string {
	if o.Num == 0 || o.Source == nil || p.keepsNames && !slices.Contains(p.notes.Roots, o.Source) {
		return o.Name
	}
	if r := p.relationOf(o.Source); r != nil && o.Num <= len(r.Columns) {
		return r.Columns[o.Num-1].Name
	}
	return o.Name
}

// column prints a column or a whole row. Where there is one source, it is qualified only on demand.
func (p *printer) column(o bind.Origin, qualify bool) string {
	switch {
	case o.Source == nil:
		return Quote(o.Name)
	case o.Source.Relation != nil && o.Source.Relation.OID == 0:
		return "VALUE"
	case o.Name == "":
		return Quote(p.aliases[o.Source]) + ".*"
	case !qualify && len(p.levels) == 1 && len(p.levels[0]) == 1:
		return Quote(p.columnName(o))
	}
	return Quote(p.aliases[o.Source]) + "." + Quote(p.columnName(o))
}

func (p *printer) columnRef(n *pg.ColumnRef, e *tree.Expr) string {
	if origin, ok := p.notes.Origins[e]; ok {
		return p.column(origin, false)
	}
	// It is t.f, which stands for f(t).
	if e.Func != nil && len(e.Args) > 0 {
		if origin, ok := p.notes.Origins[e.Args[0]]; ok {
			return p.functionName(e.Func.Func) + "(" + p.column(origin, false) + ")"
		}
	}
	return p.refuse(&pg.Node{Node: &pg.Node_ColumnRef{ColumnRef: n}})
}

// A target is one expression of a list in which stars are expanded.
type target struct {
	text string
	expr *tree.Expr
	// name is the one that the text yields by itself, if it is a column.
	name string
}

func (p *printer) targets(node *pg.Node, print func(*pg.Node) string) []target {
	star, ok := p.notes.Stars[node]
	if !ok {
		t := target{text: print(node), expr: p.notes.Exprs[node]}
		if origin, ok := p.notes.Origins[t.expr]; ok && origin.Name == "" && node.GetColumnRef() != nil {
			// In a list, t.* would be expanded.
			t.text += "::" + p.typeName(t.expr.Type, types.NoTypmod)
		} else if ok && node.GetColumnRef() != nil {
			t.name = p.columnName(origin)
		}
		return []target{t}
	}
	targets := make([]target, len(star))
	for i, e := range star {
		if origin, ok := p.notes.Origins[e]; ok {
			targets[i] = target{p.column(origin, false), e, p.columnName(origin)}
		} else if n := node.GetAIndirection(); n != nil {
			field := pg.MakeStrNode(e.Args[0].Type.Base().Fields[e.Index].Name)
			targets[i] = target{text: p.indirection(n.Arg, append(slices.Clone(n.Indirection[:len(n.Indirection)-1]), field)), expr: e}
		} else {
			targets[i] = target{text: p.refuse(node), expr: e}
		}
	}
	return targets
}

func (p *printer) expanded(nodes []*pg.Node) string {
	var all []target
	for _, node := range nodes {
		all = append(all, p.targets(node, p.expr)...)
	}
	return join(all, func(t target) string { return t.text })
}

func (p *printer) fromItem(node *pg.Node) string {
	source := p.notes.Sources[node]
	switch n := node.Node.(type) {
	case *pg.Node_JoinExpr:
		if source == nil {
			return p.join(n.JoinExpr)
		}
		if n.JoinExpr.Alias.Colnames != nil {
			p.unknown = "a join with column aliases" // They go by places, which change with its tables.
		}
		return p.join(n.JoinExpr) + p.alias(source, false)
	case *pg.Node_RangeVar:
		if source.Relation == nil {
			if p.aliases[source] == n.RangeVar.Relname && n.RangeVar.Alias == nil {
				return Quote(n.RangeVar.Relname)
			}
			return Quote(n.RangeVar.Relname) + p.alias(source, n.RangeVar.Alias.GetColnames() != nil)
		}
		return p.relation(n.RangeVar, source)
	case *pg.Node_RangeSubselect:
		sub := n.RangeSubselect
		return lateral(sub.Lateral) + "(" + p.query(sub.Subquery.GetSelectStmt()) + ")" + p.alias(source, sub.Alias.GetColnames() != nil)
	case *pg.Node_JsonTable:
		return p.jsonTable(n.JsonTable, source)
	case *pg.Node_RangeFunction:
		return lateral(n.RangeFunction.Lateral) + p.rangeFunction(n.RangeFunction, source)
	}
	return p.refuse(node)
}

func lateral(is bool) string {
	if is {
		return "LATERAL "
	}
	return ""
}

func (p *printer) alias(source *bind.Source, columns bool) string {
	text := " " + Quote(p.aliases[source])
	if columns && len(source.Columns) > 0 {
		text += "(" + join(source.Columns, func(o bind.Origin) string { return Quote(o.Name) }) + ")"
	}
	return text
}

func (p *printer) relation(n *pg.RangeVar, source *bind.Source) string {
	r, namer := p.relationOf(source), p.Namer
	namer.Qualify = namer.Qualify || slices.Contains(p.ctes, r.Name)
	text := namer.Relation(r.OID)
	if r.Parent == catalog.PgCatalog && slices.Contains(p.ctes, r.Name) {
		text = "pg_catalog." + text
	}
	if !n.Inh {
		text = "ONLY " + text
	}
	var names []string
	renamed := false
	for _, o := range source.Columns {
		if c := r.Columns[o.Num-1]; !c.Dropped {
			names, renamed = append(names, p.columnName(o)), renamed || p.columnName(o) != c.Name
		}
	}
	// A column that was added since must not take the name of one that the query matches by name.
	for _, c := range r.Columns[min(len(source.Relation.Columns), len(r.Columns)):] {
		name := c.Name
		for n := 1; p.keepsNames && (slices.Contains(names, name) || p.mentions(name)); n++ {
			name, renamed = types.FirstChars(c.Name, 50)+"_"+strconv.Itoa(n), true
		}
		names = append(names, name)
	}
	if renamed {
		return text + p.alias(source, false) + "(" + QuoteAll(names) + ")"
	}
	if p.aliases[source] != r.Name {
		text += p.alias(source, false)
	}
	return text
}

// mentions reports whether any source of the statement has a column of a name.
func (p *printer) mentions(name string) bool {
	for _, source := range p.notes.Sources {
		if slices.ContainsFunc(source.Columns, func(o bind.Origin) bool { return o.Name == name }) {
			return true
		}
	}
	return false
}

func (p *printer) join(n *pg.JoinExpr) string {
	using := p.notes.Using[n]
	left, kind := p.fromItem(n.Larg), strings.TrimPrefix(n.Jointype.String(), "JOIN_")+" JOIN "
	cross := n.Jointype == pg.JoinType_JOIN_INNER && n.Quals == nil && len(using) == 0
	if cross {
		kind = "CROSS JOIN "
	}
	text := left + p.line(-3) + strings.TrimPrefix(kind, "INNER ")
	if right := n.Rarg.GetJoinExpr(); p.pretty && right != nil && right.Alias == nil {
		text += "(" + p.fromItem(n.Rarg) + ")"
	} else {
		text += p.fromItem(n.Rarg)
	}
	switch {
	case len(using) > 0:
		if text += " USING (" + QuoteAll(using) + ")"; n.JoinUsingAlias != nil {
			text += " AS " + Quote(n.JoinUsingAlias.Aliasname)
		}
	case n.Quals != nil && p.pretty:
		text += " ON " + p.result(n.Quals)
	case n.Quals != nil:
		text += " ON (" + p.result(n.Quals) + ")"
	case !cross:
		text += " ON TRUE"
	}
	if !p.pretty || n.Alias != nil {
		return "(" + text + ")"
	}
	return text
}

func (p *printer) rangeFunction(n *pg.RangeFunction, source *bind.Source) string {
	// definitions prints a list of column definitions, whose types are among the notes.
	definitions := func(nodes []*pg.Node) string {
		return "(" + join(nodes, func(node *pg.Node) string {
			d := node.GetColumnDef()
			_, typmod, err := p.View.ResolveType(d.TypeName)
			if err != nil {
				typmod = types.NoTypmod // The type was just renamed, and those that can be have no modifiers.
			}
			return Quote(d.Colname) + " " + p.typeName(p.notes.Types[d.TypeName], typmod)
		}) + ")"
	}
	calls := p.notes.Calls[n]
	text := join(calls, func(c bind.TableFunction) string {
		x := p.bare(c.Call)
		if call := c.Call.GetFuncCall(); c.Call.GetTypeCast() != nil || call != nil && p.notes.Funcs[call] == nil {
			x.text = "CAST(" + x.text + " AS " + p.typeName(p.notes.Exprs[c.Call].Type, p.notes.Exprs[c.Call].Typmod) + ")"
		}
		if c.Definitions != nil && n.Coldeflist == nil {
			x.text += " AS " + definitions(c.Definitions)
		}
		return x.text
	})
	switch {
	case len(calls) > 1 && !slices.ContainsFunc(calls, func(c bind.TableFunction) bool {
		f := p.notes.Funcs[c.Call.GetFuncCall()]
		return f == nil || f.Name != "unnest" || f.Schema != "pg_catalog" || c.Definitions != nil
	}):
		text = "UNNEST(" + join(calls, func(c bind.TableFunction) string { return p.expr(c.Call.GetFuncCall().Args[0]) }) + ")"
	case len(calls) > 1 || calls[0].Definitions != nil && n.Coldeflist == nil:
		text = "ROWS FROM(" + text + ")"
	}
	if n.Ordinality {
		text += " WITH ORDINALITY"
	}
	if n.Coldeflist != nil {
		return text + p.alias(source, false) + definitions(n.Coldeflist)
	}
	kept, rest := *source, source.Columns
	kept.Columns = nil
	for _, c := range calls {
		kept.Columns, rest = append(kept.Columns, p.presentFields(p.notes.Exprs[c.Call].Type, rest[:c.Width], source)...), rest[c.Width:]
	}
	kept.Columns, p.aliases[&kept] = append(kept.Columns, rest...), p.aliases[source]
	return text + p.alias(&kept, true)
}

// presentFields returns the columns that a function in FROM has now. They change if it yields the rows of a table or a composite type.
func (p *printer) presentFields(t *types.Type, columns []bind.Origin, source *bind.Source) []bind.Origin {
	r, ok := p.View.Object(t.OID).(*catalog.Relation)
	if !ok || t.Fields == nil {
		return columns
	}
	var present []bind.Origin
	p.uses = append(p.uses, catalog.Ref{OID: t.OID})
	for _, c := range r.LiveColumns() {
		i := slices.IndexFunc(t.Fields, func(f types.Field) bool { return int(f.ID) == c.Num })
		if i < 0 {
			added := bind.Origin{Source: source, Name: c.Name}
			for n := 1; p.mentions(added.Name); n++ {
				added.Name = types.FirstChars(c.Name, 50) + "_" + strconv.Itoa(n)
			}
			present = append(present, added)
		} else if present = append(present, columns[i]); p.read[columns[i]] {
			p.uses = append(p.uses, catalog.Ref{OID: r.OID, Column: c.Num})
		}
	}
	return present
}
