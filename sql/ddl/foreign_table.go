package ddl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

func (s *Session) usableServer(name string) (*catalog.Server, error) {
	server, err := s.view.Server(name)
	if err != nil {
		return nil, err
	}
	return server, s.view.Check(server, catalog.Usage)
}

func (s *Session) createForeignTable(ctx context.Context, n *pg.CreateForeignTableStmt) error {
	server, err := s.usableServer(n.Servername)
	if err != nil {
		return err
	}
	options, err := changeOptions(foreign.OnTable, nil, n.Options)
	if err != nil {
		return err
	}
	return s.createTable(ctx, n.BaseStmt, &catalog.ForeignTable{Server: server.OID, Options: options})
}

func (s *Session) alterTableOptions(_ context.Context, t *draft, cmd *pg.AlterTableCmd) (err error) {
	t.Foreign.Options, err = changeOptions(foreign.OnTable, t.Foreign.Options, cmd.Def.GetList().GetItems())
	return err
}

func (s *Session) alterColumnOptions(_ context.Context, t *draft, c *catalog.Column, cmd *pg.AlterTableCmd) error {
	return s.changeColumnOptions(t, c, cmd.Def.GetList().GetItems())
}

func (s *Session) changeColumnOptions(t *draft, c *catalog.Column, changes []*pg.Node) (err error) {
	if t.Foreign == nil {
		return wrongKind(t.Name, "foreign table")
	}
	c.ForeignOptions, err = changeOptions(foreign.OnColumn, c.ForeignOptions, changes)
	return err
}

func (s *Session) importSchema(ctx context.Context, n *pg.ImportForeignSchemaStmt) error {
	server, err := s.usableServer(n.ServerName)
	if err != nil {
		return err
	}
	if _, err := s.view.CreationSchema(ctx, n.LocalSchema); err != nil {
		return err
	}
	options, err := changeOptions(foreign.OnImport, nil, n.Options)
	if err != nil {
		return err
	}
	tables, err := s.Foreign.Tables(ctx, server, n.RemoteSchema)
	if err != nil {
		return err
	}
	for _, t := range tables {
		// A partition is read through its parent, unless it is asked for by name.
		listed := slices.ContainsFunc(n.TableList, func(name *pg.Node) bool { return name.GetRangeVar().Relname == t.Name })
		if only := n.ListType == pg.ImportForeignSchemaType_FDW_IMPORT_SCHEMA_LIMIT_TO; only != listed || t.Partition && !only {
			continue
		}
		definition, err := importedTable(t, n.LocalSchema, options)
		if err == nil {
			err = s.createTable(ctx, definition, &catalog.ForeignTable{Server: server.OID, Options: catalog.Options{"schema_name=" + n.RemoteSchema, "table_name=" + t.Name}})
		}
		if refusal, ok := errors.AsType[*pgerr.Error](err); ok {
			located := *refusal
			located.Position, located.Where = 0, fmt.Sprintf("importing foreign table %q", t.Name)
			return &located
		} else if err != nil {
			return err
		}
	}
	return nil
}

// importedTable builds a definition piece by piece, so that nothing that another server says is run as a statement.
func importedTable(t *foreign.Table, schema string, options catalog.Options) (*pg.CreateStmt, error) {
	n := &pg.CreateStmt{
		Relation: &pg.RangeVar{Schemaname: schema, Relname: t.Name, Relpersistence: string(catalog.Permanent)}, Oncommit: pg.OnCommitAction_ONCOMMIT_NOOP,
	}
	for _, c := range t.Columns {
		typeName, err := parse.TypeName(c.Type)
		if err != nil {
			return nil, err
		}
		def := &pg.ColumnDef{Colname: c.Name, TypeName: typeName, Fdwoptions: []*pg.Node{pg.MakeSimpleDefElemNode("column_name", pg.MakeStrNode(c.Name), -1)}}
		if c.Collation != "" && options.Bool("import_collate", true) {
			def.CollClause = &pg.CollateClause{Collname: []*pg.Node{pg.MakeStrNode(c.Collation)}}
		}
		if c.NotNull && options.Bool("import_not_null", true) {
			def.Constraints = append(def.Constraints, pg.MakeNotNullConstraintNode(-1))
		}
		if c.Default != "" && options.Bool("import_default", false) {
			value, err := parse.Expr(c.Default)
			if err != nil {
				return nil, err
			}
			def.Constraints = append(def.Constraints, pg.MakeDefaultConstraintNode(value, -1))
		}
		n.TableElts = append(n.TableElts, &pg.Node{Node: &pg.Node_ColumnDef{ColumnDef: def}})
	}
	return n, nil
}
