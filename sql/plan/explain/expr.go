package explain

import (
	"fmt"
	"strings"

	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

func (d *describer) each(exprs []*tree.Expr) []string {
	texts := make([]string, len(exprs))
	for i, e := range exprs {
		texts[i] = d.expr(e)
	}
	return texts
}

func (d *describer) list(exprs []*tree.Expr) string { return strings.Join(d.each(exprs), ", ") }

func (d *describer) conditions(exprs []*tree.Expr) string {
	return strings.Join(d.each(exprs), " AND ")
}

func (d *describer) sortKeys(keys []tree.SortKey) string {
	texts := d.each(tree.KeyExprs(keys))
	for i, k := range keys {
		if k.Desc {
			texts[i] += " DESC"
		}
		if k.NullsFirst && !k.Desc {
			texts[i] += " NULLS FIRST"
		} else if k.Desc && !k.NullsFirst {
			texts[i] += " NULLS LAST"
		}
	}
	return strings.Join(texts, ", ")
}

func (d *describer) path(p *tree.Path) string {
	var terms []string
	for _, alternative := range p.Alternatives {
		if alternative.Index == nil {
			terms = append(terms, d.path(alternative))
		} else {
			terms = append(terms, "("+d.path(alternative)+" using "+alternative.Index.Name+")")
		}
	}
	if terms != nil {
		return strings.Join(terms, " OR ")
	}
	add := func(key int, test string) { terms = append(terms, "("+d.expr(p.Index.Keys[key].Expr)+" "+test+")") }
	for _, s := range p.Searches {
		terms = append(terms, "("+d.expr(s.Key)+" "+s.Operator+" "+d.expr(s.Operand)+")")
	}
	for i, m := range p.Prefix {
		switch {
		case m.Expr == nil:
			add(i, "IS NULL")
		case m.List:
			add(i, "= ANY ("+d.expr(m.Expr)+")")
		default:
			add(i, "= "+d.expr(m.Expr))
		}
	}
	for i, b := range []tree.KeyBound{p.Low, p.High} {
		operator := [...]string{">", "<"}[i]
		if b.Inclusive {
			operator += "="
		}
		if b.Expr != nil {
			add(len(p.Prefix), operator+" "+d.expr(b.Expr))
		}
	}
	return strings.Join(terms, " AND ")
}

// forms has the operations that are written as a pattern around their list of arguments.
var forms = map[tree.Op]string{
	tree.Not: "(NOT %s)", tree.IsTrue: "(%s IS TRUE)", tree.IsNull: "(%s IS NULL)", tree.AllNull: "(%s IS NULL)", tree.NoneNull: "(%s IS NOT NULL)",
	tree.Coalesce: "COALESCE(%s)", tree.Greatest: "GREATEST(%s)", tree.Least: "LEAST(%s)",
	tree.Array: "ARRAY[%s]", tree.Stack: "ARRAY[%s]", tree.Record: "ROW(%s)", tree.Omitted: "%s", tree.Try: "try(%s)",
	tree.SetField: "assign(%s)", tree.SetElement: "assign(%s)", tree.SetSlice: "assign(%s)",
}

func (d *describer) expr(e *tree.Expr) string {
	if e = e.Bare(); e.Op == tree.Let {
		return "(" + d.expr(e.Args[1]) + " WITH value = " + d.expr(e.Args[0]) + ")"
	}
	args := d.each(e.Args)
	switch e.Op {
	case tree.Const:
		return d.constant(e)
	case tree.Param:
		return fmt.Sprintf("$%d", e.Index+1)
	case tree.Ref:
		return d.column(e.Column)
	case tree.Call:
		return call(e.Func.Func.Name, args)
	case tree.Cast:
		return args[0] + "::" + e.Type.Format(e.Typmod)
	case tree.And:
		return "(" + strings.Join(args, " AND ") + ")"
	case tree.Or:
		return "(" + strings.Join(args, " OR ") + ")"
	case tree.Same:
		return "(" + args[0] + " IS NOT DISTINCT FROM " + args[1] + ")"
	case tree.Any:
		return "(" + args[0] + " " + e.Func.Func.Name + " ANY (" + args[1] + "))"
	case tree.All:
		return "(" + args[0] + " " + e.Func.Func.Name + " ALL (" + args[1] + "))"
	case tree.Case:
		text := "CASE"
		for ; len(args) > 1; args = args[2:] {
			text += " WHEN " + args[0] + " THEN " + args[1]
		}
		return text + " ELSE " + args[0] + " END"
	case tree.Field:
		return "(" + args[0] + ")." + e.Args[0].Type.Base().Fields[e.Index].Name
	case tree.Element:
		return args[0] + "[" + strings.Join(args[1:], "][") + "]"
	case tree.Slice:
		text := args[0]
		for args = args[1:]; len(args) > 0; args = args[2:] {
			text += "[" + args[0] + ":" + args[1] + "]"
		}
		return text
	case tree.Exists:
		return "EXISTS(" + d.subplanName(e.Sub) + ")"
	case tree.Collect:
		return "ARRAY(" + d.subplanName(e.Sub) + ")"
	case tree.Scalar:
		return "(" + d.subplanName(e.Sub) + ")"
	case tree.Some:
		return "(ANY " + args[0] + " OF " + d.subplanName(e.Sub) + ")"
	}
	return fmt.Sprintf(forms[e.Op], strings.Join(args, ", "))
}

func (d *describer) column(c *tree.Column) string {
	switch {
	case d.definitions[c] != nil:
		return d.expr(d.definitions[c])
	case c.Name == "":
		return "value"
	case c.Qualifier == "":
		return c.Name
	}
	return c.Qualifier + "." + c.Name
}

func (d *describer) constant(e *tree.Expr) string {
	if e.Value.IsNull() {
		return "NULL"
	}
	if e.Type == types.Bool {
		return fmt.Sprint(e.Value.Bool())
	}
	text := strings.ToValidUTF8(e.Type.Text(d.Env, e.Value), "\U0010FFFF")
	if e.Type.Category == types.CategoryNumeric {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

func call(name string, args []string) string {
	switch {
	case !strings.ContainsAny(name, "+-*/<>=~!@#%^&|?"):
		return name + "(" + strings.Join(args, ", ") + ")"
	case len(args) == 1:
		return "(" + name + " " + args[0] + ")"
	}
	return "(" + args[0] + " " + name + " " + args[1] + ")"
}
