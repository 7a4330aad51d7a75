package ddl

import (
	"context"
	"fmt"
	"math"

	pg "github.com/pganalyze/pg_query_go/v6"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/ddl/option"
	"github.com/spandreldb/spandrel/sql/deparse"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

var integerMax = map[catalog.OID]int64{types.Int2.OID: math.MaxInt16, types.Int4.OID: math.MaxInt32, types.Int8.OID: math.MaxInt64}

func (s *Session) newSequence(ctx context.Context, name *pg.RangeVar, of *types.Type, ifNotExists bool) (*catalog.Relation, error) {
	r, err := s.newRelation(ctx, name, catalog.KindSequence, ifNotExists)
	if r == nil || err != nil {
		return nil, err
	}
	r.Sequence = &catalog.Sequence{Sequence: txn.Sequence{Increment: 1}, TypeOID: of.OID, Cache: 1}
	for i, t := range []*types.Type{types.Int8, types.Int8, types.Bool} {
		name := []string{"last_value", "log_cnt", "is_called"}[i]
		r.Columns = append(r.Columns, &catalog.Column{Name: name, Num: i + 1, TypeOID: t.OID, Typmod: types.NoTypmod, NotNull: true})
	}
	return r, nil
}

func (s *Session) createSequence(ctx context.Context, n *pg.CreateSeqStmt) error {
	options, err := option.ByName(n.Options)
	if err != nil {
		return err
	}
	r, err := s.newSequence(ctx, n.Sequence, types.Int8, n.IfNotExists)
	if r == nil || err != nil {
		return err
	}
	if err := s.changeSequence(ctx, r, options); err != nil {
		return err
	}
	return s.view.Put(ctx, r)
}

func (s *Session) alterSequence(ctx context.Context, n *pg.AlterSeqStmt) error {
	options, err := option.ByName(n.Options)
	if err != nil {
		return err
	}
	oid, err := s.lockAltered(ctx, n.Sequence, pg.ObjectType_OBJECT_SEQUENCE, txn.ShareRowExclusive)
	if err != nil {
		return s.skip(n.MissingOk, err)
	}
	return update(ctx, s, s.view.RelationByOID(oid), func(r *catalog.Relation) error { return s.changeSequence(ctx, r, options) })
}

// changeSequence applies options to a sequence, which is new if it has no storage. Counters
// are outside transactions, so it moves to a new one, which a rollback abandons.
func (s *Session) changeSequence(ctx context.Context, r *catalog.Relation, options map[string]*pg.DefElem) (err error) {
	q, db, fresh := r.Sequence, s.view.Catalog().DB(), r.Storage == 0
	var state txn.SequenceState
	if !fresh {
		if err := s.view.Lock(ctx, r.OID, txn.ShareRowExclusive, txn.Block); err != nil {
			return err
		}
		if state, err = db.LastValue(ctx, r.CounterKey(), q.Sequence); err != nil {
			return err
		}
	}
	if err := s.setSequenceOptions(q, options); err != nil {
		return err
	}
	if owner := options["owned_by"]; owner != nil {
		if err := s.setOwnedBy(ctx, r, nameParts(owner.Arg)); err != nil {
			return err
		}
	}
	if restart := options["restart"]; fresh || restart != nil {
		if state = (txn.SequenceState{Last: q.Start}); restart.GetArg() != nil {
			if state.Last, err = option.Int(restart); err != nil {
				return err
			}
		}
	}
	if state.Last < q.Min || state.Last > q.Max {
		return pgerr.New(pgerr.InvalidParameterValue, "RESTART value (%d) must be between MINVALUE (%d) and MAXVALUE (%d)", state.Last, q.Min, q.Max)
	}
	if r.Storage, err = s.view.NewStorage(ctx); err != nil || fresh && state.Last == q.Start {
		return err
	}
	return db.SetValue(ctx, r.CounterKey(), state)
}

func (s *Session) setSequenceOptions(q *catalog.Sequence, options map[string]*pg.DefElem) (err error) {
	invalid := func(format string, args ...any) error { return pgerr.New(pgerr.InvalidParameterValue, format, args...) }
	if options["sequence_name"] != nil {
		return pgerr.New(pgerr.SyntaxError, "invalid sequence option SEQUENCE NAME")
	}
	fresh, oldLimit := q.Min == q.Max, integerMax[q.TypeOID]
	if as := options["as"]; as != nil {
		t, _, err := s.view.ResolveType(as.Arg.GetTypeName())
		if err != nil {
			return err
		}
		q.TypeOID = t.OID
	}
	limit := integerMax[q.TypeOID]
	if limit == 0 {
		return invalid("sequence type must be smallint, integer, or bigint")
	}
	// Bounds that were those of the type follow it.
	if q.Max == oldLimit {
		q.Max = limit
	}
	if q.Min == -oldLimit-1 {
		q.Min = -limit - 1
	}
	// set takes an option's value, or the default if the option has none or the sequence is new.
	set := func(name string, place *int64, standard int64) {
		switch opt := options[name]; {
		case err != nil:
		case opt.GetArg() != nil:
			*place, err = option.Int(opt)
		case opt != nil || fresh:
			*place = standard
		}
	}
	set("increment", &q.Increment, 1)
	set("cache", &q.Cache, 1)
	if q.Increment > 0 {
		set("minvalue", &q.Min, 1)
		set("maxvalue", &q.Max, limit)
		set("start", &q.Start, q.Min)
	} else {
		set("minvalue", &q.Min, -limit-1)
		set("maxvalue", &q.Max, -1)
		set("start", &q.Start, q.Max)
	}
	if cycle := options["cycle"]; cycle != nil && err == nil {
		q.Cycle, err = option.Bool(cycle)
	}
	switch {
	case err != nil:
		return err
	case q.Increment == 0:
		return invalid("INCREMENT must not be zero")
	case q.Max > limit || q.Min < -limit-1:
		return invalid("MINVALUE (%d) or MAXVALUE (%d) is out of range for sequence data type %s", q.Min, q.Max, types.ByOID(q.TypeOID))
	case q.Min >= q.Max:
		return invalid("MINVALUE (%d) must be less than MAXVALUE (%d)", q.Min, q.Max)
	case q.Start < q.Min || q.Start > q.Max:
		return invalid("START value (%d) must be between MINVALUE (%d) and MAXVALUE (%d)", q.Start, q.Min, q.Max)
	case q.Cache <= 0:
		return invalid("CACHE (%d) must be greater than zero", q.Cache)
	}
	return nil
}

func (s *Session) setOwnedBy(ctx context.Context, r *catalog.Relation, parts []string) error {
	switch {
	case len(parts) == 1 && parts[0] != "none":
		return pgerr.New(pgerr.SyntaxError, "invalid OWNED BY option").WithHint("Specify OWNED BY table.column or OWNED BY NONE.")
	case r.Sequence.Identity:
		return pgerr.New(pgerr.FeatureNotSupported, "cannot change ownership of identity sequence")
	case len(parts) == 1:
		r.Sequence.OwnedBy = catalog.Ref{}
		return nil
	}
	last := len(parts) - 1
	name, err := s.view.NameFrom(parts[:last]...)
	if err != nil {
		return err
	}
	oid, err := s.lockName(ctx, name, txn.AccessShare, txn.Block, anyone)
	if err != nil {
		return err
	}
	switch owner := s.view.RelationByOID(oid); {
	case owner == nil || !owner.IsTable() && owner.Kind != catalog.KindView:
		return pgerr.New(pgerr.WrongObjectType, "sequence cannot be owned by relation %q", name.Name)
	case owner.Owner != r.Owner:
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "sequence must have same owner as table it is linked to")
	case owner.Parent != r.Parent:
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "sequence must be in same schema as table it is linked to")
	default:
		r.Sequence.OwnedBy, err = partNamed(owner, pg.ObjectType_OBJECT_COLUMN, parts[last])
		return err
	}
}

