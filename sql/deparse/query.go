package deparse

import (
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
)

// The clauses of a query end their keywords in one column, a step in from where it starts.
const step = 8

// sublink prints the query of an expression.
func (p *printer) sublink(n *pg.SubLink) string {
	p.unnamed = true
	return p.query(n.Subselect.GetSelectStmt())
}

func (p *printer) query(n *pg.SelectStmt) string {
	indent, ctes, names, unnamed := p.indent, p.ctes, p.results, p.unnamed
	defer func() { p.indent, p.ctes = indent, ctes }()
	p.results, p.unnamed = nil, false
	text := p.with(n.WithClause)
	p.enter(p.sourcesOf(n.FromClause...))
	defer p.leave()
	var targets []target
	switch {
	case n.Op != pg.SetOperation_SETOP_NONE:
		p.results, p.unnamed = names, unnamed
		text += p.arm(n, n.Larg) + p.line(0) + strings.TrimPrefix(n.Op.String(), "SETOP_")
		if n.All {
			text += " ALL"
		}
		p.results, p.unnamed = names, true
		text += p.line(0) + p.arm(n, n.Rarg)
		p.indent += step
	case n.ValuesLists != nil:
		p.indent += step
		text += " VALUES " + join(n.ValuesLists, func(row *pg.Node) string { return "(" + p.expanded(row.GetList().Items) + ")" })
	default:
		p.indent += step
		for _, node := range n.TargetList {
			targets = append(targets, p.targets(node.GetResTarget().Val, p.result)...)
		}
		if names == nil {
			names = p.notes.Outputs[n]
		}
		for i := range targets {
			if unnamed && targets[i].name == "" {
				targets[i].name = "?column?"
			}
		}
		text += p.selection(n, targets, names)
	}
	if n.SortClause != nil {
		text += p.line(2-step) + "ORDER BY " + p.sortKeys(n.SortClause, p.term(n, targets))
	}
	return text + p.limits(n)
}

func (p *printer) with(n *pg.WithClause) string {
	if n == nil {
		return ""
	}
	p.indent += step
	text := " WITH "
	if n.Recursive {
		text += "RECURSIVE "
	}
	for _, node := range n.Ctes {
		p.ctes = append(slices.Clip(p.ctes), node.GetCommonTableExpr().Ctename)
	}
	text += join(n.Ctes, func(node *pg.Node) string {
		cte := node.GetCommonTableExpr()
		if cte.Ctequery.GetSelectStmt() == nil {
			return p.refuse(cte.Ctequery)
		}
		text := Quote(cte.Ctename)
		if cte.Aliascolnames != nil {
			text += "(" + join(cte.Aliascolnames, func(n *pg.Node) string { return Quote(n.GetString_().Sval) }) + ")"
		}
		text += " AS " + map[pg.CTEMaterialize]string{
			pg.CTEMaterialize_CTEMaterializeAlways: "MATERIALIZED ", pg.CTEMaterialize_CTEMaterializeNever: "NOT MATERIALIZED ",
		}[cte.Ctematerialized]
		// The level makes the columns inside qualified, as in any other subquery.
		p.enter(nil)
		defer p.leave()
		return text + "(" + p.line(0) + p.query(cte.Ctequery.GetSelectStmt()) + p.line(0) + ")" + p.trails(cte)
	})
	p.indent -= step
	return text + p.line(0)
}

// trails prints the SEARCH and CYCLE clauses of a CTE.
func (p *printer) trails(cte *pg.CommonTableExpr) (text string) {
	if n := cte.SearchClause; n != nil {
		order := "DEPTH"
		if n.SearchBreadthFirst {
			order = "BREADTH"
		}
		text += " SEARCH " + order + " FIRST BY " + QuoteAll(catalog.Strings(n.SearchColList)) + " SET " + Quote(n.SearchSeqColumn)
	}
	if n := cte.CycleClause; n != nil {
		text += " CYCLE " + QuoteAll(catalog.Strings(n.CycleColList)) + " SET " + Quote(n.CycleMarkColumn)
		if !n.CycleMarkValue.GetAConst().GetBoolval().GetBoolval() || n.CycleMarkDefault.GetAConst().GetBoolval().GetBoolval() {
			text += " TO " + p.mark(n.CycleMarkValue) + " DEFAULT " + p.mark(n.CycleMarkDefault)
		}
		text += " USING " + Quote(n.CyclePathColumn)
	}
	return text
}

// mark prints a constant where the grammar takes no cast after it, but only a type before it.
func (p *printer) mark(node *pg.Node) string {
	text := p.expr(node)
	if i := strings.LastIndex(text, "'::"); i >= 0 {
		return text[i+3:] + " " + text[:i+1]
	}
	return text
}

// arm prints a side of a set operation.
func (p *printer) arm(parent, n *pg.SelectStmt) string {
	plain := n.WithClause == nil && n.SortClause == nil && n.LimitCount == nil && n.LimitOffset == nil && n.LockingClause == nil
	if plain && (n.Op == pg.SetOperation_SETOP_NONE || n == parent.Larg && n.Op == parent.Op && n.All == parent.All) {
		return p.query(n)
	}
	return "(" + p.query(n) + ")"
}

