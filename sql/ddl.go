package sql

import (
	"context"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/settings"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A definition is the DDL statement that is running.
type definition struct {
	statement *statement
	args      []types.Value
}

func (s *Session) runDDL(st *statement, args []types.Value, r *result) error {
	if st.class != classLock && st.Node.GetVacuumStmt() == nil {
		if err := s.CheckWritable("DDL"); err != nil {
			return err
		}
	}
	outer := s.definition
	s.definition = definition{st, args}
	tag, err := s.ddl.Run(s.Context(), st.Node)
	s.definition = outer
	r.tag = Tag{Command: tag}
	if count, ok := strings.CutPrefix(tag, "SELECT "); ok && err == nil {
		r.tag = Tag{Command: "SELECT", Counted: true}
		r.tag.Rows, err = strconv.ParseInt(count, 10, 64)
	}
	return err
}

// dropTemporary removes what the session has left in its temporary schema.
func (s *Session) dropTemporary() {
	if s.view.TempSchema() == nil {
		return
	}
	ctx := s.engine.ctx
	s.tables.Begin(s.store.Begin(txn.Options{}))
	defer s.tables.Rollback()
	err := s.tables.Statement(ctx, func() error { return s.ddl.DropTemporary(ctx) })
	if err == nil {
		err = s.tables.Commit(ctx)
	}
	if err != nil {
		s.engine.config.Logger.Warn("cannot drop a session's temporary objects", "error", err)
	}
}

// ddlHost implements ddl.Host.
type ddlHost struct{ *Session }

func (h ddlHost) InBlock() bool { return !h.alone() }

func (h ddlHost) InUse(table catalog.OID) bool {
	uses := func(r *result) bool { return r.instance != nil && r.of.stamp.Uses(table) }
	for _, p := range h.portals.named {
		if p.busy && uses(&p.result) {
			return true
		}
	}
	r, progress := h.view.RelationByOID(table), h.tables.Meter.Read()
	copied := r != nil && progress.Copying() && slices.ContainsFunc(h.view.Lineage(r), func(r *catalog.Relation) bool { return r.OID == progress.Relation })
	return h.routines.depth > 0 && (copied || uses(&h.portals.unnamed.result) || slices.ContainsFunc(h.routines.results, uses))
}

func (h ddlHost) Describe(_ context.Context, query *pg.Node) ([]tree.Result, error) {
	st := h.definition.statement.inner(query)
	st.options.Unchecked = true
	if execute := query.GetExecuteStmt(); execute != nil {
		p, err := h.prepared.get(execute.Name)
		if err != nil {
			return nil, err
		}
		st = p.statement
	}
	if err := h.plan(st); err != nil {
		return nil, err
	}
	return st.plan.Columns, nil
}

func (h ddlHost) Query(_ context.Context, query *pg.Node, yield func(row []types.Value) error) error {
	var r result
	defer r.close()
	if err := h.open(h.definition.statement.inner(query), h.definition.args, &r); err != nil {
		return err
	}
	return r.each(yield)
}

func (h ddlHost) Disconnect(database catalog.OID) {
	h.engine.db.Signal(codec.AppendUint(newSignal(signalEvict), database))
}

func (h ddlHost) CheckFunction(_ context.Context, f *catalog.Function) error {
	if !h.settings.CheckBodies {
		return nil
	}
	return h.routines.Check(f)
}

func (h ddlHost) SettingValue(set *pg.VariableSetStmt) (name, value string, err error) {
	setting, err := h.settings.Define(set.Name)
	if err != nil {
		return "", "", err
	}
	value = h.settings.Get(setting)
	if set.Kind == pg.VariableSetKind_VAR_SET_VALUE {
		if value, err = settings.Flatten(set.Name, set.Args); err != nil {
			return "", "", err
		}
	}
	if err := h.checkSet(setting, value); err != nil {
		return "", "", err
	}
	return setting.Name, value, settings.New(types.NewEnv()).Set(setting, value, settings.Startup)
}
