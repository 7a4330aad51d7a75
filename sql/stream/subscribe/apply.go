package subscribe

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/stream/pgoutput"
	"github.com/spandreldb/spandrel/sql/types"
)

// A target is a table of the publisher, and the one of that name here.
type target struct {
	remote *pgoutput.Relation

	resolved *catalog.Snapshot // under which the rest is true
	table    *catalog.Relation
	name     string
	entry    *catalog.SubscribedTable // nil if the subscription does not have the table
	columns  []*catalog.Column        // for each of remote's
	// key has the places of the columns by which a row is found. Unless they are unique here, the first match is taken.
	key    []int
	unique bool
}

// targetOf returns nil for a table that the commit under way is to pass by.
func (w *Worker) targetOf(oid types.OID) (*target, error) {
	t, view := w.targets[oid], w.Local.View()
	if t == nil || w.current == 0 {
		return nil, errProtocol
	}
	if uint64(w.current) == w.Subscription.Skip {
		return nil, nil
	}
	if t.resolved != view.Snapshot {
		if err := w.flushInserts(); err != nil {
			return nil, err
		}
		if err := w.resolve(t); err != nil {
			return nil, err
		}
	}
	if t.entry == nil || w.current < w.progress.Copied[t.entry.OID] {
		return nil, nil
	}
	return t, nil
}

func (w *Worker) resolve(t *target) error {
	view, name := w.Local.View(), catalog.Name{Schema: t.remote.Schema, Name: t.remote.Name}
	oid, err := view.Find(catalog.Relations, name)
	r := view.RelationByOID(oid)
	if err != nil || r == nil {
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "logical replication target relation %q does not exist", name.String())
	}
	*t = target{remote: t.remote, resolved: view.Snapshot, table: r, name: w.nameOf(r)}
	i := slices.IndexFunc(w.Subscription.Tables, func(entry *catalog.SubscribedTable) bool { return entry.Table == oid })
	if i < 0 {
		return nil
	}
	t.entry = w.Subscription.Tables[i]
	for i, column := range t.remote.Columns {
		c := r.Column(column.Name)
		if c == nil || c.Generated {
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "logical replication target relation %q is missing replicated column: %q", name.String(), column.Name)
		}
		if t.columns = append(t.columns, c); column.Key {
			t.key = append(t.key, i)
		}
	}
	for _, x := range []*catalog.Index{r.IdentityIndex(), r.PrimaryKey()} {
		if x == nil || x.Deferrable {
			continue
		}
		indexed := slices.DeleteFunc(slices.Clone(t.key), func(i int) bool {
			return !slices.ContainsFunc(x.Keys, func(k catalog.IndexKey) bool { return k.Column == t.columns[i].Num })
		})
		if len(indexed) == len(x.Keys) {
			t.key, t.unique = indexed, true
			break
		}
	}
	return nil
}

// A statement is built with its arguments.
type statement struct {
	strings.Builder
	args [][]byte
}

func (s *statement) add(texts ...string) {
	for _, text := range texts {
		s.WriteString(text)
	}
}

func argument(d pgoutput.Datum) []byte {
	if d.Kind == pgoutput.Null {
		return nil
	}
	return d.Data
}

func (s *statement) parameter(d pgoutput.Datum) string {
	s.args = append(s.args, argument(d))
	return "$" + strconv.Itoa(len(s.args))
}

func (w *Worker) exec(t *target, text string, args [][]byte) error {
	defer w.actFor(t.table)()
	return w.Local.Exec(text, args...)
}

// change passes over an update or deletion of a row that is not there, as PostgreSQL does.
func (w *Worker) change(m *pgoutput.Change) error {
	t, err := w.targetOf(m.Relation)
	if t == nil {
		return err
	}
	old := m.Old
	if m.OldKind == 0 {
		old = m.New
	}
	if len(old) != len(t.columns) || m.Operation != pgoutput.Delete && len(m.New) != len(t.columns) {
		return errProtocol
	}
	if m.Operation == pgoutput.Insert {
		return w.insert(t, m)
	}
	if err := w.flushInserts(); err != nil {
		return err
	}
	if len(t.key) == 0 {
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "the publisher sent no replica identity for table %q", t.table.Name)
	}
	var s statement
	if m.Operation == pgoutput.Delete {
		s.add("DELETE FROM ", t.name)
	} else {
		s.add("UPDATE ", t.name)
		separator := " SET "
		for i, d := range m.New {
			// Assigning to a key, even its own value, takes a stronger lock.
			sameKey := t.unique && slices.Contains(t.key, i) && bytes.Equal(d.Data, old[i].Data)
			if d.Kind != pgoutput.Unchanged && !sameKey {
				s.add(separator, types.QuoteName(t.columns[i].Name), " = ", s.parameter(d))
				separator = ", "
			}
		}
		if len(s.args) == 0 {
			return nil
		}
	}
	condition := w.condition(&s, t, old)
	if s.add(" WHERE ", condition); !t.unique {
		s.add(" AND ctid = (SELECT ctid FROM ", t.name, " WHERE ", condition, " LIMIT 1)")
	}
	err = w.exec(t, s.String(), s.args)
	if err == nil && m.Operation == pgoutput.Update && t.table.ExpireAt != 0 && w.Local.Changed() == 0 {
		return w.insert(t, m) // The row has expired here while the update that puts that off was on its way.
	}
	return err
}