// addOwnedSequence creates the sequence of a serial or identity column, from options
// or like another, and returns the default that draws from it.
func (s *Session) addOwnedSequence(ctx context.Context, t *draft, c *catalog.Column, nodes []*pg.Node, like *catalog.Sequence) (*catalog.Expr, error) {
	options, err := option.ByName(nodes)
	if err != nil {
		return nil, err
	}
	name := &pg.RangeVar{Schemaname: s.view.NameOf(t.Parent), Relpersistence: string(t.Persistence)}
	name.Relname = freeName(t.Name, []string{c.Name}, "seq", func(name string) bool { return s.relationNameTaken(t.Relation, name) })
	if given := options["sequence_name"]; given != nil {
		parts := nameParts(given.Arg)
		name.Relname = parts[len(parts)-1]
		delete(options, "sequence_name")
	}
	if options["as"] != nil {
		return nil, pgerr.New(pgerr.SyntaxError, "conflicting or redundant options")
	}
	r, err := s.newSequence(ctx, name, c.Type, false)
	if err != nil {
		return nil, err
	}
	if like != nil {
		r.Sequence.Sequence, r.Sequence.Cache = like.Sequence, like.Cache
	}
	r.Owner, r.Sequence.Identity = t.Owner, c.Identity != 0
	if err := s.changeSequence(ctx, r, options); err != nil {
		return nil, err
	}
	if t.sequences == nil {
		t.sequences = map[int]catalog.OID{}
	}
	t.sequences[c.Num] = r.OID
	return &catalog.Expr{SQL: fmt.Sprintf("nextval(%s::regclass)", deparse.Literal(fmt.Sprint(r.OID))), Uses: []catalog.Ref{{OID: r.OID}}}, s.view.Put(ctx, r)
}

