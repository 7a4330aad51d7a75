package clock

import (
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
)

// A NodeID names a node for the life of its data folder. Zero is "none".
type NodeID uint32

// A Member is one spell of a node's membership. A node takes a greater epoch
// when it restarts, lapses or wakes from a suspend, and never uses an old one again.
type Member struct {
	Node  NodeID
	Epoch uint64
}

// A Lease is a member's right to take snapshots and to pass commit waits, for
// timestamps up to its ceiling (C2, C3).
type Lease struct {
	Member  Member
	Ceiling Timestamp
}

// A Change is a command to the roster. It may be delayed, repeated or lost.
type Change struct {
	Kind ChangeKind
	Lease
	Sent time.Duration // of a Claim: the holder's monotonic time, from which its term runs
}

// A ChangeKind says what a Change does.
type ChangeKind uint8

const (
	// Claim adds a member, or renews its lease.
	Claim ChangeKind = iota + 1
	// Release removes a member that has stopped, having used nothing above Ceiling.
	Release
	// Lapse removes a member, unless it has renewed past Ceiling.
	Lapse
)

// A Roster is the list of members that the system range agrees on. It is a
// value: Apply makes another, and a greater version replaces a lesser whole.
type Roster struct {
	version uint64
	seats   []seat    // in order of joining
	latest  []Member  // the greatest epoch of each node that has had one
	fence   Timestamp // the greatest ceiling of all former members
}

type seat struct {
	Lease
	sent       time.Duration
	joined     uint64 // the version that added it
	superseded uint64 // the version that added a later epoch of its node, or zero
}

func (r Roster) find(m Member) int {
	return slices.IndexFunc(r.seats, func(s seat) bool { return s.Member == m })
}

func (r Roster) epoch(n NodeID) uint64 {
	for _, m := range r.latest {
		if m.Node == n {
			return m.Epoch
		}
	}
	return 0
}

// Has reports whether m is a member.
func (r Roster) Has(m Member) bool { return r.find(m) >= 0 }

// Members lists the members, in order of joining.
func (r Roster) Members() []Member {
	members := make([]Member, len(r.seats))
	for i, s := range r.seats {
		members[i] = s.Member
	}
	return members
}

// Superseded reports whether m's node has taken a later epoch, so that m has
// stopped for good even if it has not lapsed yet.
func (r Roster) Superseded(m Member) bool { return r.epoch(m.Node) > m.Epoch }

// Lapsed reports whether m is gone for good, as opposed to present or not yet known.
func (r Roster) Lapsed(m Member) bool { return !r.Has(m) && r.epoch(m.Node) >= m.Epoch }

func (r Roster) changedBy(c Change) bool {
	i := r.find(c.Member)
	switch {
	case i < 0:
		return c.Kind != Lapse && c.Member.Epoch > r.epoch(c.Member.Node)
	case c.Kind == Claim:
		return c.Ceiling > r.seats[i].Ceiling
	case c.Kind == Lapse:
		return c.Ceiling == r.seats[i].Ceiling
	}
	return true
}

// Apply returns the roster after c.
func (r Roster) Apply(c Change) Roster {
	if !r.changedBy(c) {
		return r
	}
	r.version++
	r.seats = slices.Clone(r.seats)
	i := r.find(c.Member)
	if i < 0 {
		i = len(r.seats)
		r.add(c.Member)
	}
	if c.Kind == Claim {
		r.seats[i].Ceiling, r.seats[i].sent = c.Ceiling, c.Sent
	} else {
		r.seats = slices.Delete(r.seats, i, i+1)
		r.fence = max(r.fence, c.Ceiling)
	}
	return r
}

func (r *Roster) add(m Member) {
	for i, s := range r.seats {
		if s.Member.Node == m.Node && s.superseded == 0 {
			r.seats[i].superseded = r.version
		}
	}
	r.seats = append(r.seats, seat{Lease: Lease{Member: m}, joined: r.version})
	r.latest = append(slices.DeleteFunc(slices.Clone(r.latest), func(old Member) bool { return old.Node == m.Node }), m)
}

// Append encodes m.
func (m Member) Append(dst []byte) []byte {
	return codec.AppendUint(codec.AppendUint(dst, m.Node), m.Epoch)
}

// ReadMember decodes a Member.
func ReadMember(r *codec.Reader) Member { return Member{Node: NodeID(r.Uint()), Epoch: r.Uint()} }

// Append encodes l.
func (l Lease) Append(dst []byte) []byte { return codec.AppendInt64(l.Member.Append(dst), l.Ceiling) }

// ReadLease decodes a Lease.
func ReadLease(r *codec.Reader) Lease {
	return Lease{Member: ReadMember(r), Ceiling: Timestamp(r.Int64())}
}

// Append encodes c.
func (c Change) Append(dst []byte) []byte {
	return codec.AppendInt64(c.Lease.Append(append(dst, byte(c.Kind))), c.Sent)
}

// ReadChange decodes a Change.
func ReadChange(r *codec.Reader) Change {
	return Change{Kind: ChangeKind(r.Byte()), Lease: ReadLease(r), Sent: time.Duration(r.Int64())}
}

// Append encodes r.
func (r Roster) Append(dst []byte) []byte {
	dst = codec.AppendList(codec.AppendUint(dst, r.version), r.seats, func(s seat, dst []byte) []byte {
		dst = codec.AppendInt64(s.Append(dst), s.sent)
		return codec.AppendUint(codec.AppendUint(dst, s.joined), s.superseded)
	})
	return codec.AppendInt64(codec.AppendList(dst, r.latest, Member.Append), r.fence)
}

// ReadRoster decodes a Roster.
func ReadRoster(r *codec.Reader) Roster {
	return Roster{
		version: r.Uint(),
		seats: codec.ReadList(r, func(r *codec.Reader) seat {
			return seat{Lease: ReadLease(r), sent: time.Duration(r.Int64()), joined: r.Uint(), superseded: r.Uint()}
		}),
		latest: codec.ReadList(r, ReadMember),
		fence:  Timestamp(r.Int64()),
	}
}
