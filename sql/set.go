package sql

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// applyStartupSettings sets the defaults of the database, then of the role, then of the client.
func (s *Session) applyStartupSettings(asked []Setting) error {
	role := catalog.Get[*catalog.Role](s.view.Snapshot, s.login)
	stored := slices.Concat([]Setting{
		{Name: settings.SessionAuthorization.Name, Value: role.Name},
		{Name: settings.IsSuperuser.Name, Value: strconv.FormatBool(role.Superuser)},
		{Name: settings.MaxConnections.Name, Value: strconv.Itoa(s.engine.config.MaxConnections)},
		{Name: settings.SlowStatement.Name, Value: strconv.FormatInt(cmp.Or(s.engine.config.SlowStatement, -time.Millisecond).Milliseconds(), 10)},
	}, s.view.Database().Settings)
	for _, database := range []catalog.OID{0, s.database} {
		for _, setting := range role.Settings {
			if setting.Database == database {
				stored = append(stored, setting)
			}
		}
	}
	for _, given := range stored {
		// The right to set these was checked when they were stored. A bad one must not lock the user out.
		setting, err := s.settings.Define(given.Name)
		if err == nil && setting == settings.Role {
			err = s.checkRole(given.Value)
		}
		if err == nil {
			err = s.settings.Set(setting, given.Value, settings.Startup)
		}
		if err != nil {
			s.Notice(settings.Warning, translate(err))
		}
	}
	s.applySettings()
	for _, given := range asked {
		if err := s.Set(given.Name, &given.Value, settings.Startup); err != nil {
			return err
		}
	}
	return nil
}

// applySettings passes on to the other layers what has changed.
func (s *Session) applySettings() {
	values := s.settings
	if s.applied == s.call.Changes {
		return
	}
	s.store.SetLockTimeout(values.LockTimeout)
	s.view.SetSearchPath(values.SearchPath)
	s.view.SetGuards(catalog.Guards{Policies: !values.RowSecurity, Views: values.RestrictViews, Foreign: values.RestrictForeign})
	s.activity.setApplication(values.ApplicationName)
	s.applyRoles()
	s.applied = s.call.Changes
}

func (s *Session) keepSettings() (restore func()) {
	before := s.settings.Mark()
	return func() {
		if s.settings.Mark() > before { // An online index build may have committed meanwhile.
			s.settings.RollbackTo(before)
			s.applySettings()
		}
	}
}

func (s *Session) applyRoles() {
	// A role that has been dropped or renamed since it was set keeps its place.
	if role := s.view.RoleNamed(s.settings.SessionUser); role != nil && (role.OID == s.login || s.view.IsSuperuser(s.login)) {
		s.view.SetSessionUser(role.OID)
	}
	if s.settings.Role == "none" {
		s.role = s.view.SessionUser()
	} else if role := s.view.RoleNamed(s.settings.Role); role != nil && s.view.CanBecome(s.view.SessionUser(), role.OID) {
		s.role = role.OID
	}
	s.view.SetUser(s.role)
	s.settings.SetSuperuser(s.view.IsSuperuser(s.role))
}

// Set changes a parameter on behalf of the current user, or resets it if value is nil.
func (s *Session) Set(name string, value *string, scope settings.Scope) error {
	setting, err := s.settings.Define(name)
	if err != nil {
		return err
	}
	if value == nil {
		if setting == settings.TransactionIsolation || setting == settings.TransactionReadOnly || setting == settings.TransactionDeferrable {
			return pgerr.New(pgerr.FeatureNotSupported, `parameter "%s" cannot be reset`, setting.Name)
		}
		value = new(s.settings.ResetValue(setting))
	}
	if err := s.checkSet(setting, *value); err != nil {
		return err
	}
	before, characteristics := s.settings.Mark(), s.settings.Transaction
	err = s.settings.Set(setting, *value, scope)
	if err == nil && setting == settings.SessionAuthorization {
		err = s.settings.Set(settings.Role, "none", scope)
	}
	if err == nil && s.tx.store != nil {
		err = s.checkCharacteristics(characteristics)
	}
	if err != nil {
		s.settings.RollbackTo(before)
	}
	s.applySettings()
	return err
}

