// Package explain describes a plan for people and tools, in the shapes of PostgreSQL's EXPLAIN.
// It changes nothing in the plan.
package explain

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Options say what to show.
type Options struct {
	Env *types.Env
	// Costs shows the planner's estimates, and where the data is. Timing shows the times in Actual.
	Costs, Timing bool
	// Actual is nil unless the plan was run.
	Actual func(tree.Rel) Actual
	// Ranges are those of the cluster.
	Ranges []txn.RangeInfo
	// Planning and Execution make the summary. There is none if Planning is zero.
	Planning, Execution time.Duration
}

// Actual is what an operator did, over all the times that it was started.
type Actual struct {
	Rows, Loops int64
	Time        time.Duration
}

// A node describes one operator.
type node struct {
	rel tree.Rel
	// kind is the operator's name, and title the same with what it works on.
	kind, title string
	// role names a node that is not an input of its parent.
	role string
	// facts are shown as lines in text, and labels only in JSON.
	facts, labels []fact
	children      []*node
}

type fact struct{ name, value string }

func (n *node) note(name, value string) {
	if value != "" {
		n.facts = append(n.facts, fact{name, value})
	}
}

type describer struct {
	Options
	// subplans numbers the subqueries in the order in which they are met.
	subplans []*tree.Subquery
	// definitions has the expression behind each computed column that has no name.
	definitions map[*tree.Column]*tree.Expr
}

func describe(q *tree.Query, o Options) *node {
	d := &describer{Options: o, definitions: map[*tree.Column]*tree.Expr{}}
	return d.query(q)
}

func (d *describer) query(q *tree.Query) *node {
	n := d.node(q.Rel)
	for _, e := range q.Exprs {
		d.addSubplans(n, e)
	}
	return n
}

func (d *describer) addSubplans(n *node, e *tree.Expr) {
	e.Walk(func(e *tree.Expr) {
		if e.Sub != nil && !slices.Contains(d.subplans, e.Sub) {
			d.subplans = append(d.subplans, e.Sub)
			child := d.query(&e.Sub.Query)
			child.role, n.children = d.subplanName(e.Sub), append(n.children, child)
		}
	})
}

func (d *describer) subplanName(sub *tree.Subquery) string {
	kind := "SubPlan"
	if len(sub.Free().List) == 0 {
		kind = "InitPlan"
	}
	return fmt.Sprintf("%s %d", kind, slices.Index(d.subplans, sub)+1)
}

func (d *describer) define(bindings []tree.Binding) {
	for _, b := range bindings {
		if b.Column.Name == "" {
			d.definitions[b.Column] = b.Expr
		}
	}
}

func (d *describer) node(r tree.Rel) *node {
	n := &node{rel: r}
	for _, input := range tree.Inputs(r) {
		n.children = append(n.children, d.node(*input))
	}
	// These are not worth a line of their own.
	switch r := r.(type) {
	case *tree.Compute:
		d.define(r.Bindings)
		n = n.children[0]
	case *tree.Filter:
		n = n.children[0]
		n.rel = r
	case *tree.With:
		for i, cte := range r.CTEs {
			n.children[i+1].role = "CTE " + cte.Name
		}
		n.children[0].children = slices.Concat(n.children[1:], n.children[0].children)
		n = n.children[0]
	}
	tree.EachExpr(r, func(e *tree.Expr) { d.addSubplans(n, e) })
	if d.fill(n, r); n.title == "" {
		n.title = n.kind
	}
	return n
}

