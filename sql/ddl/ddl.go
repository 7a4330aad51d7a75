// Package ddl runs the statements that define and maintain objects.
//
// Invariants:
//   - 1: a statement takes PostgreSQL's lock on an object before it reads the descriptor that it acts on (S1).
//   - 2: it checks and copies a table's rows as they are after that lock, whatever the snapshot (S2).
//   - 3: rows are never changed in place. A rewrite fills new storage, which a rollback discards.
//   - 4: whatever a descriptor refers to exists, and its stored SQL uses the present names.
package ddl

import (
	"context"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/bind"
	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/foreign"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/plan/stats"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/table"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

// A Host is what statements need from the client's session.
type Host interface {
	Notice(settings.Severity, *pgerr.Error)
	// InBlock reports whether the statement shares its transaction with others.
	InBlock() bool
	// InUse reports whether a statement that has called this one, through a routine, reads or writes a table.
	InUse(table catalog.OID) bool
	// Describe and Query plan and run the query of CREATE TABLE AS, with the statement's parameters.
	Describe(ctx context.Context, query *pg.Node) ([]tree.Result, error)
	Query(ctx context.Context, query *pg.Node, yield func(row []types.Value) error) error
	// Disconnect ends the sessions in a database, on all nodes, without waiting for them.
	Disconnect(database catalog.OID)
	// CheckFunction checks the body of a function that has just been stored.
	CheckFunction(ctx context.Context, f *catalog.Function) error
	// SettingValue checks a SET of ALTER ROLE or ALTER DATABASE, and returns the setting's proper name and its text.
	SettingValue(set *pg.VariableSetStmt) (name, value string, err error)
}

// A Session runs the statements of one client.
type Session struct {
	// Statistics is told what ANALYZE finds. It may be nil.
	Statistics *stats.Keeper
	Foreign    *foreign.Session

	host      Host
	tables    *table.Session
	view      *catalog.View
	functions *builtin.Registry
	sql       deparse.Env
	// actsOnCommit says that the session has had a table with an ON COMMIT action.
	actsOnCommit bool
}

// NewSession returns a session that works in the transactions of tables.
func NewSession(host Host, tables *table.Session, env *bind.Env) *Session {
	return &Session{host: host, tables: tables, view: tables.View, functions: env.Functions, sql: deparse.Env{Env: env}}
}

// Run runs a statement inside table.Session.Statement, and returns its command tag.
func (s *Session) Run(ctx context.Context, node *pg.Node) (string, error) {
	if s.tables.Meter.Read().Phase == "" {
		defer s.tables.Meter.Stop()
	}
	switch n := node.Node.(type) {
	case *pg.Node_CreatedbStmt:
		return "CREATE DATABASE", s.createDatabase(ctx, n.CreatedbStmt)
	case *pg.Node_AlterDatabaseStmt:
		return "ALTER DATABASE", s.alterDatabase(ctx, n.AlterDatabaseStmt)
	case *pg.Node_AlterDatabaseSetStmt:
		return "ALTER DATABASE", s.alterDatabaseSet(ctx, n.AlterDatabaseSetStmt.Dbname, n.AlterDatabaseSetStmt.Setstmt)
	case *pg.Node_DropdbStmt:
		return "DROP DATABASE", s.dropDatabase(ctx, n.DropdbStmt)
	case *pg.Node_CreateSchemaStmt:
		return "CREATE SCHEMA", s.createSchema(ctx, n.CreateSchemaStmt)
	case *pg.Node_CreateStmt:
		return "CREATE TABLE", s.createTable(ctx, n.CreateStmt, nil)
	case *pg.Node_AlterTableStmt:
		return "ALTER " + objectTag(n.AlterTableStmt.Objtype), s.alterTable(ctx, n.AlterTableStmt)
	case *pg.Node_IndexStmt:
		return "CREATE INDEX", s.createIndex(ctx, n.IndexStmt)
	case *pg.Node_CreateSeqStmt:
		return "CREATE SEQUENCE", s.createSequence(ctx, n.CreateSeqStmt)
	case *pg.Node_AlterSeqStmt:
		return "ALTER SEQUENCE", s.alterSequence(ctx, n.AlterSeqStmt)
	case *pg.Node_ViewStmt:
		return "CREATE VIEW", s.createView(ctx, n.ViewStmt)
	case *pg.Node_CreateTableAsStmt:
		return s.createTableAs(ctx, n.CreateTableAsStmt)
	case *pg.Node_SelectStmt:
		return s.selectInto(ctx, n.SelectStmt)
	case *pg.Node_RefreshMatViewStmt:
		return "REFRESH MATERIALIZED VIEW", s.refresh(ctx, n.RefreshMatViewStmt)
	case *pg.Node_CreateEnumStmt:
		return "CREATE TYPE", s.createEnum(ctx, n.CreateEnumStmt)
	case *pg.Node_AlterEnumStmt:
		return "ALTER TYPE", s.alterEnum(ctx, n.AlterEnumStmt)
	case *pg.Node_CompositeTypeStmt:
		return "CREATE TYPE", s.createComposite(ctx, n.CompositeTypeStmt)
	case *pg.Node_CreateRangeStmt:
		return "CREATE TYPE", s.createRange(ctx, n.CreateRangeStmt)
	case *pg.Node_CreateDomainStmt:
		return "CREATE DOMAIN", s.createDomain(ctx, n.CreateDomainStmt)
	case *pg.Node_AlterDomainStmt:
		return "ALTER DOMAIN", s.alterDomain(ctx, n.AlterDomainStmt)
	case *pg.Node_CreateFunctionStmt:
		return functionTag(n.CreateFunctionStmt), s.createFunction(ctx, n.CreateFunctionStmt, 0)
	case *pg.Node_DefineStmt:
		if n.DefineStmt.Kind == pg.ObjectType_OBJECT_AGGREGATE {
			return "CREATE AGGREGATE", s.createAggregate(ctx, n.DefineStmt)
		}
	case *pg.Node_CreateExtensionStmt:
		return "CREATE EXTENSION", s.createExtension(ctx, n.CreateExtensionStmt)
	case *pg.Node_AlterFunctionStmt:
		return "ALTER " + objectTag(n.AlterFunctionStmt.Objtype), s.alterFunction(ctx, n.AlterFunctionStmt)
	case *pg.Node_CreateForeignServerStmt:
		return "CREATE SERVER", s.createServer(ctx, n.CreateForeignServerStmt)
	case *pg.Node_AlterForeignServerStmt:
		return "ALTER SERVER", s.alterServer(ctx, n.AlterForeignServerStmt)
	case *pg.Node_CreateUserMappingStmt:
		return "CREATE USER MAPPING", s.createMapping(ctx, n.CreateUserMappingStmt)
	case *pg.Node_AlterUserMappingStmt:
		return "ALTER USER MAPPING", s.alterMapping(ctx, n.AlterUserMappingStmt)
	case *pg.Node_DropUserMappingStmt:
		return "DROP USER MAPPING", s.skip(n.DropUserMappingStmt.MissingOk, s.dropMapping(ctx, n.DropUserMappingStmt))
	case *pg.Node_CreateForeignTableStmt:
		return "CREATE FOREIGN TABLE", s.createForeignTable(ctx, n.CreateForeignTableStmt)
	case *pg.Node_ImportForeignSchemaStmt:
		return "IMPORT FOREIGN SCHEMA", s.importSchema(ctx, n.ImportForeignSchemaStmt)
	case *pg.Node_CreateFdwStmt, *pg.Node_AlterFdwStmt:
		return "", pgerr.Unsupported("a foreign-data wrapper other than that of the extension postgres_fdw")
	case *pg.Node_CreatePublicationStmt:
		return "CREATE PUBLICATION", s.createPublication(ctx, n.CreatePublicationStmt)
	case *pg.Node_AlterPublicationStmt:
		return "ALTER PUBLICATION", s.alterPublication(ctx, n.AlterPublicationStmt)
	case *pg.Node_CreateSubscriptionStmt:
		return "CREATE SUBSCRIPTION", s.createSubscription(ctx, n.CreateSubscriptionStmt)
	case *pg.Node_AlterSubscriptionStmt:
		return "ALTER SUBSCRIPTION", s.alterSubscription(ctx, n.AlterSubscriptionStmt)
	case *pg.Node_DropSubscriptionStmt:
		return "DROP SUBSCRIPTION", s.dropSubscription(ctx, n.DropSubscriptionStmt)
	case *pg.Node_CreateTrigStmt:
		return "CREATE TRIGGER", s.createTrigger(ctx, n.CreateTrigStmt)
	case *pg.Node_CreatePolicyStmt:
		return "CREATE POLICY", s.createPolicy(ctx, n.CreatePolicyStmt)
	case *pg.Node_AlterPolicyStmt:
		return "ALTER POLICY", s.alterPolicy(ctx, n.AlterPolicyStmt)
	case *pg.Node_CreateRoleStmt:
		return "CREATE ROLE", s.createRole(ctx, n.CreateRoleStmt)
	case *pg.Node_AlterRoleStmt:
		return "ALTER ROLE", s.alterRole(ctx, n.AlterRoleStmt)
	case *pg.Node_AlterRoleSetStmt:
		return "ALTER ROLE", s.alterRoleSet(ctx, n.AlterRoleSetStmt)
	case *pg.Node_DropRoleStmt:
		return "DROP ROLE", s.dropRoles(ctx, n.DropRoleStmt)
	case *pg.Node_GrantRoleStmt:
		return s.grantRoles(ctx, n.GrantRoleStmt)
	case *pg.Node_GrantStmt:
		return s.grant(ctx, n.GrantStmt)
	case *pg.Node_AlterDefaultPrivilegesStmt:
		return "ALTER DEFAULT PRIVILEGES", s.alterDefaultPrivileges(ctx, n.AlterDefaultPrivilegesStmt)
	case *pg.Node_ReassignOwnedStmt:
		return "REASSIGN OWNED", s.reassignOwned(ctx, n.ReassignOwnedStmt)
	case *pg.Node_DropOwnedStmt:
		return "DROP OWNED", s.dropOwned(ctx, n.DropOwnedStmt)
	case *pg.Node_DropStmt:
		return "DROP " + objectTag(n.DropStmt.RemoveType), s.dropObjects(ctx, n.DropStmt)
	case *pg.Node_RenameStmt:
		return renameTag(n.RenameStmt), s.rename(ctx, n.RenameStmt)
	case *pg.Node_AlterObjectSchemaStmt:
		return "ALTER " + objectTag(n.AlterObjectSchemaStmt.ObjectType), s.setSchema(ctx, n.AlterObjectSchemaStmt)
	case *pg.Node_AlterOwnerStmt:
		return "ALTER " + objectTag(n.AlterOwnerStmt.ObjectType), s.alterOwner(ctx, n.AlterOwnerStmt)
	case *pg.Node_CommentStmt:
		return "COMMENT", s.comment(ctx, n.CommentStmt)
	case *pg.Node_TruncateStmt:
		return "TRUNCATE TABLE", s.truncate(ctx, n.TruncateStmt)
	case *pg.Node_VacuumStmt:
		return s.vacuum(ctx, n.VacuumStmt)
	case *pg.Node_ReindexStmt:
		return "REINDEX", s.reindex(ctx, n.ReindexStmt)
	case *pg.Node_LockStmt:
		return "LOCK TABLE", s.lockTables(ctx, n.LockStmt)
	case *pg.Node_ConstraintsSetStmt:
		return "SET CONSTRAINTS", s.setConstraints(n.ConstraintsSetStmt)
	}
	return "", pgerr.Unsupported("%s", statementName(node))
}

// statementName spells a statement's node as words: CreateCastStmt is CREATE CAST.
func statementName(node *pg.Node) string {
	if define := node.GetDefineStmt(); define != nil {
		return "CREATE " + objectTag(define.Kind)
	}
	message := node.ProtoReflect()
	name := string(message.WhichOneof(message.Descriptor().Oneofs().Get(0)).Name())
	return strings.ToUpper(strings.ReplaceAll(strings.TrimSuffix(name, "_stmt"), "_", " "))
}

// objectTag returns the words for a kind of object in a command tag.
func objectTag(kind pg.ObjectType) string {
	switch kind {
	case pg.ObjectType_OBJECT_MATVIEW:
		return "MATERIALIZED VIEW"
	case pg.ObjectType_OBJECT_FOREIGN_SERVER:
		return "SERVER"
	case pg.ObjectType_OBJECT_FDW:
		return "FOREIGN DATA WRAPPER"
	}
	return strings.ReplaceAll(strings.TrimPrefix(kind.String(), "OBJECT_"), "_", " ")
}

func (s *Session) notice(code pgerr.Code, format string, args ...any) {
	s.host.Notice(settings.Notice, pgerr.New(code, format, args...))
}

func (s *Session) warn(code pgerr.Code, format string, args ...any) {
	s.host.Notice(settings.Warning, pgerr.New(code, format, args...))
}

// skip turns the error about an object that is missing, or already there, into a notice if the statement allows for it.
func (s *Session) skip(allowed bool, err error) error {
	if err == nil || !allowed {
		return err
	}
	switch e := pgerr.From(err); e.Code {
	case pgerr.UndefinedTable, pgerr.UndefinedObject, pgerr.UndefinedColumn, pgerr.UndefinedFunction, pgerr.InvalidSchemaName, pgerr.InvalidCatalogName:
		s.notice(pgerr.SuccessfulCompletion, "%s, skipping", e.Message)
	case pgerr.DuplicateTable, pgerr.DuplicateObject, pgerr.DuplicateColumn, pgerr.DuplicateSchema:
		s.notice(e.Code, "%s, skipping", e.Message)
	default:
		return err
	}
	return nil
}

// alone refuses a statement that PostgreSQL runs only in a transaction of its own.
func (s *Session) alone(statement string) error {
	if s.host.InBlock() {
		return pgerr.New(pgerr.ActiveSQLTransaction, "%s cannot run inside a transaction block", statement)
	}
	return nil
}

// update edits an object and stores it.
func update[T catalog.Object](ctx context.Context, s *Session, object T, change func(T) error) error {
	edited, err := catalog.Edit(ctx, s.view, object)
	if err != nil {
		return err
	}
	if err := change(edited); err != nil {
		return err
	}
	return s.view.Put(ctx, edited)
}

// newOIDs fills each place with a new OID.
func (s *Session) newOIDs(ctx context.Context, places ...*catalog.OID) (err error) {
	for _, place := range places {
		if *place, err = s.view.NewOID(ctx); err != nil {
			return err
		}
	}
	return nil
}
