package table

import (
	"context"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// A checker completes and checks one row by itself: generated columns, NOT NULL, CHECK and the bounds of its partition.
type checker struct {
	session   *Session
	table     *catalog.Relation
	generated []generated
	notNull   []int
	checks    []check
	belongs   func(row []types.Value) (bool, error) // for a partition
}

type generated struct {
	position int
	value    Expr
}

type check struct {
	name  string
	holds Expr
}

func (s *Session) newChecker(ctx context.Context, r *catalog.Relation) (checker, error) {
	k := checker{session: s, table: r}
	for i, c := range r.Columns {
		if c.NotNull || c.PendingNotNull {
			k.notNull = append(k.notNull, i)
		}
		if c.Generated {
			value, err := s.Compile(ctx, r, c.Default.SQL, c.Type, c.Typmod)
			if err != nil {
				return k, err
			}
			k.generated = append(k.generated, generated{i, value})
		}
	}
	for _, c := range r.Constraints {
		if c.Kind == catalog.Check {
			holds, err := s.Compile(ctx, r, c.Check.SQL, types.Bool, types.NoTypmod)
			if err != nil {
				return k, err
			}
			k.checks = append(k.checks, check{c.Name, holds})
		}
	}
	slices.SortFunc(k.checks, func(a, b check) int { return strings.Compare(a.name, b.name) })
	var err error
	if r.Partition != nil {
		k.belongs, err = s.PartitionTest(ctx, r)
	}
	return k, err
}

func (k *checker) checkPartition(row []types.Value) error {
	if k.belongs == nil {
		return nil
	}
	if belongs, err := k.belongs(row); belongs || err != nil {
		return err
	}
	return k.failing(row, "", pgerr.CheckViolation, "new row for relation %q violates partition constraint", k.table.Name)
}

func (k *checker) complete(row []types.Value) (err error) {
	for _, g := range k.generated {
		if row[g.position], err = g.value(row); err != nil {
			return err
		}
	}
	for _, i := range k.notNull {
		if row[i].IsNull() {
			name := k.table.Columns[i].Name
			e := k.failing(row, "", pgerr.NotNullViolation, "null value in column %q of relation %q violates not-null constraint", name, k.table.Name)
			e.Column = name
			return e
		}
	}
	for _, c := range k.checks {
		holds, err := c.holds(row)
		if err != nil {
			return err
		}
		if !holds.IsNull() && !holds.Bool() {
			return k.failing(row, c.name, pgerr.CheckViolation, "new row for relation %q violates check constraint %q", k.table.Name, c.name)
		}
	}
	return k.checkPartition(row)
}

func (k *checker) failing(row []types.Value, constraint string, code pgerr.Code, format string, args ...any) *pgerr.Error {
	const shown = 64
	e := k.session.Violation(k.table, constraint, code, format, args...)
	if !k.session.mayShow(k.table) {
		return e
	}
	var texts []string
	for _, c := range k.table.LiveColumns() {
		text := k.session.text(c.Type, row[c.Num-1])
		if short := types.FirstChars(text, shown); short != text {
			text = short + "..."
		}
		texts = append(texts, text)
	}
	return e.WithDetail("Failing row contains (%s).", strings.Join(texts, ", "))
}

// Violation returns an error with the fields that name a table and its constraint.
func (s *Session) Violation(r *catalog.Relation, constraint string, code pgerr.Code, format string, args ...any) *pgerr.Error {
	e := pgerr.New(code, format, args...)
	e.Schema, e.Table, e.Constraint = s.View.NameOf(r.Parent), r.Name, constraint
	return e
}

// mayShow reports whether an error may show the user a table's values.
func (s *Session) mayShow(r *catalog.Relation) bool {
	user := s.View.User()
	return s.View.Allowed(user, r, catalog.Select) && !s.View.PoliciesApply(user, r)
}

func (s *Session) text(t *types.Type, v types.Value) string {
	if v.IsNull() {
		return "null"
	}
	return t.Text(s.Env, v)
}

// withKey adds to e a detail such as "Key (a, b)=(1, 2) already exists.", if the user may read r.
func (s *Session) withKey(e *pgerr.Error, r *catalog.Relation, keys []catalog.IndexKey, values []types.Value, predicate string) error {
	if !s.mayShow(r) {
		return e
	}
	names, texts := make([]string, len(keys)), make([]string, len(keys))
	for i, key := range keys {
		if texts[i] = s.text(key.Type, values[i]); key.Expr != nil {
			names[i] = key.Expr.SQL
		} else {
			names[i] = r.Columns[key.Column-1].Name
		}
	}
	return e.WithDetail("Key (%s)=(%s) %s.", strings.Join(names, ", "), strings.Join(texts, ", "), predicate)
}

func (s *Session) uniqueViolation(r *catalog.Relation, x *catalog.Index) *pgerr.Error {
	return s.Violation(r, x.Name, pgerr.UniqueViolation, "duplicate key value violates unique constraint %q", x.Name)
}

func (s *Session) duplicate(r *catalog.Relation, x *catalog.Index, key []types.Value) error {
	return s.withKey(s.uniqueViolation(r, x), r, x.Keys, key, "already exists")
}

// duplicateOf is duplicate for a stored row.
func (s *Session) duplicateOf(ix *indexer, stored []byte) error {
	row := make([]types.Value, len(ix.table.Columns))
	if err := DecodeRow(ix.table.Columns, AllColumns(ix.table), stored, row); err != nil {
		return err
	}
	if err := ix.compute(row); err != nil {
		return err
	}
	return s.duplicate(ix.table, ix.index, ix.values)
}
