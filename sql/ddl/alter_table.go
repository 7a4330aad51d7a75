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

// A form is one kind of action in ALTER TABLE.
type form struct {
	// kinds holds the relation kinds that it applies to.
	kinds string
	lock  txn.ObjectMode
	pass  pass
	reach reach
	apply func(*Session, context.Context, *draft, *pg.AlterTableCmd) error
}

// The actions of one statement run in passes, so that it can drop a column and add another of its name.
type pass int

const (
	passDrop pass = iota
	passType
	passLateDrop
	passColumn
	passNotNull
	passKey
	passConstraint
	passOther
)

const (
	tables     = "rp"
	withRows   = "rpm"
	withTypes  = "rpcf"
	withChecks = "rpf"
	withValues = "rpvf"
	exclusive  = txn.AccessExclusive
	gentle     = txn.ShareUpdateExclusive
)

var forms = map[pg.AlterTableType]form{
	pg.AlterTableType_AT_AddColumn:          {withTypes, exclusive, passColumn, reachRequired, (*Session).addColumn},
	pg.AlterTableType_AT_DropColumn:         {withTypes, exclusive, passDrop, reachRequired, (*Session).dropColumn},
	pg.AlterTableType_AT_AlterColumnType:    {withTypes, exclusive, passType, reachRequired, nil}, // All of a statement share one rewrite.
	pg.AlterTableType_AT_ColumnDefault:      {withValues, exclusive, passConstraint, reachRepeated, onColumn((*Session).alterDefault)},
	pg.AlterTableType_AT_SetNotNull:         {withChecks, exclusive, passNotNull, reachRepeated, onColumn((*Session).setNotNull)},
	pg.AlterTableType_AT_DropNotNull:        {withChecks, exclusive, passDrop, reachRepeated, onColumn((*Session).dropNotNull)},
	pg.AlterTableType_AT_SetExpression:      {tables, exclusive, passNotNull, reachRepeated, onColumn((*Session).setExpression)},
	pg.AlterTableType_AT_DropExpression:     {tables, exclusive, passDrop, reachRequired, onColumn((*Session).dropExpression)},
	pg.AlterTableType_AT_AddIdentity:        {tables, exclusive, passConstraint, reachRequired, onColumn((*Session).makeIdentity)},
	pg.AlterTableType_AT_SetIdentity:        {tables, exclusive, passOther, reachRequired, onColumn((*Session).setIdentity)},
	pg.AlterTableType_AT_DropIdentity:       {tables, exclusive, passDrop, reachRequired, onColumn((*Session).dropIdentity)},
	pg.AlterTableType_AT_SetStatistics:      {"rpmf", gentle, passOther, reachNone, onColumn((*Session).tuneColumn)},
	pg.AlterTableType_AT_SetOptions:         {"rpmf", gentle, passOther, reachNone, onColumn((*Session).tuneColumn)},
	pg.AlterTableType_AT_ResetOptions:       {"rpmf", gentle, passOther, reachNone, onColumn((*Session).tuneColumn)},
	pg.AlterTableType_AT_SetStorage:         {"rpmf", exclusive, passOther, reachNone, onColumn((*Session).tuneColumn)},
	pg.AlterTableType_AT_AddConstraint:      {withChecks, exclusive, passConstraint, reachCopied, (*Session).addConstraint},
	pg.AlterTableType_AT_DropConstraint:     {withChecks, exclusive, passDrop, reachNone, (*Session).dropConstraint},
	pg.AlterTableType_AT_AlterConstraint:    {tables, exclusive, passOther, reachRepeated, (*Session).alterConstraint},
	pg.AlterTableType_AT_ValidateConstraint: {withChecks, gentle, passOther, reachRepeated, (*Session).validateConstraint},
	pg.AlterTableType_AT_ChangeOwner:        {"rpmvSf", exclusive, passOther, reachNone, (*Session).changeTableOwner},
	pg.AlterTableType_AT_SetRelOptions:      {"rpmv", gentle, passOther, reachNone, (*Session).tuneTable},
	pg.AlterTableType_AT_ResetRelOptions:    {"rpmv", gentle, passOther, reachNone, (*Session).tuneTable},
	pg.AlterTableType_AT_SetTableSpace:      {withRows, exclusive, passOther, reachNone, (*Session).tuneTable},
	pg.AlterTableType_AT_SetAccessMethod:    {withRows, exclusive, passOther, reachNone, (*Session).tuneTable},
	pg.AlterTableType_AT_DropOids:           {tables, exclusive, passOther, reachNone, (*Session).tuneTable},
	pg.AlterTableType_AT_ClusterOn:          {withRows, gentle, passOther, reachNone, (*Session).clusterOn},
	pg.AlterTableType_AT_DropCluster:        {withRows, gentle, passOther, reachNone, (*Session).clusterOn},
	pg.AlterTableType_AT_ReplicaIdentity:    {withRows, exclusive, passOther, reachNone, (*Session).setReplicaIdentity},
	pg.AlterTableType_AT_SetLogged:          {"rS", exclusive, passOther, reachNone, (*Session).setPersistence},
	pg.AlterTableType_AT_SetUnLogged:        {"rS", exclusive, passOther, reachNone, (*Session).setPersistence},
	pg.AlterTableType_AT_EnableRowSecurity:  {tables, exclusive, passOther, reachNone, (*Session).setRowSecurity},
	pg.AlterTableType_AT_DisableRowSecurity: {tables, exclusive, passOther, reachNone, (*Session).setRowSecurity},
	pg.AlterTableType_AT_ForceRowSecurity:   {tables, exclusive, passOther, reachNone, (*Session).setRowSecurity},
	pg.AlterTableType_AT_NoForceRowSecurity: {tables, exclusive, passOther, reachNone, (*Session).setRowSecurity},
	pg.AlterTableType_AT_AttachPartition:    {"p", exclusive, passOther, reachNone, (*Session).attachPartition},
	pg.AlterTableType_AT_DetachPartition:    {"p", exclusive, passOther, reachNone, (*Session).detachPartition},

	pg.AlterTableType_AT_GenericOptions:            {"f", exclusive, passOther, reachNone, (*Session).alterTableOptions},
	pg.AlterTableType_AT_AlterColumnGenericOptions: {"f", exclusive, passOther, reachNone, onColumn((*Session).alterColumnOptions)},
}

