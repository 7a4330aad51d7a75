package clock

import (
	"math"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// Term is the length of a member's lease.
	Term = 4 * time.Second
	// Beat is how often a node calls Tick, and gossips to all others.
	Beat = 200 * time.Millisecond

	renewAfter = Term / 4
	// grace is the term as its grantor times it, with room for drift.
	grace = Term + Term/100
	// maxLag is the loosest bound that counts a member in. A new node that has
	// not learned the time yet would hold the floor down.
	maxLag = time.Second
)

// A Keeper is one node's part in rules C1 to C6. It has no goroutine, lock,
// disk or socket; it reads only its Clock. Its driver must
//   - stamp each message with Member and Now, and on receipt pass the stamp to
//     Clock.Observe and to Heard, before anything else;
//   - each Beat call Tick, then send Gossip to every node, for Hear;
//   - on the system range's leader, log what Proposals returns, and pass each
//     resulting roster to Learn;
//   - call Serve once Admitted.
//
// Snapshot, Wait, Passed and Uncertainty may be called at any time. The driver must
// keep all other calls from overlapping.
type Keeper struct {
	clock     *Clock
	maxOffset time.Duration // as TrustWalls declared, or zero

	lease  atomic.Pointer[heldLease] // nil while not serving
	floor  atomic.Int64              // the least bound on a counted member
	offset atomic.Int64              // the greatest that the counted members declare, or zero unless all do
	passed atomic.Int64              // all members, present and future, are past this

	self      Member
	suspended time.Duration // the source's reading when self began
	asked     Change        // self's latest claim or release
	serving   bool
	news      bool

	roster   Roster
	views    []view    // parallel to roster.seats
	requests []request // at most one for each node
	// vouched is a roster version such that this clock has passed a snapshot
	// that some member took while it knew that version.
	vouched    uint64
	walls      map[NodeID]wallReport
	doubtUntil time.Duration
	leading    bool
	led        time.Duration // when leading began
}

type heldLease struct {
	Lease
	expires   time.Duration
	suspended time.Duration
}

// A view is what this node knows of a member, beyond the roster.
type view struct {
	bound     bound
	counted   bool          // it is in this node's floor
	through   uint64        // it has counted in all who joined up to this version
	renewed   time.Duration // when this node learned of its latest renewal
	maxOffset time.Duration // as it last declared
	lapsing   bool          // its lapse has been proposed
}

// A request is a claim or release on its way to the leader.
type request struct {
	Change
	proposed bool
}

// A bound is a lower limit on another clock that advances with local monotonic
// time. Of two, the greater is tighter for ever.
type bound int64

const (
	noBound   bound = math.MinInt64
	unbounded bound = math.MaxInt64
)

// discount takes off the 1,000 ppm by which two clocks can drift apart.
func discount(mono time.Duration) time.Duration { return mono - mono/1000 }

func newBound(t Timestamp, heard time.Duration) bound { return bound(t.Add(-discount(heard))) }

func (b bound) at(mono time.Duration) Timestamp { return Timestamp(b).Add(discount(mono)) }

// NewKeeper begins to join as self. The epoch must be greater than any that the
// node has used, with room for the keeper to count on from it.
func NewKeeper(c *Clock, self Member) *Keeper {
	k := &Keeper{clock: c, walls: map[NodeID]wallReport{}}
	k.floor.Store(int64(unbounded))
	k.join(self)
	return k
}

func (k *Keeper) mono() time.Duration { return k.clock.source.Monotonic() }

// Snapshot returns a timestamp above that of every commit acknowledged so far,
// through any node. It fails while this node holds no lease.
func (k *Keeper) Snapshot() (Timestamp, Lease, bool) {
	held := k.lease.Load()
	if held == nil {
		return 0, Lease{}, false
	}
	mono := k.mono()
	now := k.clock.nowAt(mono)
	if k.maxOffset != 0 {
		if wall, sane := k.wall(now); sane && wall > now {
			k.clock.Observe(wall)
			now = k.clock.nowAt(mono)
		}
	}
	ok := mono < held.expires && now <= held.Ceiling && k.clock.source.Suspended() == held.suspended
	return now, held.Lease, ok
}

