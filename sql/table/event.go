package table

import (
	"context"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// An event is work that a write leaves for the end of its statement or transaction.
// It names a key and not a row, so it is judged by what the tables hold by then.
type event struct {
	kind       eventKind
	table      catalog.OID // that has the constraint
	changed    catalog.OID // that was written
	constraint *catalog.Constraint
	key        []types.Value
	newKey     []types.Value // of a parent that was updated
	firing     *Firing
}

type eventKind uint8

// The kinds of event, in the order in which they are handled: actions may satisfy the checks.
const (
	parentDeleted eventKind = iota // apply ON DELETE
	parentUpdated                  // apply ON UPDATE
	uniqueWritten                  // check a deferrable unique key
	parentRemoved                  // check that no child is left
	childWritten                   // check that the parent exists
	triggered                      // fire an AFTER trigger
)

func (s *Session) schedule(e event) {
	if e.kind >= uniqueWritten && s.defers(e.constraint) {
		s.deferred = append(s.deferred, e)
	} else {
		s.events = append(s.events, e)
	}
}

// handleEvents handles the statement's most urgent event, with all that are like it.
func (s *Session) handleEvents(ctx context.Context) error {
	pending := s.events[s.base:]
	first := slices.MinFunc(pending, func(a, b event) int { return int(a.kind) - int(b.kind) })
	var group []event
	s.events = s.events[:s.base]
	for _, e := range pending {
		if e.kind == first.kind && (e.kind == triggered || e.constraint.OID == first.constraint.OID) {
			group = append(group, e)
		} else {
			s.events = append(s.events, e)
		}
	}
	if s.Txn().Step(); first.kind == triggered {
		return s.fireWaiting(group)
	}
	if s.View.Object(first.constraint.OID) == nil {
		return nil // It was dropped while its check was deferred.
	}
	if first.kind == uniqueWritten {
		return s.checkUnique(ctx, group)
	}
	l, err := s.link(ctx, foreignKey{child: first.table, constraint: first.constraint})
	if err != nil {
		return err
	}
	if first.kind <= parentUpdated {
		return s.applyAction(ctx, l, group)
	}
	return s.checkParents(ctx, l, group)
}

// checkUnique checks keys of a deferrable index, whose entries do not collide by themselves.
func (s *Session) checkUnique(ctx context.Context, events []event) error {
	r := s.View.RelationByOID(events[0].table)
	x := r.Index(events[0].constraint.Index)
	keys := make([][]byte, len(events))
	for i, e := range events {
		keys[i] = AppendKey(nil, x, e.key)
	}
	// No pair has such a key, but claiming it queues the transactions that check the same values.
	if err := s.Txn().Claim(ctx, keys, txn.ForUpdate, make([]txn.Value, len(keys))); err != nil {
		return err
	}
	reader := NewReader(r, x, nil)
	for _, e := range events {
		reader.Seek(s.Txn(), Range{Prefix: e.key}, txn.ScanOptions{View: txn.Guarded, Hint: 2})
		for count := 0; ; {
			rowKey, err := reader.Next(ctx, nil)
			if err != nil {
				return err
			}
			if rowKey == nil {
				break
			}
			if evicted, err := s.evictFrom(ctx, r, rowKey); err != nil {
				return err
			} else if !evicted {
				count++
			}
			if count > 1 {
				return s.duplicate(r, x, e.key)
			}
		}
	}
	return nil
}