func (s *Session) checkSet(setting *settings.Setting, value string) error {
	switch {
	case setting.Context == settings.Internal:
		return pgerr.New(pgerr.CantChangeRuntimeParam, `parameter "%s" cannot be changed`, setting.Name)
	case setting.Context == settings.Cluster:
		return pgerr.New(pgerr.CantChangeRuntimeParam, `parameter "%s" cannot be changed now`, setting.Name).WithHint("Use ALTER SYSTEM SET.")
	case setting.Context == settings.Superuser && !s.view.IsSuperuser(s.view.User()):
		return pgerr.New(pgerr.InsufficientPrivilege, `permission denied to set parameter "%s"`, setting.Name)
	case setting == settings.Locking && s.tx.store != nil && s.tx.hasRead && s.tx.state == block:
		return pgerr.New(pgerr.ActiveSQLTransaction, "%s must be set before any query", setting.Name)
	case setting != settings.Role && setting != settings.SessionAuthorization:
		return nil
	case s.view.Acting():
		return pgerr.New(pgerr.InsufficientPrivilege, `cannot set parameter "%s" within security-definer function`, setting.Name)
	}
	if err := s.view.Refresh(s.Context()); err != nil {
		return err
	}
	if setting == settings.Role {
		return s.checkRole(value)
	}
	role := s.view.RoleNamed(value)
	if role == nil {
		return pgerr.New(pgerr.InvalidParameterValue, `role "%s" does not exist`, value)
	}
	if role.OID != s.login && !s.view.IsSuperuser(s.login) {
		return pgerr.New(pgerr.InsufficientPrivilege, `permission denied to set session authorization "%s"`, value)
	}
	return nil
}

func (s *Session) checkRole(name string) error {
	switch role := s.view.RoleNamed(name); {
	case name == "none":
	case role == nil:
		return pgerr.New(pgerr.InvalidParameterValue, `role "%s" does not exist`, name)
	case !s.view.CanBecome(s.view.SessionUser(), role.OID):
		return pgerr.New(pgerr.InsufficientPrivilege, `permission denied to set role "%s"`, name)
	}
	return nil
}

// checkCharacteristics accepts or refuses a change to those of the open transaction.
func (s *Session) checkCharacteristics(before settings.Characteristics) error {
	after, late := s.settings.Transaction, s.tx.hasRead || len(s.tx.savepoints) > 0
	switch {
	case !late:
		s.tx.store.SetOptions(s.options())
	// A routine that comes from PostgreSQL, where the default is another level, cannot be repeating it.
	case after.Isolation != before.Isolation, s.routines.depth > 0 && after.Chosen() && !before.Chosen():
		return pgerr.New(pgerr.ActiveSQLTransaction, "SET TRANSACTION ISOLATION LEVEL must be called before any query or savepoint")
	case before.ReadOnly && !after.ReadOnly:
		return pgerr.New(pgerr.ActiveSQLTransaction, "transaction read-write mode must be set before any query or savepoint")
	case before.Deferrable != after.Deferrable:
		return pgerr.New(pgerr.ActiveSQLTransaction, "SET TRANSACTION [NOT] DEFERRABLE must be called before any query or savepoint")
	}
	return nil
}

