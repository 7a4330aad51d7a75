package table

import (
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

// An objection is a reason why a publication could not carry some kinds of change to a table.
type objection struct {
	events catalog.Event
	// detail is empty if the table has no replica identity.
	detail string
}

func (s *Session) objectionsTo(r *catalog.Relation) (objections []objection) {
	for _, p := range s.View.Publications(s.View.Database().OID) {
		route, published := s.View.Route(p, r)
		if !published {
			continue
		}
		identity := r.IdentityColumns()
		unlisted := func(c *catalog.Column) bool {
			return !c.Generated && !slices.Contains(route.Columns, route.As.Column(c.Name).Num)
		}
		unidentified := func(use catalog.Ref) bool {
			return use.Column != 0 && !slices.Contains(identity, r.Column(route.As.Columns[use.Column-1].Name))
		}
		switch {
		case route.Filter != nil && slices.ContainsFunc(route.Filter.Uses, unidentified):
			objections = append(objections, objection{p.Events, "Column used in the publication WHERE expression is not part of the replica identity."})
		case route.Columns != nil && (r.FullIdentity() || slices.ContainsFunc(identity, unlisted)):
			objections = append(objections, objection{p.Events, "Column list used by the publication does not cover the replica identity."})
		case len(identity) == 0 && !r.FullIdentity():
			objections = append(objections, objection{events: p.Events})
		}
	}
	return objections
}

// checkPublished refuses updates and deletions that no subscriber could follow.
func (w *Writer) checkPublished(events catalog.Event) error {
	for _, o := range w.objections {
		verb, noun, doing := "update", "updates", "updating"
		switch {
		case o.events&events&catalog.OnUpdate != 0:
		case o.events&events&catalog.OnDelete != 0:
			verb, noun, doing = "delete from", "deletes", "deleting from"
		default:
			continue
		}
		if o.detail != "" {
			return pgerr.New(pgerr.InvalidColumnReference, "cannot %s table %q", verb, w.table.Name).WithDetail("%s", o.detail)
		}
		return pgerr.New(pgerr.ObjectNotInPrerequisiteState, "cannot %s table %q because it does not have a replica identity and publishes %s", verb, w.table.Name, noun).
			WithHint("To enable %s the table, set REPLICA IDENTITY using ALTER TABLE.", doing)
	}
	return nil
}

// A UniqueKey returns the key that a row, and so no other, has in an index, or nil. It is valid until the next call.
type UniqueKey func(row []types.Value) ([]byte, error)

// UniqueKey returns the function for a unique index.
func (s *Session) UniqueKey(ctx context.Context, r *catalog.Relation, x *catalog.Index) (UniqueKey, error) {
	ix, err := s.newIndexer(ctx, r, x)
	return func(row []types.Value) ([]byte, error) {
		if err := ix.keyOf(&ix.new, row); err != nil || !ix.new.exclusive {
			return nil, err
		}
		return ix.new.key, nil
	}, err
}