// formOf returns the form of an action, with the lock and the pass that its details call for.
func formOf(cmd *pg.AlterTableCmd) form {
	f := forms[cmd.Subtype]
	switch c := cmd.Def.GetConstraint(); {
	case triggerStates[cmd.Subtype] != 0:
		f = form{tables, txn.ShareRowExclusive, passOther, reachRepeated, (*Session).switchTriggers}
	case cmd.Subtype == pg.AlterTableType_AT_ColumnDefault && cmd.Def == nil:
		f.pass = passDrop
	case mentions(cmd, option.HashShards, option.InterleaveIn, option.ExpireAt):
		f.lock = exclusive
	case cmd.Subtype != pg.AlterTableType_AT_AddConstraint:
	case c.Contype == pg.ConstrType_CONSTR_FOREIGN:
		f.lock = txn.ShareRowExclusive
	case c.Contype != pg.ConstrType_CONSTR_CHECK:
		f.pass = passKey
	}
	return f
}

// actionName spells an action as words: AT_AddColumn is ADD COLUMN.
func actionName(cmd *pg.AlterTableCmd) string {
	var words strings.Builder
	for _, c := range strings.TrimPrefix(cmd.Subtype.String(), "AT_") {
		if c <= 'Z' && words.Len() > 0 {
			words.WriteByte(' ')
		}
		words.WriteRune(c)
	}
	return strings.ToUpper(words.String())
}

func wrongAction(cmd *pg.AlterTableCmd, name string) error {
	return pgerr.New(pgerr.WrongObjectType, "ALTER action %s cannot be performed on relation %q", actionName(cmd), name)
}

