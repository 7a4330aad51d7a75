package ddl

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/pgerr"
)

// changeOptions applies an OPTIONS clause.
func changeOptions(place foreign.Place, options catalog.Options, changes []*pg.Node) (catalog.Options, error) {
	for _, node := range changes {
		n := node.GetDefElem()
		value := n.Arg.GetString_().GetSval()
		i := slices.IndexFunc(options, func(o string) bool { return strings.HasPrefix(o, n.Defname+"=") })
		switch adds := n.Defaction != pg.DefElemAction_DEFELEM_SET && n.Defaction != pg.DefElemAction_DEFELEM_DROP; {
		case adds && i >= 0:
			return nil, pgerr.New(pgerr.DuplicateObject, "option %q provided more than once", n.Defname)
		case adds:
			options = append(options, n.Defname+"="+value)
		case i < 0:
			return nil, pgerr.New(pgerr.UndefinedObject, "option %q not found", n.Defname)
		case n.Defaction == pg.DefElemAction_DEFELEM_SET:
			options[i] = n.Defname + "=" + value
		default:
			options = slices.Delete(options, i, i+1)
			continue
		}
		if err := place.Check(n.Defname, value); err != nil {
			return nil, err
		}
	}
	return options, nil
}

func (s *Session) createWrapper(ctx context.Context, e *catalog.Extension) error {
	w := &catalog.Wrapper{Header: catalog.Header{Name: e.Name, Parent: e.Parent, Owner: e.Owner, Extension: e.OID}}
	if err := errors.Join(s.reserveInDatabase(ctx, catalog.Wrappers, w.Noun(), w.Name), s.newOIDs(ctx, &w.OID)); err != nil {
		return err
	}
	return s.view.Put(ctx, w)
}

// mayAim fails unless the user is a superuser, as a server's options say where the nodes connect and which of their files they read.
func (s *Session) mayAim(verb string) error {
	if s.view.IsSuperuser(s.view.User()) {
		return nil
	}
	return pgerr.New(pgerr.InsufficientPrivilege, "must be superuser to %s a server", verb)
}

func (s *Session) createServer(ctx context.Context, n *pg.CreateForeignServerStmt) error {
	if err := s.mayAim("create"); err != nil {
		return err
	}
	server := &catalog.Server{Header: catalog.Header{Name: n.Servername, Parent: s.view.Database().OID, Owner: s.view.User()}, Type: n.Servertype, Version: n.Version}
	if err := s.reserveInDatabase(ctx, catalog.Servers, server.Noun(), server.Name); err != nil {
		return s.skip(n.IfNotExists, err)
	}
	wrapper, err := s.view.FindObject(pg.ObjectType_OBJECT_FDW, pg.MakeStrNode(n.Fdwname))
	if err != nil {
		return err
	}
	server.Wrapper = wrapper.Head().OID
	if server.Options, err = changeOptions(foreign.OnServer, nil, n.Options); err != nil {
		return err
	}
	if err := s.newOIDs(ctx, &server.OID); err != nil {
		return err
	}
	return s.view.Put(ctx, server)
}

func (s *Session) alterServer(ctx context.Context, n *pg.AlterForeignServerStmt) error {
	server, err := s.view.Server(n.Servername)
	if err = cmp.Or(err, s.mayAim("alter")); err != nil {
		return err
	}
	return update(ctx, s, server, func(server *catalog.Server) (err error) {
		if n.HasVersion {
			server.Version = n.Version
		}
		server.Options, err = changeOptions(foreign.OnServer, server.Options, n.Options)
		return err
	})
}

// mappingFor returns the mapping that a statement names, which has no OID if there is none yet.
// The owner of a server manages all its mappings, and those who may use it their own.
func (s *Session) mappingFor(ctx context.Context, user *pg.RoleSpec, name string) (*catalog.UserMapping, error) {
	roles, err := s.view.ResolveGrantees([]*pg.Node{{Node: &pg.Node_RoleSpec{RoleSpec: user}}})
	if err != nil {
		return nil, err
	}
	server, err := s.view.Server(name)
	if err != nil {
		return nil, err
	}
	if err = s.view.CheckOwner(server); err != nil && roles[0] == s.view.User() {
		err = s.view.Check(server, catalog.Usage)
	}
	if err != nil {
		return nil, err
	}
	_, err = s.view.Reserve(ctx, catalog.UserMappings, server.Parent, catalog.MappingKey(server.OID, roles[0]))
	return cmp.Or(s.view.MappingOf(server, roles[0]), &catalog.UserMapping{Header: catalog.Header{Parent: server.Parent}, Server: server.OID, Role: roles[0]}), err
}

func (s *Session) existingMapping(ctx context.Context, user *pg.RoleSpec, server string) (*catalog.UserMapping, error) {
	m, err := s.mappingFor(ctx, user, server)
	if err == nil && m.OID == 0 {
		err = pgerr.New(pgerr.UndefinedObject, "user mapping for %q does not exist for server %q", s.view.GranteeName(m.Role), server)
	}
	return m, err
}

func (s *Session) changeMapping(m *catalog.UserMapping, changes []*pg.Node) (err error) {
	if m.Options, err = changeOptions(foreign.OnMapping, m.Options, changes); err != nil || s.view.IsSuperuser(s.view.User()) {
		return err
	}
	return foreign.CheckUnprivileged(m.Options)
}

func (s *Session) createMapping(ctx context.Context, n *pg.CreateUserMappingStmt) error {
	m, err := s.mappingFor(ctx, n.User, n.Servername)
	if err != nil {
		return err
	}
	if m.OID != 0 {
		return s.skip(n.IfNotExists, pgerr.New(pgerr.DuplicateObject, "user mapping for %q already exists for server %q", s.view.GranteeName(m.Role), n.Servername))
	}
	if err := errors.Join(s.changeMapping(m, n.Options), s.newOIDs(ctx, &m.OID)); err != nil {
		return err
	}
	return s.view.Put(ctx, m)
}

func (s *Session) alterMapping(ctx context.Context, n *pg.AlterUserMappingStmt) error {
	m, err := s.existingMapping(ctx, n.User, n.Servername)
	if err != nil {
		return err
	}
	return update(ctx, s, m, func(m *catalog.UserMapping) error { return s.changeMapping(m, n.Options) })
}

func (s *Session) dropMapping(ctx context.Context, n *pg.DropUserMappingStmt) error {
	m, err := s.existingMapping(ctx, n.User, n.Servername)
	if err != nil {
		return err
	}
	return s.drop(ctx, []catalog.Ref{{OID: m.OID}}, pg.DropBehavior_DROP_RESTRICT)
}
