package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// systemColumn binds tableoid, ctid, xmin or xmax.
func (b *binder) systemColumn(it *item, name string, at int32) *tree.Expr {
	var e *tree.Expr
	switch r := it.relation; {
	case name == "tableoid" && r.Partitioning == nil && (!it.nullable || it.system == nil):
		e = tableOID(r)
	case it.system == nil || name == "cmin" || name == "cmax":
		b.unsupported(at, "the system column %s in this place", name)
	case name == "tableoid":
		e = b.builtin("pg_partition_of_key", at, tableOID(r), it.system("ctid"))
	default:
		e = it.system(name)
	}
	if it.access != nil {
		it.access.touch(catalog.Select, -1-slices.Index(catalog.SystemColumns, name))
	}
	if it.level != nil && it.level.owner != nil {
		for _, c := range tree.Uses(e).List {
			it.level.owner[c] = it
		}
	}
	return b.noteOrigin(e, Origin{Source: it.origin, Name: name})
}

func tableOID(r *catalog.Relation) *tree.Expr { return tree.Constant(types.Oid, types.NewOID(r.OID)) }

func noTransaction() *tree.Expr { return tree.Constant(types.XID, types.NewInt(0)) }

// scanned returns the system columns of the rows of a scan.
func (b *binder) scanned(scan *tree.Scan) func(name string) *tree.Expr {
	width := len(scan.Columns)
	return func(name string) *tree.Expr {
		switch name {
		case "ctid":
			return b.keyOf(scan)
		case "xmax":
			return noTransaction()
		}
		if !scan.Table.Columns[len(scan.Table.Columns)-1].Stamp {
			scan.Table, scan.Columns = scan.Table.WithStamp(), append(slices.Clip(scan.Columns), b.out.Column(name, types.XID, types.NoTypmod))
		}
		return scan.Columns[width].Ref()
	}
}

// returned computes a system column of the rows that a change returns. As in PostgreSQL,
// xmax tells the rows that ON CONFLICT updated from those that were inserted.
func (t *target) returned(name string) *tree.Expr {
	m, own := t.node, t.builtin("pg_row_stamp", nowhere)
	ifVerb := func(verb string, then, otherwise *tree.Expr) *tree.Expr {
		is := t.predicate("=", t.verbOf(m), tree.Constant(types.Text, types.NewText(verb)), nowhere)
		return tree.New(tree.Case, types.XID, is, then, otherwise)
	}
	switch {
	case name == "ctid":
		if m.NewKey == nil {
			m.NewKey = t.out.Column(name, types.TID, types.NoTypmod)
		}
		return m.NewKey.Ref()
	case name == "xmax" && m.Conflict != nil:
		return ifVerb("UPDATE", own, noTransaction())
	case name == "xmax":
		return ifVerb("DELETE", own, noTransaction())
	case m.Key == nil:
		return own
	}
	return ifVerb("DELETE", t.system(name), own)
}

func (b *binder) verbOf(m *tree.Modify) *tree.Expr {
	if m.Verb == nil {
		m.Verb = b.out.Column("merge_action", types.Text, types.NoTypmod)
	}
	return m.Verb.Ref()
}

// position adds to the query of a cursor the keys of the rows that WHERE CURRENT OF may
// change: those that it locks, or else those of the one table that it reads row by row.
func (b *binder) position(r *result) {
	var locked []*tree.Scan
	simple := r.unlockable == ""
	tree.Walk(r.rel, func(rel tree.Rel) {
		switch rel := rel.(type) {
		case *tree.Lock:
			if i := slices.IndexFunc(r.scans, func(scan *tree.Scan) bool { return scan.Key == rel.Key.Column }); i >= 0 {
				locked = append(locked, r.scans[i])
			}
		case *tree.Join, *tree.Aggregate, *tree.Distinct, *tree.SetOp, *tree.Window:
			simple = false
		}
	})
	if locked == nil && simple {
		locked = slices.DeleteFunc(slices.Clone(r.scans), func(scan *tree.Scan) bool { return !scan.Table.IsTable() })
	}
	for _, scan := range locked {
		b.out.Exprs, b.out.Positions = append(b.out.Exprs, b.keyOf(scan)), append(b.out.Positions, scan.Table.OID)
	}
}

// currentOf limits a change to the row that a cursor is on.
func (t *target) currentOf(s *scope, n *pg.CurrentOfExpr) {
	if t.relation.Kind == catalog.KindView {
		t.unsupported(nowhere, "WHERE CURRENT OF on a view")
	}
	name := t.variable(s, []string{n.CursorName}, false, nowhere)
	if name == nil || !name.Type.Is(types.RefCursor) {
		name = tree.Constant(types.RefCursor, types.NewText(n.CursorName))
	}

	t.scan.At, t.scan.Indexes = t.builtin("pg_cursor_position", nowhere, name, tableOID(t.table)), nil
}
