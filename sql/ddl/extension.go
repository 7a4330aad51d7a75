package ddl

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/builtin/extension"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/parse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func (s *Session) createExtension(ctx context.Context, n *pg.CreateExtensionStmt) error {
	if n.Extname == "plpgsql" {
		return s.skip(n.IfNotExists, pgerr.New(pgerr.DuplicateObject, "extension %q already exists", n.Extname))
	}
	i := slices.IndexFunc(extension.Available, func(e extension.Extension) bool { return e.Name == n.Extname })
	if i < 0 {
		return pgerr.Unsupported("the extension %q", n.Extname)
	}
	available, database := extension.Available[i], s.view.Database()
	if err := s.reserve(ctx, catalog.Extensions, database.OID, n.Extname); err != nil {
		return s.skip(n.IfNotExists, err)
	}
	if err := s.view.Check(database, catalog.Create); err != nil {
		return err
	}
	if available.Wrapper && !s.view.IsSuperuser(s.view.User()) {
		return denied("create extension %q", n.Extname)
	}
	options, err := option.ByName(n.Options)
	if err != nil {
		return err
	}
	if version := options["new_version"]; version != nil && option.Text(version) != available.Version {
		return pgerr.New(pgerr.InvalidParameterValue, "extension %q has only the version %s", n.Extname, available.Version)
	}
	schema, err := s.view.CreationSchema(ctx, options["schema"].GetArg().GetString_().GetSval())
	if err != nil {
		return err
	}
	e := &catalog.Extension{
		Header: catalog.Header{Name: n.Extname, Parent: database.OID, Owner: s.view.User(), Comment: available.Comment},
		Schema: schema.OID, Version: available.Version,
	}
	if err := s.newOIDs(ctx, &e.OID); err != nil {
		return err
	}
	if err := s.view.Put(ctx, e); err != nil {
		return err
	}
	if available.Wrapper {
		if err := s.createWrapper(ctx, e); err != nil {
			return err
		}
	}
	if available.Citext {
		t, err := s.newType(ctx, []*pg.Node{pg.MakeStrNode(schema.Name), pg.MakeStrNode(types.Citext.Name)}, catalog.Citext)
		if err != nil {
			return err
		}
		t.Extension = e.OID
		return s.view.Put(ctx, t)
	}
	statements, err := parse.Statements(available.Script)
	if err != nil {
		return err
	}
	defer s.view.SetSearchPath(s.view.SearchPathSetting())
	s.view.SetSearchPath([]string{schema.Name})
	for _, statement := range statements {
		if err := s.createFunction(ctx, statement.Node.GetCreateFunctionStmt(), e.OID); err != nil {
			return err
		}
	}
	return nil
}
