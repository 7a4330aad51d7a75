package kv

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"

	"github.com/spandreldb/spandrel/kv/replica"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// A slot is a replica's hold on a span of the store's keys.
type slot struct {
	span    wire.Span
	replica *replica.Replica
	busy    bool // it is being started, replaced or deleted
	// leftOutAt is the latest generation of the range that is known to have no replica here.
	leftOutAt uint64
	check     comparison
}

// A claim keeps a span for one who is about to replace or delete all that is in it.
type claim struct {
	span  wire.Span
	slots []*slot // those that it has made busy
}

var errOccupied = errors.New("another replica is in the way")

// endingAfter returns the index of the first slot that ends after key.
func (s *Store) endingAfter(key []byte) int {
	return sort.Search(len(s.slots), func(i int) bool { return bytes.Compare(s.slots[i].span.End, key) > 0 })
}

// overlapping returns a part of s.slots. The store is locked.
func (s *Store) overlapping(span wire.Span) []*slot {
	rest := s.slots[s.endingAfter(span.Start):]
	return rest[:sort.Search(len(rest), func(i int) bool { return !rest[i].span.Overlaps(span) })]
}

func (s *Store) insert(added *slot) {
	s.byID[added.replica.ID()], s.slots = added, slices.Insert(s.slots, s.endingAfter(added.span.Start), added)
}

// release ends a range's hold on its keys. The store is locked.
func (s *Store) release(id raftgroup.GroupID) {
	held := s.byID[id]
	delete(s.byID, id)
	s.slots = slices.DeleteFunc(s.slots, func(other *slot) bool { return other == held })
}

// replica returns the node's replica of a range, or nil.
func (s *Store) replica(id raftgroup.GroupID) *replica.Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if held := s.byID[id]; held != nil {
		return held.replica
	}
	return nil
}

// seize claims span, if each replica in it is eligible, and has stop end them. It returns them once none is left
// that could split or merge. The caller must unclaim the claim, whatever the error.
func (s *Store) seize(c *claim, eligible func(replica.Status) bool, stop func(raftgroup.GroupID) error) ([]*replica.Replica, error) {
	for {
		all, fresh, err := s.mark(c, eligible)
		if err != nil {
			return nil, err
		}
		if len(fresh) == 0 {
			return all, nil
		}
		for _, r := range fresh {
			if err := stop(r.ID()); err != nil {
				return nil, err
			}
			r.Unclose()
			s.erased.Add(1)
		}
	}
}

func (s *Store) mark(c *claim, eligible func(replica.Status) bool) (all, fresh []*replica.Replica, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.claims, func(other *claim) bool { return other != c && other.span.Overlaps(c.span) }) {
		return nil, nil, errOccupied
	}
	var slots []*slot
	for _, held := range s.overlapping(c.span) {
		if all = append(all, held.replica); slices.Contains(c.slots, held) {
			continue
		}
		if held.busy || !eligible(held.replica.Status()) {
			return nil, nil, errOccupied
		}
		slots, fresh = append(slots, held), append(fresh, held.replica)
	}
	for _, held := range slots {
		held.busy = true
	}
	if c.slots = append(c.slots, slots...); !slices.Contains(s.claims, c) {
		s.claims = append(s.claims, c)
	}
	return all, fresh, nil
}

func (s *Store) unclaim(c *claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, held := range c.slots {
		held.busy = false
	}
	s.claims = slices.DeleteFunc(s.claims, func(other *claim) bool { return other == c })
}

func (s *Store) startSplit(left, right *replica.Replica, lead bool) {
	added := &slot{span: right.Span(), replica: right, busy: true}
	s.mu.Lock()
	s.byID[left.ID()].span.End = added.span.Start
	s.insert(added)
	s.mu.Unlock()

	group, err := s.host.Start(right.ID(), right)
	if errors.Is(err, raftgroup.ErrRemoved) {
		// The split is being replayed after a crash, and the new range has since moved away.
		if err = s.erase(right); err == nil {
			return
		}
	}
	switch {
	case err != nil && s.ctx.Err() == nil:
		s.config.Fatal(fmt.Errorf("start range %d: %w", right.ID(), err))
	case err == nil && lead:
		group.Campaign()
	}
	s.mu.Lock()
	added.busy = false
	s.mu.Unlock()
}

func (s *Store) install(id raftgroup.GroupID, at raftgroup.Position, data io.Reader) (raftgroup.StateMachine, error) {
	if id == system.Group {
		return s.config.Cluster.Install(at, data)
	}
	select {
	case <-s.opened:
	default:
		return nil, errors.New("the node is starting")
	}
	c := new(claim)
	defer s.unclaim(c)
	var replaced []*replica.Replica
	r, err := replica.Install(&s.env, id, data, func(span wire.Span, generation uint64) (_ []*replica.Replica, err error) {
		// A range that begins inside a later one was merged away. One that begins before it has a split
		// still to apply, and one that begins with it may be needed by its left neighbour, for a merge.
		gone := func(other replica.Status) bool {
			return other.Route.Range == id || other.Route.Generation < generation && bytes.Compare(other.Route.Start, span.Start) > 0
		}
		c.span = span
		replaced, err = s.seize(c, gone, func(other raftgroup.GroupID) error {
			if other == id {
				return nil // The host has stopped it.
			}
			return s.removeLog(other)
		})
		return replaced, err
	})
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, old := range replaced {
		s.release(old.ID())
	}
	s.insert(&slot{span: r.Span(), replica: r})
	return r, nil
}