// lockAltered locks the relation or index of an ALTER statement, for which TABLE stands for most kinds.
func (s *Session) lockAltered(ctx context.Context, name *pg.RangeVar, kind pg.ObjectType, mode txn.ObjectMode) (catalog.OID, error) {
	oid, err := s.lockRange(ctx, name, mode, s.owns)
	if err != nil {
		return 0, err
	}
	if kind != pg.ObjectType_OBJECT_TABLE {
		return oid, s.checkKind(oid, kind)
	}
	if r := s.view.RelationByOID(oid); r != nil && r.Kind == catalog.KindComposite {
		return 0, pgerr.New(pgerr.WrongObjectType, "%q is a composite type", r.Name).WithHint("Use ALTER TYPE instead.")
	}
	return oid, nil
}

func (s *Session) alterTable(ctx context.Context, n *pg.AlterTableStmt) error {
	mode, cmds := gentle, make([]*pg.AlterTableCmd, len(n.Cmds))
	for i, node := range n.Cmds {
		cmds[i] = node.GetAlterTableCmd()
		if formOf(cmds[i]).lock == 0 {
			return pgerr.Unsupported("ALTER %s … %s", objectTag(n.Objtype), actionName(cmds[i]))
		}
		mode = max(mode, formOf(cmds[i]).lock)
	}
	if done, err := s.alterOnline(ctx, n); err != nil {
		return err
	} else if done {
		r, err := s.lockRelation(ctx, n.Relation, txn.AccessShare, anyone)
		if err != nil {
			return err
		}
		return s.mirrorKeys(ctx, r)
	}
	oid, err := s.lockAltered(ctx, n.Relation, n.Objtype, mode)
	if err != nil {
		return s.skip(n.MissingOk, err)
	}
	r := s.view.RelationByOID(oid)
	if r == nil {
		return s.alterIndex(ctx, oid, cmds)
	}
	members := s.view.WithPartitions(r)
	for _, member := range members {
		if err := s.checkIdle(member, "ALTER TABLE"); err != nil {
			return err
		}
	}
	for _, cmd := range cmds {
		if !strings.ContainsRune(formOf(cmd).kinds, rune(r.Kind)) {
			return wrongAction(cmd, r.Name)
		}
		if err := s.checkReach(r, cmd, n.Relation.Inh); err != nil {
			return err
		}
	}
	// USING may read a column that the statement drops.
	converts := slices.ContainsFunc(cmds, func(cmd *pg.AlterTableCmd) bool {
		return formOf(cmd).pass == passType && cmd.Def.GetColumnDef().RawDefault != nil
	})
	passOf := func(cmd *pg.AlterTableCmd) pass {
		if converts && cmd.Subtype == pg.AlterTableType_AT_DropColumn {
			return passLateDrop
		}
		return formOf(cmd).pass
	}
	slices.SortStableFunc(cmds, func(a, b *pg.AlterTableCmd) int { return int(passOf(a) - passOf(b)) })
	for len(cmds) > 0 {
		size := 1
		for size < len(cmds) && formOf(cmds[0]).pass == passType && formOf(cmds[size]).pass == passType {
			size++
		}
		var views []catalog.Object
		if cmds[0].Subtype == pg.AlterTableType_AT_AddColumn {
			views = s.viewsOf(oid) // The new name could make one of theirs ambiguous.
		}
		err := s.reprinting(ctx, views, func() error { return s.applyActions(ctx, s.view.RelationByOID(oid), nil, cmds[:size], n.Relation.Inh) })
		if err != nil {
			return err
		}
		cmds = cmds[size:]
	}
	return s.mirrorKeys(ctx, append(members, s.view.WithPartitions(r)...)...)
}