// Wait returns how much longer the commit wait for t lasts if no tighter bound
// arrives, or zero if it is over. It fails while no lease covers t.
func (k *Keeper) Wait(t Timestamp) (time.Duration, bool) {
	if int64(t) <= k.passed.Load() {
		return 0, true
	}
	// The clock is read before the lease and the floor. If either misses a release
	// or a count-in, that one reads the clock later, and so passes on a greater value.
	k.clock.Observe(t)
	mono := k.mono()
	now := k.clock.nowAt(mono)
	held := k.lease.Load()
	if held == nil || mono >= held.expires || t > held.Ceiling {
		return 0, false
	}
	passed := min(k.floorAt(mono, now)-1, held.Ceiling)
	raise(&k.passed, int64(passed))
	return max(t.Sub(passed), 0), true
}

// Passed returns a time whose commit wait is over. Wait keeps saying so after the lease has ended.
func (k *Keeper) Passed() Timestamp {
	k.Wait(k.clock.Now())
	return Timestamp(k.passed.Load())
}

// Uncertainty returns how far the floor is behind now.
func (k *Keeper) Uncertainty() time.Duration {
	mono := k.mono()
	now := k.clock.nowAt(mono)
	return now.Sub(k.floorAt(mono, now))
}

func (k *Keeper) floorAt(mono time.Duration, now Timestamp) Timestamp {
	b := bound(k.floor.Load())
	if b == unbounded {
		return now
	}
	floor := b.at(mono)
	if offset := time.Duration(k.offset.Load()); offset != 0 {
		if wall, sane := k.wall(now); sane {
			floor = max(floor, wall.Add(-offset))
		}
	}
	return min(now, floor)
}

// Member returns the membership that this node holds or seeks.
func (k *Keeper) Member() Member { return k.self }

// Roster returns the latest roster that this node knows.
func (k *Keeper) Roster() Roster { return k.roster }

// News reports whether something has happened, since it last did, that others
// wait to hear. Gossiping at once then saves them a Beat.
func (k *Keeper) News() bool {
	news := k.news
	k.news = false
	return news
}

// Tick renews the lease, notices a suspend, and steers the clock.
func (k *Keeper) Tick() {
	if k.asked.Kind == Release {
		return
	}
	if k.clock.source.Suspended() != k.suspended || k.lapsed() {
		k.join(Member{k.self.Node, max(k.self.Epoch, k.roster.epoch(k.self.Node)) + 1})
	}
	k.steer()
	// Each heartbeat carries a fresh claim, and the leader chooses when to log one.
	if left := k.asked.Ceiling.Sub(k.clock.Now()); left < Term-Beat/2 {
		k.claim()
		k.news = k.news || left < Term/2 // The clock was pushed, or the process paused.
	}
}

func (k *Keeper) lapsed() bool {
	return k.roster.Lapsed(k.self)
}

func (k *Keeper) join(as Member) {
	k.stopServing()
	k.self, k.suspended = as, k.clock.source.Suspended()
	k.claim()
}

func (k *Keeper) stopServing() {
	k.lease.Store(nil)
	k.serving, k.news = false, true
}

func (k *Keeper) claim() {
	mono := k.mono()
	k.asked = Change{Kind: Claim, Lease: Lease{k.self, k.clock.nowAt(mono).Add(Term)}, Sent: mono}
	k.request(k.asked)
}

// Release gives the lease up for good. It is logged once Released holds.
func (k *Keeper) Release() {
	k.stopServing()
	k.asked = Change{Kind: Release, Lease: Lease{k.self, k.clock.Now()}}
	k.request(k.asked)
}

// Released reports whether the roster shows the effect of Release.
func (k *Keeper) Released() bool { return k.asked.Kind == Release && k.lapsed() }

// request keeps c for the leader, unless it is stale.
func (k *Keeper) request(c Change) {
	if !k.roster.changedBy(c) {
		return
	}
	i := slices.IndexFunc(k.requests, func(r request) bool { return r.Member.Node == c.Member.Node })
	if i < 0 {
		k.requests = append(k.requests, request{Change: c})
		return
	}
	old := k.requests[i]
	if c.Member.Epoch > old.Member.Epoch ||
		c.Member == old.Member && old.Kind == Claim && (c.Kind == Release || c.Ceiling > old.Ceiling) {
		k.requests[i] = request{Change: c}
	}
}

// Lead says whether this node has begun or ceased to lead the system range.
func (k *Keeper) Lead(leading bool) {
	k.leading, k.led = leading, k.mono()
	for i := range k.requests {
		k.requests[i].proposed = false
	}
	for i := range k.views {
		k.views[i].lapsing = false
	}
}