// condition returns what a row must meet to have the key of old, with its arguments added to s.
func (w *Worker) condition(s *statement, t *target, old []pgoutput.Datum) string {
	return joined(t.key, func(i int) string {
		switch c := t.columns[i]; {
		case old[i].Kind == pgoutput.Null:
			return types.QuoteName(c.Name) + " IS NOT DISTINCT FROM NULL"
		case !c.Type.Ordered():
			return types.QuoteName(c.Name) + "::text = " + s.parameter(old[i]) + "::" + w.typeName(c) + "::text"
		default:
			return types.QuoteName(c.Name) + " = " + s.parameter(old[i]) + "::" + w.typeName(c)
		}
	}, " AND ")
}

// typeName has no modifier, which could cut a value until it matched.
func (w *Worker) typeName(c *catalog.Column) string {
	t, suffix := c.Type.Base(), ""
	if t.Elem != nil && t.Elem.Array == t {
		t, suffix = t.Elem, "[]"
	}
	schema := "pg_catalog"
	if defined := w.Local.View().Object(t.OID); defined != nil {
		schema = w.Local.View().NameOf(defined.Head().Parent)
	}
	return types.QuoteName(schema) + "." + types.QuoteName(t.Name) + suffix
}

// inserts are consecutive ones into one table, which go as one statement once they are many.
type inserts struct {
	target *target
	args   [][]byte
	rows   int
	size   int
}

const mostArguments, mostInsertBytes = 512, 1 << 20

func (w *Worker) insert(t *target, m *pgoutput.Change) error {
	in := &w.inserts
	if in.target != t {
		if err := w.flushInserts(); err != nil {
			return err
		}
	}
	in.target, in.rows = t, in.rows+1
	for _, d := range m.New {
		if d.Kind == pgoutput.Unchanged {
			return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "the publisher left a large value out of a new row of table %q", t.table.Name).
				WithHint("With a row filter, give the table REPLICA IDENTITY FULL.")
		}
		in.args, in.size = append(in.args, bytes.Clone(argument(d))), in.size+len(d.Data)
	}
	switch {
	case len(in.args)+len(t.columns) > mostArguments:
		return w.insertBy(in.rows)
	case in.size > mostInsertBytes || len(t.columns) == 0:
		return w.flushInserts()
	}
	return nil
}

// flushInserts inserts the rows one by one, so that a table has two statements to plan, and not one for each number of rows.
func (w *Worker) flushInserts() error {
	if w.inserts.rows == 0 {
		return nil
	}
	return w.insertBy(1)
}

func (w *Worker) insertBy(rows int) (err error) {
	in := w.inserts
	w.inserts = inserts{args: in.args[:0]}
	t := in.target
	if len(t.columns) == 0 {
		return w.exec(t, "INSERT INTO "+t.name+" DEFAULT VALUES", nil)
	}
	var s statement
	s.add("INSERT INTO ", t.name, " (", joined(t.columns, func(c *catalog.Column) string { return types.QuoteName(c.Name) }, ", "), ") VALUES (")
	for i := range rows * len(t.columns) {
		if i%len(t.columns) > 0 {
			s.add(",")
		} else if i > 0 {
			s.add("),(")
		}
		s.add("$", strconv.Itoa(i+1))
	}
	s.add(")")
	for args := range slices.Chunk(in.args, rows*len(t.columns)) {
		if err := w.exec(t, s.String(), args); err != nil {
			return err
		}
	}
	return nil
}

// truncate does not cascade: the publisher names all that it has truncated, and other tables are not its to empty.
func (w *Worker) truncate(m *pgoutput.Truncate) error {
	var targets []*target
	for _, oid := range m.Relations {
		t, err := w.targetOf(oid)
		if err != nil {
			return err
		} else if t != nil {
			targets = append(targets, t)
		}
	}
	if err := w.flushInserts(); err != nil || targets == nil {
		return err
	}
	text := "TRUNCATE " + joined(targets, func(t *target) string { return t.name }, ", ")
	if m.Restart {
		text += " RESTART IDENTITY"
	}
	if !slices.ContainsFunc(targets, func(t *target) bool { return t.table.Owner != targets[0].table.Owner }) {
		return w.exec(targets[0], text, nil)
	}
	fires := func(trigger *catalog.Trigger) bool {
		return trigger.Events&catalog.OnTruncate != 0 && (trigger.Enabled == 'A' || trigger.Enabled == 'R')
	}
	for _, t := range targets {
		for _, r := range w.Local.View().WithPartitions(t.table) {
			if !w.Subscription.RunAsOwner && slices.ContainsFunc(r.Triggers, fires) {
				return pgerr.Unsupported("truncating tables of several owners, one of which has a replica trigger for it,").WithHint("Set run_as_owner for the subscription.")
			}
		}
	}
	return w.Local.Exec(text)
}