// applyActions applies one action, or all changes of type. parent is not nil if r is a partition that follows it.
func (s *Session) applyActions(ctx context.Context, r, parent *catalog.Relation, cmds []*pg.AlterTableCmd, recurse bool) error {
	t, err := s.edit(ctx, r)
	if err != nil {
		return err
	}
	cmd, f := cmds[0], formOf(cmds[0])
	switch t.inherited = parent != nil; {
	case f.pass == passType:
		err = s.alterTypes(ctx, t, cmds)
	case t.inherited && cmd.Subtype == pg.AlterTableType_AT_AddColumn:
		if name := cmd.Def.GetColumnDef().Colname; t.Column(name) == nil {
			err = s.followColumn(ctx, parent, t, name)
		}
	case t.inherited && slices.Contains(identityActions, cmd.Subtype):
		c, from := t.Column(cmd.Name), parent.Column(cmd.Name)
		c.Identity, c.Default, c.DefaultOID = from.Identity, from.Default, 0
	default:
		err = f.apply(s, ctx, t, cmd)
	}
	if err != nil {
		return err
	}
	if err := s.store(ctx, t); err != nil || !recurse || t.Partitioning == nil || f.reach == reachNone {
		return err
	}
	if f.reach != reachCopied {
		err = s.eachPartition(ctx, t.OID, func(partition *catalog.Relation) error { return s.applyActions(ctx, partition, t.Relation, cmds, true) })
	}
	if err != nil || t.inherited || f.reach != reachCopied && cmd.Subtype != pg.AlterTableType_AT_AddColumn {
		return err
	}
	return s.bequeath(ctx, t)
}

var identityActions = []pg.AlterTableType{pg.AlterTableType_AT_AddIdentity, pg.AlterTableType_AT_SetIdentity, pg.AlterTableType_AT_DropIdentity}

