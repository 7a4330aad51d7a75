package clock

import (
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
)

// Gossip is a heartbeat. It relays all that its sender knows, so that two nodes
// need no link of their own. It may be delayed, repeated, reordered or lost.
//
// What it says of another's clock holds for the receiver because each message
// on the way raised the next clock.
type Gossip struct {
	roster    Roster
	reports   []report
	requests  []Change
	vouched   uint64
	wall      Timestamp
	from      Member
	maxOffset time.Duration
}

type report struct {
	member  Member
	atLeast Timestamp
	through uint64
}

// Gossip returns a heartbeat for any node.
func (k *Keeper) Gossip() Gossip {
	if _, _, ok := k.Snapshot(); ok {
		k.vouched = k.roster.version
	}
	g := Gossip{roster: k.roster, vouched: k.vouched, wall: At(k.clock.Wall()), from: k.self, maxOffset: k.declared()}
	mono := k.mono()
	for i, s := range k.roster.seats {
		if v := k.views[i]; s.Member == k.self {
			g.reports = append(g.reports, report{s.Member, k.clock.nowAt(mono), k.through()})
		} else if v.bound != noBound {
			g.reports = append(g.reports, report{s.Member, v.bound.at(mono), v.through})
		}
	}
	for _, r := range k.requests {
		g.requests = append(g.requests, r.Change)
	}
	return g
}

// Hear takes in another node's heartbeat.
func (k *Keeper) Hear(from NodeID, g Gossip) {
	mono := k.mono()
	k.walls[from] = wallReport{wall: g.wall, heard: mono}
	k.vouched = max(k.vouched, g.vouched)
	k.Learn(g.roster)
	for _, r := range g.reports {
		k.Heard(r.member, r.atLeast)
		if i := k.roster.find(r.member); i >= 0 {
			k.views[i].through = max(k.views[i].through, r.through)
		}
	}
	k.hearOffset(g)
	for _, c := range g.requests {
		k.request(c)
	}
	k.Tick()
}

// Append encodes g.
func (g Gossip) Append(dst []byte) []byte {
	dst = codec.AppendList(g.roster.Append(dst), g.reports, func(r report, dst []byte) []byte {
		return codec.AppendUint(codec.AppendInt64(r.member.Append(dst), r.atLeast), r.through)
	})
	dst = codec.AppendList(dst, g.requests, Change.Append)
	dst = codec.AppendInt64(codec.AppendUint(dst, g.vouched), g.wall)
	return codec.AppendInt64(g.from.Append(dst), g.maxOffset)
}

// ReadGossip decodes a Gossip.
func ReadGossip(r *codec.Reader) Gossip {
	return Gossip{
		roster: ReadRoster(r),
		reports: codec.ReadList(r, func(r *codec.Reader) report {
			return report{member: ReadMember(r), atLeast: Timestamp(r.Int64()), through: r.Uint()}
		}),
		requests:  codec.ReadList(r, ReadChange),
		vouched:   r.Uint(),
		wall:      Timestamp(r.Int64()),
		from:      ReadMember(r),
		maxOffset: time.Duration(r.Int64()),
	}
}