func (s *Session) addIdentity(ctx context.Context, t *draft, c *catalog.Column, when catalog.Identity, options []*pg.Node, like *catalog.Sequence) (err error) {
	if integerMax[c.TypeOID] == 0 {
		return pgerr.New(pgerr.InvalidParameterValue, "identity column type must be smallint, integer, or bigint")
	}
	c.Identity, c.NotNull = when, true
	c.Default, err = s.addOwnedSequence(ctx, t, c, options, like)
	return err
}

func (s *Session) identitySequence(c *catalog.Column) *catalog.Relation {
	return s.view.RelationByOID(c.Default.Uses[0].OID)
}

func (s *Session) makeIdentity(ctx context.Context, t *draft, c *catalog.Column, cmd *pg.AlterTableCmd) error {
	switch {
	case integerMax[c.TypeOID] == 0: // addIdentity says so.
	case !c.NotNull:
		return columnIs(pgerr.ObjectNotInPrerequisiteState, t, c, "must be declared NOT NULL before identity can be added")
	case c.Identity != 0:
		return columnIs(pgerr.ObjectNotInPrerequisiteState, t, c, "is already an identity column")
	case c.Default != nil:
		return columnIs(pgerr.ObjectNotInPrerequisiteState, t, c, "already has a default value")
	}
	n := cmd.Def.GetConstraint()
	return s.addIdentity(ctx, t, c, catalog.Identity(n.GeneratedWhen[0]), n.Options, nil)
}

func (s *Session) setIdentity(ctx context.Context, t *draft, c *catalog.Column, cmd *pg.AlterTableCmd) error {
	if c.Identity == 0 {
		return s.lacks(t, c, cmd, "is not an identity column")
	}
	options, err := option.ByName(cmd.Def.GetList().Items)
	if err != nil {
		return err
	}
	if when := options["generated"]; when != nil {
		c.Identity = catalog.Identity(when.Arg.GetInteger().Ival)
	}
	return update(ctx, s, s.identitySequence(c), func(r *catalog.Relation) error { return s.changeSequence(ctx, r, options) })
}

func (s *Session) dropIdentity(ctx context.Context, t *draft, c *catalog.Column, cmd *pg.AlterTableCmd) error {
	if c.Identity == 0 {
		return s.lacks(t, c, cmd, "is not an identity column")
	}
	sequence := s.identitySequence(c)
	c.Identity, c.Default = 0, nil
	return s.dropFrom(ctx, t, catalog.Ref{OID: sequence.OID}, pg.DropBehavior_DROP_RESTRICT)
}

// updateSequences changes each sequence that a table owns.
func (s *Session) updateSequences(ctx context.Context, table catalog.OID, change func(*catalog.Relation) error) error {
	for _, sequence := range s.view.OwnedSequences(catalog.Ref{OID: table}) {
		if err := update(ctx, s, sequence, change); err != nil {
			return err
		}
	}
	return nil
}