// Proposals returns the changes that the leader should log, each once for each
// spell of leading.
func (k *Keeper) Proposals() []Change {
	if !k.leading {
		return nil
	}
	var changes []Change
	mono, now := k.mono(), k.clock.Now()
	if slices.ContainsFunc(k.requests, k.due) {
		for i, r := range k.requests {
			// Fresh claims ride along, so that all members come to share one entry. An
			// old one would only put off the lapse of a node that has died since.
			if k.due(r) || !r.proposed && r.Ceiling > now.Add(Term-2*Beat) {
				k.requests[i].proposed = true
				changes = append(changes, r.Change)
			}
		}
	}
	for i, s := range k.roster.seats {
		v := &k.views[i]
		// A superseded member has stopped, and is kept only because its ceiling would push time.
		if !v.lapsing && (mono-max(v.renewed, k.led) > grace || s.superseded != 0 && now > s.Ceiling) {
			v.lapsing = true
			changes = append(changes, Change{Kind: Lapse, Lease: s.Lease})
		}
	}
	return changes
}

func (k *Keeper) due(r request) bool {
	i := k.roster.find(r.Member)
	return !r.proposed && (i < 0 || r.Kind == Release || r.Ceiling.Sub(k.roster.seats[i].Ceiling) >= renewAfter)
}

// Learn adopts a committed roster, unless it knows a later one.
func (k *Keeper) Learn(roster Roster) {
	if roster.version <= k.roster.version {
		return
	}
	k.clock.Observe(roster.fence)
	mono := k.mono()
	views := make([]view, len(roster.seats))
	for i, s := range roster.seats {
		old := k.roster.find(s.Member)
		if old < 0 {
			views[i], k.news = view{bound: noBound, renewed: mono}, true
			continue
		}
		views[i] = k.views[old]
		if raised := s.Ceiling.Sub(k.roster.seats[old].Ceiling); raised > 0 {
			views[i].renewed, views[i].lapsing = mono, false
			k.news = k.news || raised > Term/2 // Its holder may be waiting for it.
		}
	}
	k.news = k.news || len(views) != len(k.views)
	k.roster, k.views = roster, views
	k.requests = slices.DeleteFunc(k.requests, func(r request) bool { return !roster.changedBy(r.Change) })
	k.setFloor()
	k.hold()
	k.Tick()
}

// Heard takes a bound from a clock value that m read some time ago, and reports
// whether it is the tightest yet.
func (k *Keeper) Heard(m Member, sent Timestamp) bool {
	i := k.roster.find(m)
	if i < 0 || m.Node == k.self.Node {
		return false
	}
	v, mono := &k.views[i], k.mono()
	b := newBound(sent, mono)
	if b <= v.bound {
		return false
	}
	v.bound = b
	if !v.counted && k.clock.nowAt(mono).Sub(sent) < maxLag {
		v.counted, k.news = true, true
	}
	k.setFloor()
	return true
}

func (k *Keeper) setFloor() {
	floor, offset := unbounded, k.declared()
	for i, v := range k.views {
		if v.counted && k.roster.seats[i].superseded == 0 {
			if floor = min(floor, v.bound); offset != 0 && v.maxOffset != 0 {
				offset = max(offset, v.maxOffset)
			} else {
				offset = 0
			}
		}
	}
	k.offset.Store(int64(offset))
	k.floor.Store(int64(floor))
}

// through returns the version up to which the floor covers all who joined.
func (k *Keeper) through() uint64 {
	for i, s := range k.roster.seats {
		if !k.views[i].counted && s.superseded == 0 && s.Member.Node != k.self.Node {
			return s.joined - 1
		}
	}
	return k.roster.version
}

// Admitted reports whether this node, not yet serving, has met C4: it has
// counted in every elder member, and each has counted it in. An elder that has
// been superseded cannot; a snapshot taken after that is above all it acknowledged.
// Younger members wait for this node in their turn.
func (k *Keeper) Admitted() bool {
	me := k.roster.find(k.self)
	if me < 0 || k.serving || k.asked.Kind == Release {
		return false
	}
	joined := k.roster.seats[me].joined
	for i, s := range k.roster.seats[:me] {
		if k.views[i].through < joined && (s.superseded == 0 || k.vouched < s.superseded) {
			return false
		}
	}
	return k.through() >= joined
}

// Serve lets snapshots and commit waits begin, if m is this node and Admitted.
func (k *Keeper) Serve(m Member) {
	if m == k.self && k.Admitted() {
		k.serving, k.news = true, true
		k.hold()
	}
}

func (k *Keeper) hold() {
	var held *heldLease
	if i := k.roster.find(k.self); i >= 0 && k.serving {
		s := k.roster.seats[i]
		held = &heldLease{Lease: s.Lease, expires: s.sent + Term, suspended: k.suspended}
	}
	k.lease.Store(held)
}