// setCharacteristics applies the options of BEGIN and its kin, whose names are those of parameters.
func (s *Session) setCharacteristics(options []*pg.Node, prefix string, scope settings.Scope) error {
	for _, node := range options {
		option := node.GetDefElem()
		value, err := settings.Flatten(option.Defname, []*pg.Node{option.Arg})
		if err != nil {
			return err
		}
		if err := s.Set(prefix+option.Defname, &value, scope); err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) runSet(stmt *pg.VariableSetStmt) (command string, err error) {
	scope := settings.Session
	if stmt.IsLocal {
		scope = settings.Local
	}
	if local := stmt.IsLocal || stmt.Name == "TRANSACTION"; local && s.alone() {
		s.Notice(settings.Warning, needsBlock("SET LOCAL or SET TRANSACTION"))
	}
	switch stmt.Kind {
	case pg.VariableSetKind_VAR_SET_VALUE:
		value, err := settings.Flatten(stmt.Name, stmt.Args)
		if err != nil {
			return "", err
		}
		return "SET", s.Set(stmt.Name, &value, scope)
	case pg.VariableSetKind_VAR_SET_DEFAULT:
		return "SET", s.Set(stmt.Name, nil, scope)
	case pg.VariableSetKind_VAR_SET_CURRENT:
		setting, err := s.settings.Lookup(stmt.Name)
		if err != nil {
			return "", err
		}
		return "SET", s.Set(stmt.Name, new(s.settings.Get(setting)), scope)
	case pg.VariableSetKind_VAR_RESET:
		return "RESET", s.Set(stmt.Name, nil, scope)
	case pg.VariableSetKind_VAR_RESET_ALL:
		s.settings.ResetAll()
		s.applySettings()
		return "RESET", nil
	}
	switch stmt.Name {
	case "TRANSACTION":
		return "SET", s.setCharacteristics(stmt.Args, "", settings.Local)
	case "SESSION CHARACTERISTICS":
		return "SET", s.setCharacteristics(stmt.Args, "default_", scope)
	}
	return "SET", s.importSnapshot(stmt.Args[0].GetAConst().GetSval().GetSval())
}

// A snapshot's identifier is its timestamp and database, in hexadecimal.
const snapshotFormat = "%016X-%08X"

func (s *Session) exportSnapshot() (string, error) {
	if len(s.tx.savepoints) > 0 {
		return "", pgerr.New(pgerr.ActiveSQLTransaction, "cannot export a snapshot from a subtransaction")
	}
	at, err := s.tx.store.ExportSnapshot(s.Context())
	return fmt.Sprintf(snapshotFormat, int64(at), s.database), err
}

func (s *Session) importSnapshot(id string) error {
	var at int64
	var database catalog.OID
	_, err := fmt.Sscanf(id, snapshotFormat, &at, &database)
	switch {
	case s.tx.hasRead || len(s.tx.savepoints) > 0:
		return pgerr.New(pgerr.ActiveSQLTransaction, "SET TRANSACTION SNAPSHOT must be called before any query")
	case s.settings.Transaction.Isolation == txn.ReadCommitted:
		return pgerr.New(pgerr.FeatureNotSupported, "a snapshot-importing transaction must have isolation level SERIALIZABLE or REPEATABLE READ")
	case err != nil:
		return pgerr.New(pgerr.InvalidParameterValue, `invalid snapshot identifier: "%s"`, id)
	case id != fmt.Sprintf(snapshotFormat, at, database):
		return pgerr.New(pgerr.UndefinedObject, `snapshot "%s" does not exist`, id)
	case database != s.database:
		return pgerr.New(pgerr.FeatureNotSupported, "cannot import a snapshot from a different database")
	}
	// Reading at a time to come would drag the cluster's clocks there.
	if at <= 0 || txn.Timestamp(at) > s.engine.db.Now()+txn.Timestamp(time.Second) {
		return pgerr.New(pgerr.UndefinedObject, `snapshot "%s" does not exist`, id)
	}
	s.tx.hasRead = true
	return s.tx.store.ImportSnapshot(s.Context(), txn.Timestamp(at))
}

func textColumns(names ...string) Description {
	d := Description{ReturnsRows: true}
	for _, name := range names {
		d.Columns = append(d.Columns, Column{Name: name, Type: types.Text, Typmod: types.NoTypmod})
	}
	return d
}

func (s *Session) show(name string) (Description, [][]types.Value, error) {
	if strings.EqualFold(name, "all") {
		var rows [][]types.Value
		for _, setting := range settings.All() {
			rows = append(rows, []types.Value{types.NewText(setting.Name), types.NewText(s.settings.Show(setting)), types.Null})
		}
		return textColumns("name", "setting", "description"), rows, nil
	}
	setting, err := s.settings.Lookup(name)
	if err != nil {
		return Description{}, nil, err
	}
	return textColumns(setting.Name), [][]types.Value{{types.NewText(s.settings.Show(setting))}}, nil
}
