package sql

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/settings"
)

// alterSystem changes the cluster's settings. They take effect with no reload.
func (s *Session) alterSystem(stmt *pg.VariableSetStmt) error {
	if !s.view.IsSuperuser(s.view.User()) {
		return pgerr.New(pgerr.InsufficientPrivilege, "permission denied to run ALTER SYSTEM")
	}
	if !s.alone() {
		return pgerr.New(pgerr.ActiveSQLTransaction, "ALTER SYSTEM cannot run inside a transaction block")
	}
	targets := slices.DeleteFunc(settings.All(), func(setting *settings.Setting) bool { return setting.Context != settings.Cluster })
	if stmt.Kind != pg.VariableSetKind_VAR_RESET_ALL {
		setting, err := s.settings.Lookup(stmt.Name)
		if err != nil {
			return err
		}
		targets = []*settings.Setting{setting}
	}
	for _, setting := range targets {
		text := setting.Default
		if stmt.Kind == pg.VariableSetKind_VAR_SET_VALUE {
			var err error
			if text, err = settings.Flatten(stmt.Name, stmt.Args); err != nil {
				return err
			}
		}
		stored, value, err := setting.ForCluster(text)
		if err == nil {
			err = s.engine.db.Set(s.Context(), stored, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
