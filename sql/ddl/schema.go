package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

func checkSchemaName(name string) error {
	if strings.HasPrefix(name, "pg_") {
		return pgerr.New(pgerr.ReservedName, "unacceptable schema name %q", name).WithDetail(`The prefix "pg_" is reserved for system schemas.`)
	}
	return nil
}

func (s *Session) reserveSchema(ctx context.Context, name string) error {
	if err := checkSchemaName(name); err != nil {
		return err
	}
	if s.view.Lookup(catalog.Schemas, 0, name) != 0 {
		return pgerr.New(pgerr.DuplicateSchema, "schema %q already exists", name)
	}
	return s.reserve(ctx, catalog.Schemas, s.view.Database().OID, name)
}

func (s *Session) createSchema(ctx context.Context, n *pg.CreateSchemaStmt) error {
	schema := &catalog.Schema{Header: catalog.Header{Name: n.Schemaname, Parent: s.view.Database().OID, Owner: s.view.User()}}
	if n.Authrole != nil {
		owner, err := s.view.ResolveRole(n.Authrole)
		if err != nil {
			return err
		}
		if err := s.view.CheckBecome(owner); err != nil {
			return err
		}
		if schema.Owner = owner.OID; schema.Name == "" {
			schema.Name = owner.Name
		}
	}
	if err := s.view.Check(s.view.Database(), catalog.Create); err != nil {
		return err
	}
	if err := s.reserveSchema(ctx, schema.Name); err != nil {
		return s.skip(n.IfNotExists, err)
	}
	if err := s.newOIDs(ctx, &schema.OID); err != nil {
		return err
	}
	schema.ACL = s.view.InitialACL(schema)
	if err := s.view.Put(ctx, schema); err != nil {
		return err
	}
	return s.createElements(ctx, schema, n.SchemaElts)
}

// createElements runs the statements inside CREATE SCHEMA, as its owner, in an order that lets them refer to one another.
func (s *Session) createElements(ctx context.Context, schema *catalog.Schema, elements []*pg.Node) error {
	path := s.view.SearchPathSetting()
	defer s.view.SetSearchPath(path)
	defer s.view.ActAs(schema.Owner)()
	s.view.SetSearchPath(append([]string{schema.Name}, path...))
	var passes [6][]*pg.Node
	for _, element := range elements {
		element = proto.Clone(element).(*pg.Node)
		targets := []*pg.RangeVar{
			element.GetCreateSeqStmt().GetSequence(), element.GetCreateStmt().GetRelation(), element.GetViewStmt().GetView(),
			element.GetIndexStmt().GetRelation(), element.GetCreateTrigStmt().GetRelation(), {},
		}
		pass := slices.IndexFunc(targets, func(r *pg.RangeVar) bool { return r != nil })
		if named := targets[pass].Schemaname; named != "" && named != schema.Name {
			return pgerr.New(pgerr.InvalidSchemaDefinition, "CREATE specifies a schema (%s) different from the one being created (%s)", named, schema.Name)
		}
		targets[pass].Schemaname = schema.Name
		passes[pass] = append(passes[pass], element)
	}
	for _, element := range slices.Concat(passes[:]...) {
		if _, err := s.Run(ctx, element); err != nil {
			return err
		}
	}
	return nil
}