func (d *describer) fill(n *node, r tree.Rel) {
	switch r := r.(type) {
	case *tree.Filter:
		n.note("Filter", d.conditions(r.Conditions))
	case *tree.Scan:
		d.scan(n, r)
	case *tree.Values:
		if n.kind = "Values Scan"; len(r.Columns) == 0 {
			n.kind = "Result"
		}
	case *tree.Functions:
		n.kind = "Function Scan"
		for _, c := range r.Calls {
			n.note("Function Call", d.expr(c.Expr))
		}
	case *tree.Join:
		d.join(n, r)
	case *tree.Aggregate:
		d.define(r.Keys)
		var keys []*tree.Expr
		for _, k := range r.Keys {
			keys = append(keys, k.Expr)
		}
		if n.kind = "Aggregate"; r.Streaming {
			n.title = "GroupAggregate"
		} else if len(keys) > 0 {
			n.title = "HashAggregate"
		}
		n.note("Group Key", d.list(keys))
	case *tree.Window:
		n.kind = "WindowAgg"
	case *tree.Sort:
		n.kind = "Sort"
		n.note("Sort Key", d.sortKeys(r.Keys))
		if r.Presorted > 0 {
			n.kind = "Incremental Sort"
			n.note("Presorted Key", d.sortKeys(r.Keys[:r.Presorted]))
		}
	case *tree.Distinct:
		n.kind = "Unique"
		n.note("Group Key", d.list(r.Keys))
	case *tree.Limit:
		n.kind = "Limit"
	case *tree.SetOp:
		if n.kind = "Append"; r.Kind != tree.Append {
			n.kind, n.title = "SetOp", "HashSetOp "+[...]string{tree.Intersect: "Intersect", tree.Except: "Except"}[r.Kind]
		}
	case *tree.CTEScan:
		n.kind, n.title = "CTE Scan", "CTE Scan on "+r.CTE.Name
	case *tree.Recursive:
		n.kind = "Recursive Union"
	case *tree.WorkScan:
		n.kind, n.title = "WorkTable Scan", "WorkTable Scan on "+r.Work.Name
	case *tree.Lock:
		n.kind = "LockRows"
	case *tree.Modify:
		operation := "Merge"
		switch {
		case r.Key == nil:
			operation = "Insert"
		case r.Repeats == tree.RefuseRepeats:
		case r.Actions[0].Values == nil:
			operation = "Delete"
		default:
			operation = "Update"
		}
		n.kind, n.title = "ModifyTable", operation+" on "+r.Table.Name
		n.labels = []fact{{"Operation", operation}, {"Relation Name", r.Table.Name}}
	}
}

func (d *describer) join(n *node, r *tree.Join) {
	method, kind := "Nested Loop", [...]string{"Inner", "Left", "Right", "Full", "Semi", "Anti", "Grouped"}[r.Kind]
	switch {
	case r.Method == tree.Lookup, r.Method == tree.Batched:
		method = "Lookup"
	case r.Method == tree.Merge:
		method = "Merge"
	case len(r.LeftKeys) > 0:
		method = "Hash"
	}
	if n.kind, n.labels = method, []fact{{"Join Type", kind}}; method != "Nested Loop" {
		n.kind += " Join"
	}
	if r.Kind != tree.Inner {
		n.title = method + " " + kind + " Join"
	}
	var keys []string
	for i, left := range r.LeftKeys {
		keys = append(keys, "("+d.expr(left)+" = "+d.expr(r.RightKeys[i])+")")
	}
	n.note(method+" Cond", strings.Join(keys, " AND "))
	n.note("Join Filter", d.conditions(r.On))
}

func (d *describer) scan(n *node, r *tree.Scan) {
	n.kind, n.labels = "Seq Scan", []fact{{"Relation Name", r.Table.Name}}
	if q := r.Remote; q != nil {
		n.kind = "Foreign Scan"
		n.note("Remote SQL", q.SQL(func(t foreign.Test) (string, bool) {
			if t.Operator == foreign.IsNull {
				return "", true
			}
			return d.expr(q.Operands[t.Operand]), true
		}))
	}
	n.title = n.kind
	storage := r.Table.Storage
	if path := r.Path; path != nil && path.Alternatives != nil {
		n.kind, n.title = "Bitmap Heap Scan", "Bitmap Heap Scan"
		n.note("Index Cond", d.path(path))
	} else if path != nil {
		n.kind, n.labels, storage = "Index Scan", append(n.labels, fact{"Index Name", path.Index.Name}), path.Index.Storage
		if storage != r.Table.Storage && path.Searches == nil && table.Covers(r.Table, path.Index.Index, r.Wanted()) {
			n.kind = "Index Only Scan"
		}
		if n.title = n.kind; path.Reverse {
			n.title += " Backward"
		}
		n.title += " using " + path.Index.Name
		n.note("Index Cond", d.path(path))
	}
	if n.title += " on " + r.Table.Name; r.Alias != "" && r.Alias != r.Table.Name {
		n.title, n.labels = n.title+" "+r.Alias, append(n.labels, fact{"Alias", r.Alias})
	}
	if r.Lock != nil {
		n.note("Lock", [...]string{"", "key share", "share", "no key update", "update"}[r.Lock.Mode])
	}
	if d.Costs && r.Pushdown != nil {
		work := "columns"
		if len(r.Pushdown.Conditions) > 0 {
			work += ", filter"
		}
		if len(r.Pushdown.Sifters) > 0 {
			work += ", join keys"
		}
		if r.Pushdown.Aggregate != nil {
			work += ", partial aggregate"
		}
		n.note("At Ranges", work)
	}
	if d.Costs && !r.Table.Virtual {
		d.placement(n, storage.Span().Intersect(knownSpan(r.Path)))
	}
}

