package kv

import (
	"context"
	"errors"
	"sync"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/worker"
	"github.com/spandreldb/spandrel/kv/mvcc"
	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

func (s *Store) serve(ctx context.Context, from rpc.NodeID, id raftgroup.GroupID, op wire.Op) error {
	if !s.enter() {
		return &wire.Redirect{}
	}
	defer s.serving.RUnlock()
	// The count is read first, and rises after a replica has stopped and before its keys go.
	erased := s.erased.Load()
	r := s.replica(id)
	if r == nil {
		return s.Redirect(op.Key())
	}
	err := r.Serve(ctx, from, op)
	at, read := readTime(op)
	// A slow read may have found its keys gone, with a replica that has moved away since it was let in.
	if errors.Is(err, replica.ErrNotServing) || read && (s.erased.Load() != erased || r.Outvoted.Load()) {
		return s.Redirect(op.Key())
	}
	if read && err == nil && at < s.env.Engine.Horizon() {
		return wire.ErrTooOld
	}
	if err != nil && mvcc.IsDamage(err) {
		if len(r.Status().Voters()) == 1 {
			return wire.ErrDamaged
		}
		return s.Redirect(op.Key()) // Another replica is about to take over.
	}
	if s.config.Prepared != nil && err == nil {
		if prepare, ok := op.(*wire.Prepare); ok && len(prepare.Anchors) > 0 {
			s.config.Prepared()
		}
	}
	return err
}

// enter keeps the store open until s.serving.RUnlock, and reports false if it is closing.
func (s *Store) enter() bool {
	entered := s.serving.TryRLock()
	if entered && s.closed {
		s.serving.RUnlock()
		return false
	}
	return entered
}

// handle has f serve a method between stores, off the link's reader and while the store is open.
func (s *Store) handle(method rpc.Method, f func(rpc.Request) ([]byte, error)) {
	s.config.Cluster.Endpoint().Handle(method, func(req rpc.Request) {
		if !s.enter() {
			req.Fail(raftgroup.ErrClosed)
			return
		}
		go func() {
			defer s.serving.RUnlock()
			if reply, err := f(req); err != nil {
				req.Fail(err)
			} else {
				req.Reply(reply)
			}
		}()
	})
}

// encode and decode frame the bodies of those methods.
func encode(code func(*codec.Coder)) []byte {
	c := codec.Encoder(nil)
	c.Version(1)
	code(c)
	return c.Output()
}

func decode(body []byte, code func(*codec.Coder)) error {
	c := codec.Decoder(body)
	c.Version(1)
	code(c)
	return c.Err()
}

// readTime returns when a served op read, if it is one that only reads. The engine may change under those.
func readTime(op wire.Op) (clock.Timestamp, bool) {
	switch op := op.(type) {
	case *wire.Get:
		return op.ReadAt, true
	case *wire.Scan:
		return op.At, true
	case *wire.History:
		return op.From, true
	case *wire.Changes:
		return op.From, true
	case *wire.Refresh:
		return op.At, true
	}
	return 0, false
}

// Redirect says what this node knows of key.
func (s *Store) Redirect(key []byte) *wire.Redirect {
	var r *replica.Replica
	s.mu.RLock()
	if i := s.endingAfter(key); i < len(s.slots) && s.slots[i].span.Contains(key) {
		r = s.slots[i].replica
	}
	s.mu.RUnlock()
	if r == nil {
		return &wire.Redirect{}
	}
	return r.Redirect()
}

var replyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// dispatch serves a remote request, off the link's reader.
func (s *Store) dispatch(req rpc.Request) {
	worker.Go(nil, func() {
		id, op, err := wire.DecodeRequest(req.Body)
		if err == nil {
			err = s.Serve(s.ctx, req.From, id, op)
		}
		if err != nil && s.ctx.Err() != nil {
			err = wire.ErrUnknown
		}
		const maxKeptReply = 64 << 10
		reply := replyBuffers.Get().(*[]byte)
		*reply = wire.EncodeReply((*reply)[:0], op, err)
		if req.Reply(*reply); cap(*reply) <= maxKeptReply {
			replyBuffers.Put(reply)
		}
	})
}
