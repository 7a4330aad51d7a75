package deparse

import (
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

func (p *printer) functionName(f *builtin.Func) string {
	if defined := catalog.Get[*catalog.Function](p.View.Snapshot, f.OID); defined != nil {
		return p.Function(defined)
	}
	if schema := p.citextSchema(f.Citext()); schema != "" {
		return schema + "." + Quote(f.Name)
	}
	if f.Schema != "" && f.Schema != "pg_catalog" {
		return Quote(f.Schema) + "." + Quote(f.Name)
	}
	return Quote(f.Name)
}

// citextSchema returns the schema of t, which may be nil, if that is citext and out of the search path. PostgreSQL has the type's
// functions and operators there, and would restore a dump that did not say so with those of text, which heed case.
func (p *printer) citextSchema(t *types.Type) string {
	if t == nil || !t.Caseless || p.Qualify || p.View.TypeVisible(t.OID) {
		return ""
	}
	return Quote(p.View.NameOf(p.View.Object(t.OID).Head().Parent))
}

func (p *printer) call(n *pg.FuncCall, e *tree.Expr) piece {
	f := p.notes.Funcs[n]
	switch {
	case f == nil && e.Op == tree.Field && e.Args[0] == p.notes.Exprs[n.Args[0]]:
		return piece{text: p.indirection(n.Args[0], n.Funcname)}
	case f == nil:
		return p.cast(p.bare(n.Args[0]), e.Type, types.NoTypmod)
	case n.Funcformat == pg.CoercionForm_COERCE_SQL_SYNTAX:
		if text := p.keywordCall(f.Name, n.Args); text != "" {
			return piece{text: text}
		}
	}
	args := make([]string, len(n.Args))
	for i, arg := range n.Args {
		if args[i] = p.expr(arg); n.FuncVariadic && i == len(args)-1 {
			args[i] = "VARIADIC " + args[i]
		}
	}
	text := strings.Join(args, ", ")
	switch {
	case n.AggStar:
		text = "*"
	case n.AggDistinct:
		text = "DISTINCT " + text
	}
	if n.AggWithinGroup {
		text += ") WITHIN GROUP (ORDER BY " + p.sortKeys(n.AggOrder, p.result)
	} else if len(n.AggOrder) > 0 {
		text += " ORDER BY " + p.sortKeys(n.AggOrder, p.result)
	}
	return piece{text: p.functionName(f) + "(" + text + ")" + p.filterAndWindow(n.AggFilter, n.Over)}
}

func (p *printer) filterAndWindow(filter *pg.Node, over *pg.WindowDef) (text string) {
	if filter != nil {
		text = " FILTER (WHERE " + p.result(filter) + ")"
	}
	switch {
	case over.GetName() != "":
		text += " OVER " + Quote(over.Name)
	case over != nil:
		text += " OVER " + p.window(over)
	}
	return text
}

// keywordCall prints a function that has a syntax of its own, or returns "".
func (p *printer) keywordCall(name string, args []*pg.Node) string {
	switch side := map[string]string{"btrim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}[name]; {
	case name == "extract":
		field := args[0].GetAConst().GetSval().GetSval()
		if strings.Trim(field, "abcdefghijklmnopqrstuvwxyz") != "" || field == "" {
			field = Literal(field)
		}
		return "EXTRACT(" + field + " FROM " + p.expr(args[1]) + ")"
	case name == "timezone" && len(args) == 2:
		return "(" + p.operand(args[1]) + " AT TIME ZONE " + p.operand(args[0]) + ")"
	case name == "position":
		return "POSITION((" + p.expr(args[1]) + ") IN (" + p.expr(args[0]) + "))"
	case name == "substring" && len(args) == 2:
		return "SUBSTRING(" + p.expr(args[0]) + " FROM " + p.expr(args[1]) + ")"
	case name == "substring":
		return "SUBSTRING(" + p.expr(args[0]) + " FROM " + p.expr(args[1]) + " FOR " + p.expr(args[2]) + ")"
	case side != "" && len(args) == 1:
		return "TRIM(" + side + " FROM " + p.expr(args[0]) + ")"
	case side != "":
		return "TRIM(" + side + " " + p.expr(args[1]) + " FROM " + p.expr(args[0]) + ")"
	}
	return ""
}

func (p *printer) sortKeys(nodes []*pg.Node, term func(*pg.Node) string) string {
	return join(nodes, func(node *pg.Node) string {
		by := node.GetSortBy()
		desc := by.SortbyDir == pg.SortByDir_SORTBY_DESC || by.UseOp != nil && lastName(by.UseOp) == ">"
		return term(by.Node) + Ordering(desc, by.SortbyNulls == pg.SortByNulls_SORTBY_NULLS_FIRST || desc && by.SortbyNulls != pg.SortByNulls_SORTBY_NULLS_LAST)
	})
}

// Ordering returns what follows a sort key, with a space before it.
func Ordering(desc, nullsFirst bool) string {
	switch {
	case desc && nullsFirst:
		return " DESC"
	case desc:
		return " DESC NULLS LAST"
	case nullsFirst:
		return " NULLS FIRST"
	}
	return ""
}

// The bits of WindowDef.FrameOptions.
const (
	frameGiven = 1 << iota
	frameRange
	frameRows
	frameGroups
	frameBetween
	startUnbounded
	_
	_
	endUnbounded
	startCurrent
	endCurrent
	startPreceding
	endPreceding
	startFollowing
	endFollowing
	excludeRow
	excludeGroup
	excludeTies
)

func (p *printer) window(n *pg.WindowDef) string {
	var parts []string
	if n.Refname != "" {
		parts = append(parts, Quote(n.Refname))
	}
	if len(n.PartitionClause) > 0 {
		parts = append(parts, "PARTITION BY "+join(n.PartitionClause, p.result))
	}
	if len(n.OrderClause) > 0 {
		parts = append(parts, "ORDER BY "+p.sortKeys(n.OrderClause, p.result))
	}
	frame := n.FrameOptions
	if frame&frameBetween == 0 {
		frame &^= endCurrent
	}
	for _, part := range []struct {
		bit    int32
		offset *pg.Node
		text   string
	}{
		{frameRange, nil, "RANGE"}, {frameRows, nil, "ROWS"}, {frameGroups, nil, "GROUPS"}, {frameBetween, nil, "BETWEEN"},
		{startUnbounded, nil, "UNBOUNDED PRECEDING"}, {startCurrent, nil, "CURRENT ROW"},
		{startPreceding, n.StartOffset, "PRECEDING"}, {startFollowing, n.StartOffset, "FOLLOWING"}, {frameBetween, nil, "AND"},
		{endUnbounded, nil, "UNBOUNDED FOLLOWING"}, {endCurrent, nil, "CURRENT ROW"},
		{endPreceding, n.EndOffset, "PRECEDING"}, {endFollowing, n.EndOffset, "FOLLOWING"},
		{excludeRow, nil, "EXCLUDE CURRENT ROW"}, {excludeGroup, nil, "EXCLUDE GROUP"}, {excludeTies, nil, "EXCLUDE TIES"},
	} {
		if frame&frameGiven == 0 || frame&part.bit == 0 {
			continue
		}
		if part.offset != nil {
			parts = append(parts, p.result(part.offset))
		}
		parts = append(parts, part.text)
	}
	return "(" + strings.Join(parts, " ") + ")"
}