// knownSpan returns the keys that a path, which may be nil, is sure to stay within whatever its parameters are.
func knownSpan(path *tree.Path) txn.Span {
	if path == nil || !path.InKeyOrder() {
		return wire.Everything
	}
	constant := func(e *tree.Expr) (types.Value, bool) {
		if e == nil || e.Bare().Op != tree.Const {
			return types.Null, false
		}
		return e.Bare().Value, true
	}
	var part table.Range
	whole := func() txn.Span {
		spans := part.AppendSpans(nil, path.Index.Index)
		return txn.Span{Start: spans[0].Start, End: spans[len(spans)-1].End}
	}
	for _, m := range path.Prefix {
		v, known := constant(m.Expr)
		if !known || m.List {
			return whole()
		}
		part.Prefix = append(part.Prefix, v)
	}
	part.Low.Value, _ = constant(path.Low.Expr)
	part.High.Value, _ = constant(path.High.Expr)
	part.Low.Inclusive, part.High.Inclusive = path.Low.Inclusive, path.High.Inclusive
	return whole()
}

// placement notes how many ranges hold a part of span, and which nodes lead them.
func (d *describer) placement(n *node, span txn.Span) {
	var leaders []uint32
	for _, r := range d.Ranges {
		if bytes.Compare(r.Span.Start, span.End) < 0 && (len(r.Span.End) == 0 || bytes.Compare(span.Start, r.Span.End) < 0) {
			leaders = append(leaders, uint32(r.Leader))
		}
	}
	n.note("Ranges", fmt.Sprint(len(leaders)))
	slices.Sort(leaders)
	n.note("Nodes", strings.Trim(fmt.Sprint(slices.Compact(leaders)), "[]"))
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// perLoop returns the rows and milliseconds of an average run.
func (a Actual) perLoop() (rows, time float64) {
	loops := float64(max(a.Loops, 1))
	return math.Round(float64(a.Rows) / loops), math.Round(milliseconds(a.Time)/loops*1000) / 1000
}

// Text returns the lines of a plan.
func Text(q *tree.Query, o Options) []string {
	lines := describe(q, o).text(nil, o, "", "")
	if o.Planning != 0 {
		if lines = append(lines, fmt.Sprintf("Planning Time: %.3f ms", milliseconds(o.Planning))); o.Actual != nil {
			lines = append(lines, fmt.Sprintf("Execution Time: %.3f ms", milliseconds(o.Execution)))
		}
	}
	return lines
}

func (n *node) text(lines []string, o Options, indent, arrow string) []string {
	if n.role != "" {
		lines, indent = append(lines, indent+n.role), indent+"  "
	}
	line := indent + arrow + n.title
	if e := n.rel.Estimated(); o.Costs {
		line += fmt.Sprintf("  (cost=0.00..%.2f rows=%.0f)", e.Cost, e.Rows)
	}
	if o.Actual != nil {
		actual := o.Actual(n.rel)
		switch rows, time := actual.perLoop(); {
		case actual.Loops == 0:
			line += " (never executed)"
		case o.Timing:
			line += fmt.Sprintf(" (actual time=%.3f rows=%.0f loops=%d)", time, rows, actual.Loops)
		default:
			line += fmt.Sprintf(" (actual rows=%.0f loops=%d)", rows, actual.Loops)
		}
	}
	lines, indent = append(lines, line), indent+strings.Repeat(" ", len(arrow)+2)
	for _, f := range n.facts {
		lines = append(lines, indent+f.name+": "+f.value)
	}
	for _, child := range n.children {
		lines = child.text(lines, o, indent, "->  ")
	}
	return lines
}

// JSON returns a plan as one line, which holds a document.
func JSON(q *tree.Query, o Options) ([]string, error) {
	top := map[string]any{"Plan": describe(q, o).object(o)}
	if o.Planning != 0 {
		if top["Planning Time"] = milliseconds(o.Planning); o.Actual != nil {
			top["Execution Time"] = milliseconds(o.Execution)
		}
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode([]any{top})
	return []string{strings.TrimSpace(out.String())}, err
}

func (n *node) object(o Options) map[string]any {
	object := map[string]any{"Node Type": n.kind}
	for _, f := range slices.Concat(n.labels, n.facts) {
		object[f.name] = f.value
	}
	if n.role != "" {
		object["Subplan Name"] = n.role
	}
	if e := n.rel.Estimated(); o.Costs {
		object["Total Cost"], object["Plan Rows"] = math.Round(e.Cost*100)/100, math.Round(e.Rows)
	}
	if o.Actual != nil {
		actual := o.Actual(n.rel)
		rows, time := actual.perLoop()
		if object["Actual Rows"], object["Actual Loops"] = rows, actual.Loops; o.Timing {
			object["Actual Total Time"] = time
		}
	}
	var children []map[string]any
	for _, child := range n.children {
		children = append(children, child.object(o))
	}
	if children != nil {
		object["Plans"] = children
	}
	return object
}
