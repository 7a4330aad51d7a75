package sysview

import (
	"context"
	"errors"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// drawn holds what currval and lastval return.
type drawn struct {
	values map[catalog.OID]int64
	last   catalog.OID
}

func (d *drawn) note(sequence catalog.OID, value int64) {
	if d.values == nil {
		d.values = map[catalog.OID]int64{}
	}
	d.values[sequence] = value
}

// ForgetSequences is DISCARD SEQUENCES.
func (s *Session) ForgetSequences() { s.drawn = drawn{} }

// sequence locks a sequence on which the user has one of some privileges.
func (c call) sequence(id catalog.OID, anyOf catalog.Privilege) (*catalog.Relation, error) {
	r, err := c.view.OpenRelation(c.ctx, id, txn.RowExclusive)
	switch {
	case err != nil:
		return nil, err
	case r.Sequence == nil:
		return nil, pgerr.New(pgerr.WrongObjectType, "%q is not a sequence", r.Name)
	}
	return r, c.view.Check(r, anyOf)
}

// advancing checks that the transaction may change a sequence.
func (c call) advancing(r *catalog.Relation, function string) error {
	if r.Persistence == catalog.Temporary {
		return nil
	}
	return c.host.CheckWritable(function)
}

func nextval(c call) (types.Value, error) {
	r, err := c.sequence(c.args[0].OID(), catalog.Usage|catalog.Update)
	if r != nil && r.Sequence.Identity && err != nil && c.mayWrite(r.Sequence.OwnedBy) {
		err = nil // An identity column needs no grant on its sequence.
	}
	if err != nil {
		return null, err
	}
	if err := c.advancing(r, "nextval()"); err != nil {
		return null, err
	}
	q := r.Sequence
	value, err := c.view.Catalog().DB().NextValue(c.ctx, r.CounterKey(), q.Sequence)
	if errors.Is(err, txn.ErrSequenceExhausted) {
		return null, pgerr.New(pgerr.SequenceGeneratorLimitExceeded, "nextval: reached %s value of sequence %q (%d)",
			choose(q.Increment > 0, "maximum", "minimum"), r.Name, choose(q.Increment > 0, q.Max, q.Min))
	}
	if err == nil {
		c.drawn.note(r.OID, value)
		c.drawn.last = r.OID
	}
	return integer(value), err
}

// mayWrite reports whether the user can write rows of a column's table, or of a view of it.
func (s *Session) mayWrite(column catalog.Ref) bool {
	writable := func(r *catalog.Relation) bool {
		return r != nil && (s.view.CheckColumns(s.view.User(), r, catalog.Insert, nil) == nil || s.view.CheckColumns(s.view.User(), r, catalog.Update, nil) == nil)
	}
	for _, d := range s.view.Dependents(catalog.Ref{OID: column.OID}) {
		if r := s.view.RelationByOID(d.By.OID); writable(r) && r.Sequence == nil {
			return true
		}
	}
	return writable(s.view.RelationByOID(column.OID))
}

func currval(c call, id catalog.OID) (types.Value, error) {
	r, err := c.sequence(id, catalog.Usage|catalog.Select)
	if err != nil {
		return null, err
	}
	value, ok := c.drawn.values[id]
	if !ok {
		return null, pgerr.New(pgerr.ObjectNotInPrerequisiteState, "currval of sequence %q is not yet defined in this session", r.Name)
	}
	return integer(value), nil
}

func setval(c call) (types.Value, error) {
	r, err := c.sequence(c.args[0].OID(), catalog.Update)
	if err != nil {
		return null, err
	}
	if err := c.advancing(r, "setval()"); err != nil {
		return null, err
	}
	state, q := txn.SequenceState{Last: c.args[1].Int(), Called: c.args[2].Bool()}, r.Sequence
	if state.Last < q.Min || state.Last > q.Max {
		return null, pgerr.New(pgerr.NumericValueOutOfRange, "setval: value %d is out of bounds for sequence %q (%d..%d)", state.Last, r.Name, q.Min, q.Max)
	}
	if state.Called {
		c.drawn.note(r.OID, state.Last)
	}
	return c.args[1], c.view.Catalog().DB().SetValue(c.ctx, r.CounterKey(), state)
}

// lastValue is the last value that a sequence gave anyone, or NULL if it gave none or the user may not know.
func (s *Session) lastValue(ctx context.Context, r *catalog.Relation) (types.Value, error) {
	if r == nil || r.Sequence == nil || !s.view.Allowed(s.view.User(), r, catalog.Select|catalog.Usage) {
		return null, nil
	}
	state, err := s.view.Catalog().DB().LastValue(ctx, r.CounterKey(), r.Sequence.Sequence)
	return when(state.Called, integer(state.Last)), err
}

func declareSequences(d declarer) {
	d.function("nextval(regclass) int8 volatile", nextval)
	d.function("setval(regclass, int8, bool = true) int8 volatile", setval)
	d.function("currval(regclass) int8 volatile", func(c call) (types.Value, error) { return currval(c, c.args[0].OID()) })
	d.function("lastval() int8 volatile", func(c call) (types.Value, error) {
		if c.view.RelationByOID(c.drawn.last) == nil {
			return null, pgerr.New(pgerr.ObjectNotInPrerequisiteState, "lastval is not yet defined in this session")
		}
		return currval(c, c.drawn.last)
	})
	d.function("pg_sequence_last_value(regclass) int8 volatile", func(c call) (types.Value, error) {
		return c.lastValue(c.ctx, c.view.RelationByOID(c.args[0].OID()))
	})
	d.set(`pg_sequence_parameters(sequence_oid oid) setof (start_value int8, minimum_value int8, maximum_value int8, increment int8, `+
		`cycle_option bool, cache_size int8, data_type oid) stable`, func(c call) ([][]types.Value, error) {
		r, err := c.sequence(c.args[0].OID(), catalog.Select|catalog.Update|catalog.Usage)
		if err != nil {
			return nil, err
		}
		q := r.Sequence
		return [][]types.Value{{integer(q.Start), integer(q.Min), integer(q.Max), integer(q.Increment), boolean(q.Cycle), integer(q.Cache), oid(q.TypeOID)}}, nil
	})
	d.function("pg_get_serial_sequence(text, text) text stable", func(c call) (types.Value, error) {
		object, err := c.objectArg(0, "table")
		if err != nil {
			return null, err
		}
		r := object.(*catalog.Relation)
		column := r.Column(c.args[1].Text())
		if column == nil {
			return null, catalog.UndefinedColumn(r, c.args[1].Text())
		}
		if owned := c.view.OwnedSequences(catalog.Ref{OID: r.OID, Column: column.Num}); len(owned) > 0 {
			return text(c.names.Qualified(&owned[0].Header)), nil
		}
		return null, nil
	})
}