// term returns a printer of the terms of ORDER BY, GROUP BY and DISTINCT ON.
func (p *printer) term(n *pg.SelectStmt, targets []target) func(*pg.Node) string {
	return func(node *pg.Node) string {
		i, isOutput := p.notes.Terms[node]
		var t target
		switch {
		case !isOutput:
			t = target{text: p.result(node), expr: p.notes.Exprs[node]}
		case targets == nil:
			return strconv.Itoa(i + 1)
		default:
			t = targets[i]
		}
		if origin, ok := p.notes.Origins[t.expr]; ok && origin.Name != "" {
			// An output of the same name would take the place of the column.
			name, hidden := p.columnName(origin), false
			for j, other := range targets {
				hidden = hidden || p.notes.Outputs[n][j] == name && p.notes.Origins[other.expr] != origin
			}
			return p.column(origin, hidden)
		}
		if isOutput && (t.expr.Op == tree.Const || t.expr.HasSubquery() || t.expr.Volatile()) {
			return strconv.Itoa(i + 1)
		}
		if p.pretty || !strings.HasPrefix(t.text, "(") {
			return "(" + t.text + ")"
		}
		return t.text
	}
}

func (p *printer) selection(n *pg.SelectStmt, targets []target, names []string) string {
	term := p.term(n, targets)
	var text strings.Builder
	text.WriteString(" SELECT")
	if n.DistinctClause != nil {
		if text.WriteString(" DISTINCT"); n.DistinctClause[0].GetNode() != nil {
			text.WriteString(" ON (" + join(n.DistinctClause, term) + ")")
		}
	}
	for i, t := range targets {
		if i > 0 {
			text.WriteString(",")
		}
		if i > 0 && !strings.HasPrefix(t.text, lineBreak) {
			text.WriteString(p.line(3 - step))
		}
		if text.WriteString(" " + t.text); names[i] != t.name {
			text.WriteString(" AS " + Quote(names[i]))
		}
	}
	for i, node := range n.FromClause {
		if i == 0 {
			text.WriteString(p.line(3-step) + "FROM ")
		} else {
			text.WriteString("," + p.line(4-step))
		}
		text.WriteString(p.fromItem(node))
	}
	if n.WhereClause != nil {
		text.WriteString(p.line(2-step) + "WHERE " + p.result(n.WhereClause))
	}
	if n.GroupClause != nil {
		if text.WriteString(p.line(2-step) + "GROUP BY "); n.GroupDistinct {
			text.WriteString("DISTINCT ")
		}
		text.WriteString(p.groups(n.GroupClause, term))
	}
	if n.HavingClause != nil {
		text.WriteString(p.line(1-step) + "HAVING " + p.result(n.HavingClause))
	}
	if n.WindowClause != nil {
		text.WriteString(p.line(2-step) + "WINDOW " + join(n.WindowClause, func(node *pg.Node) string {
			return Quote(node.GetWindowDef().Name) + " AS " + p.window(node.GetWindowDef())
		}))
	}
	return text.String()
}

func (p *printer) groups(nodes []*pg.Node, term func(*pg.Node) string) string {
	return join(nodes, func(node *pg.Node) string {
		if row := node.GetRowExpr(); row != nil && p.notes.Exprs[node] == nil {
			return "(" + p.groups(row.Args, term) + ")"
		}
		set := node.GetGroupingSet()
		if set == nil {
			return term(node)
		}
		return map[pg.GroupingSetKind]string{
			pg.GroupingSetKind_GROUPING_SET_ROLLUP: "ROLLUP", pg.GroupingSetKind_GROUPING_SET_CUBE: "CUBE", pg.GroupingSetKind_GROUPING_SET_SETS: "GROUPING SETS ",
		}[set.Kind] + "(" + p.groups(set.Content, term) + ")"
	})
}

var lockStrengths = map[pg.LockClauseStrength]string{
	pg.LockClauseStrength_LCS_FORKEYSHARE: "KEY SHARE", pg.LockClauseStrength_LCS_FORSHARE: "SHARE",
	pg.LockClauseStrength_LCS_FORNOKEYUPDATE: "NO KEY UPDATE", pg.LockClauseStrength_LCS_FORUPDATE: "UPDATE",
}

func (p *printer) limits(n *pg.SelectStmt) (text string) {
	if n.LimitOffset != nil {
		text += p.line(1-step) + "OFFSET " + p.result(n.LimitOffset)
	}
	switch {
	case n.LimitCount == nil:
	case n.LimitOption == pg.LimitOption_LIMIT_OPTION_WITH_TIES:
		text += p.line(1-step) + "FETCH FIRST (" + p.result(n.LimitCount) + ") ROWS WITH TIES"
	case n.LimitCount.GetAConst().GetIsnull():
		text += p.line(1-step) + "LIMIT ALL"
	default:
		text += p.line(1-step) + "LIMIT " + p.result(n.LimitCount)
	}
	for _, node := range n.LockingClause {
		lock := node.GetLockingClause()
		if text += p.line(1-step) + "FOR " + lockStrengths[lock.Strength]; lock.LockedRels != nil {
			text += " OF " + join(lock.LockedRels, func(named *pg.Node) string {
				level := p.levels[len(p.levels)-1]
				return Quote(p.aliases[level[slices.IndexFunc(level, func(s *bind.Source) bool { return s.Name == named.GetRangeVar().Relname })]])
			})
		}
		text += map[pg.LockWaitPolicy]string{pg.LockWaitPolicy_LockWaitSkip: " SKIP LOCKED", pg.LockWaitPolicy_LockWaitError: " NOWAIT"}[lock.WaitPolicy]
	}
	return text
}
