package ddl

import (
	"context"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/types"
)

// validator returns a test of a stored row against those columns that are NOT NULL, and those constraints that are valid checks.
func (s *Session) validator(ctx context.Context, r *catalog.Relation, columns []*catalog.Column, constraints []*catalog.Constraint) (func([]types.Value) error, error) {
	var names []string
	var conditions []table.Expr
	for _, c := range constraints {
		if c.Kind == catalog.Check && !c.NotValid {
			holds, err := s.tables.Compile(ctx, r, c.Check.SQL, types.Bool, types.NoTypmod)
			if err != nil {
				return nil, err
			}
			names, conditions = append(names, c.Name), append(conditions, holds)
		}
	}
	return func(row []types.Value) error {
		for _, c := range columns {
			if c.NotNull && row[c.Num-1].IsNull() {
				e := s.tables.Violation(r, "", pgerr.NotNullViolation, "column %q of relation %q contains null values", c.Name, r.Name)
				e.Column = c.Name
				return e
			}
		}
		for i, holds := range conditions {
			if result, err := holds(row); err != nil {
				return err
			} else if !result.IsNull() && !result.Bool() {
				return s.tables.Violation(r, names[i], pgerr.CheckViolation, "check constraint %q of relation %q is violated by some row", names[i], r.Name)
			}
		}
		return nil
	}, nil
}

// validate tests all rows of a table with a validator.
func (s *Session) validate(ctx context.Context, t *draft, columns []*catalog.Column, constraints ...*catalog.Constraint) error {
	if t.empty {
		return nil
	}
	defer s.view.Maintain(t.Owner)()
	s.tables.Meter.Start(table.Validating, t.Relation, "")
	valid, err := s.validator(ctx, t.Relation, columns, constraints)
	if err != nil {
		return err
	}
	return s.tables.Each(ctx, t.Relation, func(_ []byte, row []types.Value) error { return valid(row) })
}

// An assignment computes a column of a rewritten row from the row as it was.
type assignment struct {
	column *catalog.Column
	value  table.Expr
}

// rewrite copies a table into new storage, and builds all its indexes. The rows were stored with the given columns.
func (s *Session) rewrite(ctx context.Context, t *draft, stored []*catalog.Column, assignments []assignment) error {
	if t.Storage == 0 {
		return nil
	}
	defer s.view.Maintain(t.Owner)()
	s.tables.Meter.Start(table.Rewriting, t.Relation, "")
	old := *t.Relation
	old.Columns, old.Indexes = stored, nil
	if err := s.renew(ctx, t); err != nil {
		return err
	}
	valid, err := s.validator(ctx, t.Relation, t.LiveColumns(), t.Constraints)
	if err != nil {
		return err
	}
	loader, err := s.tables.NewLoader(ctx, t.Relation)
	if err != nil {
		return err
	}
	row := make([]types.Value, len(t.Columns))
	err = s.tables.Each(ctx, &old, func(_ []byte, before []types.Value) (err error) {
		copy(row, before)
		for _, a := range assignments {
			if row[a.column.Num-1], err = a.value(before); err != nil {
				return err
			}
		}
		if err := valid(row); err != nil {
			return err
		}
		return loader.Add(ctx, row)
	})
	if err != nil {
		return err
	}
	if t.Rows, err = loader.Finish(ctx); err != nil {
		return err
	}
	t.Analyzed = t.Rows > 0
	return s.gatherChildren(ctx, t)
}

// recompute rewrites a table with a column set to an expression, and checks the foreign keys that involve it.
func (s *Session) recompute(ctx context.Context, t *draft, c *catalog.Column, sql string) error {
	value, err := s.tables.Compile(ctx, t.Relation, sql, c.Type, c.Typmod)
	if err != nil {
		return err
	}
	// The expression may advance a sequence that is new too.
	if err := s.store(ctx, t); err != nil {
		return err
	}
	if err := s.rewrite(ctx, t, t.Columns, []assignment{{c, value}}); err != nil {
		return err
	}
	return s.recheckForeignKeys(ctx, t, c)
}

// recheckForeignKeys stores a table, and checks the foreign keys from and to a column that has changed.
func (s *Session) recheckForeignKeys(ctx context.Context, t *draft, c *catalog.Column) error {
	if err := s.store(ctx, t); err != nil {
		return err
	}
	for _, d := range s.view.Dependents(catalog.Ref{OID: t.OID, Column: c.Num}) {
		child, ok := s.view.Object(d.By.OID).(*catalog.Relation)
		if !ok {
			continue
		}
		fk := first(child.Constraints, func(c *catalog.Constraint) bool { return c.OID == d.By.OID && c.References != nil })
		if fk == nil {
			continue
		}
		if err := s.lockAll(ctx, child.OID, fk.References.Table); err != nil {
			return err
		}
		if err := s.checkForeignKey(child, s.view.RelationByOID(fk.References.Table), fk); err != nil {
			return err
		}
		if !fk.NotValid && child.Storage != 0 {
			if err := s.tables.ValidateForeignKey(ctx, child, fk); err != nil {
				return err
			}
		}
	}
	return nil
}
