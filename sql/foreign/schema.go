package foreign

import (
	"context"
	"fmt"

	"github.com/spandreldb/spandrel/sql/builtin/text"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

// A Table is a table, view or the like that a server has.
type Table struct {
	Name      string
	Partition bool
	Columns   []Column
}

// A Column is one of its columns. Type and Default are SQL, and Collation is empty if it is that of the type.
type Column struct {
	Name, Type, Default, Collation string
	NotNull                        bool
}

// columnsQuery yields a row of NULL for a schema without tables, and none if there is no such schema.
const columnsQuery = `SELECT c.relname, c.relispartition, a.attname, format_type(a.atttypid, a.atttypmod),
	CASE WHEN a.attgenerated = '' THEN pg_get_expr(d.adbin, d.adrelid) END, l.collname, a.attnotnull
FROM pg_namespace n
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
LEFT JOIN pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_collation l ON l.oid = a.attcollation AND a.attcollation <> t.typcollation
WHERE n.nspname = %s ORDER BY c.relname, a.attnum`

// Tables lists what a schema of a server has.
func (s *Session) Tables(ctx context.Context, server *catalog.Server, schema string) (tables []*Table, _ error) {
	l, err := s.link(ctx, server, s.view.User())
	if err != nil {
		return nil, err
	}
	rows, err := l.run(ctx, fmt.Sprintf(columnsQuery, text.QuoteLiteral(schema)))
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, pgerr.New(pgerr.FDWSchemaNotFound, "schema %q is not present on foreign server %q", schema, server.Name)
	}
	for _, row := range rows {
		var fields [7]string
		for i := range min(len(row), len(fields)) {
			fields[i] = row[i].Text()
		}
		if fields[0] != "" && (tables == nil || tables[len(tables)-1].Name != fields[0]) {
			tables = append(tables, &Table{Name: fields[0], Partition: fields[1] == "t"})
		}
		if fields[2] != "" && tables != nil {
			t := tables[len(tables)-1]
			t.Columns = append(t.Columns, Column{Name: fields[2], Type: fields[3], Default: fields[4], Collation: fields[5], NotNull: fields[6] == "t"})
		}
	}
	return tables, nil
}