func (s *Session) alterIndex(ctx context.Context, oid catalog.OID, cmds []*pg.AlterTableCmd) error {
	r, _ := s.view.IndexByOID(oid)
	return s.alter(ctx, r, func(t *draft) (err error) {
		x := t.Index(oid)
		for _, cmd := range cmds {
			switch cmd.Subtype {
			case pg.AlterTableType_AT_SetRelOptions, pg.AlterTableType_AT_ResetRelOptions:
				if x.Options, err = option.OfIndexes[x.Method].Alter(x.Options, cmd); err == nil && mentions(cmd, option.HashShards) {
					err = s.reshardIndex(ctx, t, x)
				}
			case pg.AlterTableType_AT_SetTableSpace:
				err = checkTablespace(cmd.Name)
			case pg.AlterTableType_AT_AttachPartition:
				err = s.attachIndex(ctx, t.Relation, x, cmd.Def.GetPartitionCmd().Name)
			case pg.AlterTableType_AT_ChangeOwner:
				s.warn(pgerr.WrongObjectType, "cannot change owner of index %q", x.Name)
			default:
				err = wrongAction(cmd, x.Name)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Session) addConstraint(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	return s.addConstraints(ctx, t, []*pg.Constraint{cmd.Def.GetConstraint()})
}

func (s *Session) dropConstraint(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	c, err := tableConstraint(t, cmd.Name)
	switch {
	case err != nil:
		return s.skip(cmd.MissingOk, err)
	case c.Parent != 0:
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot drop inherited constraint %q of relation %q", c.Name, t.Name)
	case c.Kind == catalog.NotNull:
		return s.allowNull(ctx, t, t.Columns[c.Columns[0]-1].Name)
	case c.Kind == catalog.PrimaryKey || c.Kind == catalog.Unique:
		return s.dropFrom(ctx, t, catalog.Ref{OID: c.Index}, cmd.Behavior)
	}
	return s.dropFrom(ctx, t, catalog.Ref{OID: c.OID}, cmd.Behavior)
}

// allowNull drops the NOT NULL of a column, in a table and its partitions.
func (s *Session) allowNull(ctx context.Context, t *draft, column string) error {
	if err := s.dropNotNull(ctx, t, t.Column(column), nil); err != nil {
		return err
	}
	if err := s.store(ctx, t); err != nil {
		return err
	}
	return s.eachPartition(ctx, t.OID, func(partition *catalog.Relation) error {
		return s.alter(ctx, partition, func(t *draft) error { return s.allowNull(ctx, t, column) })
	})
}

// dropFrom drops a part of a draft, or something that depends on it.
func (s *Session) dropFrom(ctx context.Context, t *draft, ref catalog.Ref, behavior pg.DropBehavior) error {
	return s.outside(ctx, t, func() error { return s.drop(ctx, []catalog.Ref{ref}, behavior) })
}

// outside runs a change that edits the catalog's copy of a draft, and then continues from that.
func (s *Session) outside(ctx context.Context, t *draft, change func() error) (err error) {
	if err := s.store(ctx, t); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	t.Relation, err = catalog.Edit(ctx, s.view, t.Relation)
	return err
}

func (s *Session) changeTableOwner(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	owner, err := s.view.ResolveRole(cmd.Newowner)
	if err != nil || owner.OID == t.Owner {
		return err
	}
	if t.Sequence != nil && t.Sequence.OwnedBy.OID != 0 {
		return pgerr.New(pgerr.FeatureNotSupported, "cannot change owner of sequence %q", t.Name).
			WithDetail("Sequence %q is linked to table %q.", t.Name, s.view.NameOf(t.Sequence.OwnedBy.OID))
	}
	return s.outside(ctx, t, func() error { return s.changeOwner(ctx, t.Relation, owner) })
}

func (s *Session) tuneTable(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) (err error) {
	switch cmd.Subtype {
	case pg.AlterTableType_AT_SetTableSpace:
		return checkTablespace(cmd.Name)
	case pg.AlterTableType_AT_SetAccessMethod:
		return checkTableMethod(cmd.Name)
	case pg.AlterTableType_AT_DropOids:
		return nil
	}
	before := t.Placement()
	if t.Options, err = option.ParametersOf(t.Relation).Alter(t.Options, cmd); err != nil {
		return err
	}
	if err := s.checkPlacement(t.Relation, before); err != nil {
		return err
	}
	return s.alterLayout(ctx, t, cmd)
}

func tableIndex(t *draft, name string) (*catalog.Index, error) {
	if x := first(t.Indexes, func(x *catalog.Index) bool { return x.Name == name }); x != nil {
		return x, nil
	}
	return nil, pgerr.New(pgerr.UndefinedObject, "index %q for table %q does not exist", name, t.Name)
}

func (s *Session) clusterOn(_ context.Context, t *draft, cmd *pg.AlterTableCmd) (err error) {
	for _, x := range t.Indexes {
		x.ClusterOn = x.Name == cmd.Name
	}
	if cmd.Name != "" {
		_, err = tableIndex(t, cmd.Name)
	}
	return err
}

func (s *Session) setReplicaIdentity(_ context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	n := cmd.Def.GetReplicaIdentityStmt()
	t.ReplicaIdentity = n.IdentityType[0]
	for _, x := range t.Indexes {
		x.ReplicaIdentity = x.Name == n.Name
	}
	if n.Name == "" {
		return nil
	}
	x, err := tableIndex(t, n.Name)
	if err != nil {
		return err
	}
	unfit := func(k catalog.IndexKey) bool { return k.Expr != nil || !t.Columns[k.Column-1].NotNull }
	if !x.Unique || x.Invalid || x.Deferrable || x.Predicate != nil || slices.ContainsFunc(x.Keys, unfit) {
		return pgerr.New(pgerr.WrongObjectType, "cannot use index %q as replica identity", x.Name)
	}
	return nil
}

func (s *Session) setPersistence(ctx context.Context, t *draft, cmd *pg.AlterTableCmd) error {
	if t.Persistence == catalog.Temporary {
		return pgerr.New(pgerr.InvalidTableDefinition, "cannot change logged status of table %q because it is temporary", t.Name)
	}
	if err := s.checkUnlisted(t.Relation); err != nil && cmd.Subtype == pg.AlterTableType_AT_SetUnLogged {
		return err
	}
	if t.Persistence = catalog.Permanent; cmd.Subtype == pg.AlterTableType_AT_SetUnLogged {
		t.Persistence = catalog.Unlogged
	}
	for _, c := range t.Constraints {
		if c.References != nil && c.References.Table != t.OID {
			if err := checkReferable(t.Relation, s.view.RelationByOID(c.References.Table)); err != nil {
				return err
			}
		}
	}
	for _, child := range s.view.Referencing(t.OID) {
		if child.OID != t.OID {
			if err := checkReferable(child, t.Relation); err != nil {
				return err
			}
		}
	}
	return s.updateSequences(ctx, t.OID, func(sequence *catalog.Relation) error {
		sequence.Persistence = t.Persistence
		return nil
	})
}
