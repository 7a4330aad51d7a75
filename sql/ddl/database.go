package ddl

import (
	"context"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

func (s *Session) mayCreateDatabases(action string) error {
	if user := s.user(); !user.Superuser && !user.CreateDB {
		return denied("%s database", action)
	}
	return nil
}

func (s *Session) createDatabase(ctx context.Context, n *pg.CreatedbStmt) error {
	if err := s.alone("CREATE DATABASE"); err != nil {
		return err
	}
	if err := s.mayCreateDatabases("create"); err != nil {
		return err
	}
	if _, err := option.ByName(n.Options); err != nil {
		return err
	}
	d := &catalog.Database{Header: catalog.Header{Name: n.Dbname, Owner: s.view.User()}, ConnectionLimit: -1}
	template := "template1"
	for _, node := range n.Options {
		var err error
		switch opt := node.GetDefElem(); {
		case opt.Arg == nil: // DEFAULT
		case opt.Defname == "template":
			template = option.Text(opt)
		default:
			err = s.setCreationOption(d, opt)
		}
		if err != nil {
			return err
		}
	}
	source, err := s.openTemplate(ctx, template)
	if err != nil {
		return err
	}
	if err := s.reserve(ctx, catalog.Databases, 0, d.Name); err != nil {
		return err
	}
	if err := s.newOIDs(ctx, &d.OID); err != nil {
		return err
	}
	if err := s.view.Put(ctx, d); err != nil {
		return err
	}
	return s.view.CopyDatabase(ctx, source, d)
}

// openTemplate finds a database, and keeps sessions from changing it while it is copied.
func (s *Session) openTemplate(ctx context.Context, name string) (*catalog.Database, error) {
	template := s.view.DatabaseNamed(name)
	switch {
	case template == nil:
		return nil, pgerr.New(pgerr.InvalidCatalogName, "template database %q does not exist", name)
	case !template.Template && s.view.CheckOwner(template) != nil:
		return nil, denied("copy database %q", name)
	}
	// A template without relations has only descriptors, of which the view is a consistent copy.
	holdsRows := slices.ContainsFunc(s.view.Descendants(template), func(object catalog.Object) bool {
		_, ok := object.(*catalog.Relation)
		return ok
	})
	if !holdsRows {
		return template, nil
	}
	if err := s.view.Vacate(ctx, template); err != nil {
		return nil, err
	}
	return lockObject(ctx, s, template, txn.AccessShare)
}

func (s *Session) setCreationOption(d *catalog.Database, opt *pg.DefElem) error {
	value := option.Text(opt)
	plain := strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(value))
	switch opt.Defname {
	case "owner":
		owner, err := s.view.Role(value)
		if err != nil {
			return err
		}
		d.Owner = owner.OID
		return s.view.CheckBecome(owner)
	case "encoding":
		if !option.OneOf("utf8", "unicode", "6")(plain) {
			return pgerr.Unsupported("the encoding %s", value)
		}
	case "locale", "lc_collate", "lc_ctype", "builtin_locale":
		if !option.OneOf("c", "posix", "c.utf8")(plain) {
			return pgerr.Unsupported("the database locale %s", value).WithHint("Databases use C.UTF-8. Give columns a COLLATE clause instead.")
		}
	case "locale_provider":
		if !option.OneOf("libc", "builtin")(plain) {
			return pgerr.Unsupported("the locale provider %s", value)
		}
	case "strategy":
	default:
		return setDatabaseOption(d, opt)
	}
	return nil
}

func setDatabaseOption(d *catalog.Database, opt *pg.DefElem) (err error) {
	switch opt.Defname {
	case "is_template":
		d.Template, err = option.Bool(opt)
	case "allow_connections":
		var allowed bool
		allowed, err = option.Bool(opt)
		d.NoConnections = !allowed
	case "connection_limit":
		limit, err := option.Int(opt)
		if err == nil && limit < -1 {
			err = pgerr.New(pgerr.InvalidParameterValue, "invalid connection limit: %d", limit)
		}
		d.ConnectionLimit = int(limit)
		return err
	case "tablespace":
		return checkTablespace(option.Text(opt))
	default:
		return pgerr.New(pgerr.SyntaxError, "option %q not recognized", opt.Defname)
	}
	return err
}

func (s *Session) ownDatabase(ctx context.Context, name string, mode txn.ObjectMode) (*catalog.Database, error) {
	ref, err := s.address(ctx, pg.ObjectType_OBJECT_DATABASE, pg.MakeStrNode(name), mode)
	return catalog.Get[*catalog.Database](s.view.Snapshot, ref.OID), err
}

func (s *Session) alterDatabase(ctx context.Context, n *pg.AlterDatabaseStmt) error {
	d, err := s.ownDatabase(ctx, n.Dbname, txn.AccessShare)
	if err != nil {
		return err
	}
	return update(ctx, s, d, func(d *catalog.Database) error {
		for _, opt := range n.Options {
			if err := setDatabaseOption(d, opt.GetDefElem()); err != nil {
				return err
			}
		}
		if d.NoConnections && d.OID == s.view.Database().OID {
			return pgerr.New(pgerr.InvalidParameterValue, "cannot disallow connections for current database")
		}
		return nil
	})
}

func (s *Session) alterDatabaseSet(ctx context.Context, name string, set *pg.VariableSetStmt) error {
	d, err := s.ownDatabase(ctx, name, txn.AccessShare)
	if err != nil {
		return err
	}
	return update(ctx, s, d, func(d *catalog.Database) (err error) {
		d.Settings, err = s.applySet(d.Settings, 0, set)
		return err
	})
}

// applySet changes the settings that a role or a database gives its sessions.
func (s *Session) applySet(settings []catalog.Setting, database catalog.OID, set *pg.VariableSetStmt) ([]catalog.Setting, error) {
	settings = slices.DeleteFunc(settings, func(old catalog.Setting) bool {
		return old.Database == database && (set.Kind == pg.VariableSetKind_VAR_RESET_ALL || strings.EqualFold(old.Name, set.Name))
	})
	if set.Kind != pg.VariableSetKind_VAR_SET_VALUE && set.Kind != pg.VariableSetKind_VAR_SET_CURRENT {
		return settings, nil
	}
	name, value, err := s.host.SettingValue(set)
	return append(settings, catalog.Setting{Name: name, Value: value, Database: database}), err
}

func (s *Session) dropDatabase(ctx context.Context, n *pg.DropdbStmt) error {
	if err := s.alone("DROP DATABASE"); err != nil {
		return err
	}
	d, err := s.ownDatabase(ctx, n.Dbname, txn.AccessShare)
	switch {
	case err != nil:
		return s.skip(n.MissingOk, err)
	case d.Template:
		return pgerr.New(pgerr.WrongObjectType, "cannot drop a template database")
	case d.OID == s.view.Database().OID:
		return pgerr.New(pgerr.ObjectInUse, "cannot drop the currently open database")
	case len(s.view.Subscriptions(d.OID)) > 0:
		return pgerr.New(pgerr.ObjectInUse, "database %q is being used by logical replication subscription", d.Name)
	case len(n.Options) > 0: // FORCE is the only one.
		s.host.Disconnect(d.OID)
	}
	if err := s.view.Vacate(ctx, d); err != nil {
		return err
	}
	if d, err = lockObject(ctx, s, d, txn.AccessShare); err != nil {
		return s.skip(n.MissingOk, err)
	}
	return s.view.DropDatabase(ctx, d)
}
