package ddl

import (
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/txn"
)

// A table and those that are interleaved in it share one storage. Whenever one of them needs new storage, or
// leaves, all the others move too. So rows are still only ever loaded, retired and backed up a whole storage at a time.

// familyLock returns the lock that a table needs on its parent in order to join it. Only one that has rows moves the family.
func familyLock(t *draft) txn.ObjectMode {
	if t.empty {
		return txn.AccessShare
	}
	return exclusive
}

// lockFamily locks and lists the tables in r's storage.
func (s *Session) lockFamily(ctx context.Context, r *catalog.Relation) ([]*catalog.Relation, error) {
	locked := map[catalog.OID]bool{}
	for {
		// Others may join during a wait.
		family := s.view.Family(r)
		next := first(family, func(member *catalog.Relation) bool { return !locked[member.OID] })
		if next == nil {
			return family, nil
		}
		if err := s.lockAll(ctx, next.OID); err != nil {
			return nil, err
		}
		locked[next.OID] = true
	}
}

// moveFamily moves the tables in r's storage, but for those that are leaving, to other storage: to new storage if that is zero.
func (s *Session) moveFamily(ctx context.Context, r *catalog.Relation, to catalog.StorageID, leaving func(*catalog.Relation) bool) error {
	family, err := s.lockFamily(ctx, r)
	if family = slices.DeleteFunc(family, leaving); err != nil || len(family) == 0 {
		return err
	}
	if to == 0 {
		if to, err = s.view.NewStorage(ctx); err != nil {
			return err
		}
	}
	for _, member := range family {
		if err := s.checkIdle(member, "rewrite"); err != nil {
			return err
		}
	}
	rows, err := s.tables.CopyFamily(ctx, family, to)
	for i := 0; i < len(family) && err == nil; i++ {
		err = update(ctx, s, family[i], func(member *catalog.Relation) error {
			member.MoveTo(to)
			member.Rows, member.Analyzed, member.Watch = rows[i], rows[i] > 0, nil
			return nil
		})
	}
	return err
}

// renew gives a table that is to be rewritten new storage, where it is with the family that it should have.
func (s *Session) renew(ctx context.Context, t *draft) error {
	was := s.view.RelationByOID(t.OID)
	host, err := s.layOut(ctx, t)
	if err != nil {
		return err
	}
	if err := s.tables.RenewStorage(ctx, t.Relation); err != nil {
		return err
	}
	itself := func(member *catalog.Relation) bool { return member.OID == t.OID }
	if host == nil && was.Tag == 0 || host != nil && host.Storage == was.Storage {
		return s.moveFamily(ctx, was, t.Storage, itself)
	}
	if err := s.moveFamily(ctx, was, 0, itself); err != nil || host == nil {
		return err
	}
	return s.moveFamily(ctx, host, t.Storage, itself)
}

// gatherChildren follows a rewrite. It rewrites the tables whose keys must change with t's, or which have waited for it to get one.
func (s *Session) gatherChildren(ctx context.Context, t *draft) error {
	children := s.view.Interleaved(t.OID)
	if len(children) == 0 && t.InterleaveIn == 0 {
		return nil
	}
	if err := s.store(ctx, t); err != nil {
		return err
	}
	for _, child := range children {
		if s.laidOut(s.view.RelationByOID(child.OID)) {
			continue
		}
		child, err := lockObject(ctx, s, child, exclusive)
		if err != nil {
			return err
		}
		if err := s.checkIdle(child, "rewrite"); err != nil {
			return err
		}
		if err := s.alter(ctx, child, func(t *draft) error { return s.rewrite(ctx, t, t.Columns, nil) }); err != nil {
			return err
		}
	}
	t.MoveTo(s.view.RelationByOID(t.OID).Storage)
	return nil
}

// reunite follows TRUNCATE, which has given each of some tables storage of its own. It takes their descriptors from before.
func (s *Session) reunite(ctx context.Context, emptied []*catalog.Relation) error {
	moved := map[catalog.StorageID]catalog.StorageID{}
	for _, was := range emptied {
		var err error
		if to := moved[was.Storage]; to != 0 {
			err = update(ctx, s, was, func(r *catalog.Relation) error { r.MoveTo(to); return nil })
		} else if was.Storage != 0 {
			moved[was.Storage] = s.view.RelationByOID(was.OID).Storage
			err = s.moveFamily(ctx, was, moved[was.Storage], func(*catalog.Relation) bool { return false })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
