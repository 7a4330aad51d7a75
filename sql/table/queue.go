package table

import (
	"context"

	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// A queue gathers the keys that writes must claim, so that many share one request.
type queue struct {
	arena []byte
	ops   []op

	keys    [][]byte
	found   []txn.Value
	written map[string]bool // whether a key exists, after the ops so far
}

// The queue is flushed when it reaches either size.
const (
	queueOps   = 1024
	queueBytes = 1 << 20
)

type opKind uint8

const (
	opInsert opKind = iota // write a key that must not exist
	opDelete               // delete a key that others may claim
	opParent               // see that a foreign key's parent exists
)

type op struct {
	kind       opKind
	key, value []byte
	row        []byte // the stored row that the op is for
	indexer    *indexer
	link       *link
	evictor    *evictor
}

func (q *queue) reset() {
	if q.ops, q.arena = q.ops[:0], q.arena[:0]; cap(q.arena) > 4*queueBytes {
		*q = queue{}
	}
}

// keep returns a copy that lasts until the next flush.
func (q *queue) keep(b []byte) []byte {
	q.arena = append(q.arena, b...)
	return q.arena[len(q.arena)-len(b):]
}

func (s *Session) flushIfFull(ctx context.Context) error {
	if len(s.queue.ops) < queueOps && len(s.queue.arena) < queueBytes {
		return nil
	}
	return s.flushOps(ctx)
}

func (s *Session) flush(ctx context.Context) error {
	if r := s.bulk; r != nil && s.unflushed == nil {
		s.bulk, s.unflushed = nil, s.explainDuplicate(r, s.Txn().FinishInserts(ctx), false)
	}
	if s.unflushed == nil {
		s.unflushed = s.flushOps(ctx)
	}
	return s.unflushed
}

// resetQueue goes with undoing the writes of a statement.
func (s *Session) resetQueue() {
	s.queue.reset()
	s.bulk, s.unflushed = nil, nil
}

func (s *Session) flushOps(ctx context.Context) error {
	if len(s.queue.ops) == 0 {
		return nil
	}
	defer s.queue.reset()
	if err := s.flushWrites(ctx); err != nil {
		return err
	}
	return s.flushParents(ctx)
}

// claim claims the keys of either the parent ops or the others.
func (q *queue) claim(ctx context.Context, tx *txn.Txn, parents bool, mode txn.LockMode) ([]txn.Value, error) {
	q.keys, q.found = q.keys[:0], q.found[:0]
	for i := range q.ops {
		if (q.ops[i].kind == opParent) == parents {
			q.keys, q.found = append(q.keys, q.ops[i].key), append(q.found, txn.Value{})
		}
	}
	if len(q.keys) == 0 {
		return nil, nil
	}
	return q.found, tx.Claim(ctx, q.keys, mode, q.found)
}

func (s *Session) flushWrites(ctx context.Context) error {
	q, tx := &s.queue, s.Txn()
	found, err := q.claim(ctx, tx, false, txn.ForUpdate)
	if err != nil {
		return err
	}
	if q.written == nil {
		q.written = map[string]bool{}
	}
	clear(q.written)
	for i := range q.ops {
		o := &q.ops[i]
		if o.kind == opParent {
			continue
		}
		exists, ok := q.written[string(o.key)]
		if !ok {
			exists = found[0].Found
		}
		if found = found[1:]; len(found) > 0 {
			q.written[string(o.key)] = o.kind == opInsert
		}
		if exists && o.evictor != nil {
			free, err := o.evictor.makeRoom(ctx, o)
			if exists = !free; err != nil {
				return err
			}
		}
		switch {
		case o.kind == opDelete:
			err = tx.Delete(ctx, o.key)
		case exists:
			err = s.duplicateOf(o.indexer, o.row)
		default:
			err = tx.Put(ctx, o.key, o.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// flushParents settles the children whose parents exist. The others may yet get one from their statement.
func (s *Session) flushParents(ctx context.Context) error {
	found, err := s.queue.claim(ctx, s.Txn(), true, txn.ForKeyShare)
	if err != nil {
		return err
	}
	for i := range s.queue.ops {
		o := &s.queue.ops[i]
		if o.kind != opParent {
			continue
		}
		exists := found[0].Found
		if found = found[1:]; exists {
			continue
		}
		row := make([]types.Value, len(o.link.child.Columns))
		if err := DecodeRow(o.link.child.Columns, o.link.childColumns, o.row, row); err != nil {
			return err
		}
		key, err := o.link.keyOfChild(row)
		if err != nil {
			return err
		}
		s.schedule(o.link.event(childWritten, key))
	}
	return nil
}
