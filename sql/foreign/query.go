package foreign

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/spandreldb/spandrel/sql/builtin/text"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Test is a condition in a form that the other server can be asked for: one on a column, or else any of several lists.
type Test struct {
	Column *catalog.Column
	// Operator is a comparison, LIKE, or IS NULL. Quantifier is ANY or ALL if the operand is an array.
	Operator, Quantifier string
	Negated              bool
	// Operand is the place of the value among the query's.
	Operand int

	Alternatives [][]Test
}

// IsNull is the operator without an operand.
const IsNull = "IS NULL"

// A Query asks for some of the columns and rows of a foreign table.
type Query struct {
	Table *catalog.Relation
	// Schema is that of the table on this side.
	Schema string
	// Wanted has the places of the columns.
	Wanted []int
	Tests  []Test
}

// Comparable reports whether every server orders the values of a type as this one does, if need be under the collation C.
func Comparable(t *types.Type) bool {
	return slices.Contains([]*types.Type{
		types.Bool, types.Int2, types.Int4, types.Int8, types.Float4, types.Float8, types.Numeric, types.Text, types.Varchar, types.BPChar,
		types.Bytea, types.UUID, types.Date, types.Time, types.Timestamp, types.TimestampTZ,
	}, t.Base())
}

// Literal prints an operand so that it reads the same under any settings.
func Literal(t *types.Type, v types.Value) string {
	t = t.Base()
	name := "pg_catalog." + t.Name
	if t.Elem != nil {
		name = "pg_catalog." + t.Elem.Base().Name + "[]"
	}
	if v.IsNull() {
		return "NULL::" + name
	}
	return text.QuoteLiteral(t.Text(types.NewEnv(), v)) + "::" + name
}

func columnName(c *catalog.Column) string {
	return types.QuoteName(c.ForeignOptions.Get("column_name", c.Name))
}

// SQL returns the statement. It leaves out the tests for which operand has no text.
func (q *Query) SQL(operand func(Test) (string, bool)) string {
	names := make([]string, len(q.Wanted))
	for i, place := range q.Wanted {
		names[i] = columnName(q.Table.Columns[place])
	}
	sql := "SELECT " + cmp.Or(strings.Join(names, ", "), "NULL") + " FROM " + q.source()
	if where := conjunction(q.Tests, operand); where != "" {
		sql += " WHERE " + where
	}
	return sql
}

func (q *Query) source() string {
	options := q.Table.Foreign.Options
	return types.QuoteName(options.Get("schema_name", q.Schema)) + "." + types.QuoteName(options.Get("table_name", q.Table.Name))
}

func conjunction(tests []Test, operand func(Test) (string, bool)) string {
	var terms []string
	for _, t := range tests {
		if term := t.sql(operand); term != "" {
			terms = append(terms, term)
		}
	}
	return strings.Join(terms, " AND ")
}

func (t Test) sql(operand func(Test) (string, bool)) string {
	if t.Column == nil {
		arms := make([]string, len(t.Alternatives))
		for i, tests := range t.Alternatives {
			if arms[i] = conjunction(tests, operand); arms[i] == "" {
				return ""
			}
		}
		return "(" + strings.Join(arms, " OR ") + ")"
	}
	value, ok := operand(t)
	if !ok {
		return ""
	}
	sql := columnName(t.Column)
	// Text that is the same is equal in any collation, so a plain equality can use the column's index.
	if t.Column.Type.Collation != nil && t.Operator != IsNull && (t.Operator != "=" || t.Negated) {
		sql += ` COLLATE "C"`
	}
	switch sql += " " + t.Operator; {
	case t.Quantifier != "":
		sql += " " + t.Quantifier + " (" + value + ")"
	case t.Operator != IsNull:
		sql += " " + value
	}
	if t.Negated {
		return "NOT (" + sql + ")"
	}
	return sql
}

// holdsSame reports whether a column has on this side the very values that it has on the other, in a type that compares alike.
func holdsSame(c *catalog.Column, remote pgconn.FieldDescription) bool {
	own, other := c.Type.Base(), types.ByOID(types.OID(remote.DataTypeOID))
	both := func(family ...*types.Type) bool {
		return slices.Contains(family, own) && slices.Contains(family, other)
	}
	typmod := c.Typmod
	for t := c.Type; t.Domain != nil && typmod < 0; t = t.Domain.Base {
		typmod = t.Domain.Typmod
	}
	return (own == other || both(types.Int2, types.Int4, types.Int8) || both(types.Text, types.Varchar)) && (typmod < 0 || typmod == remote.TypeModifier)
}
