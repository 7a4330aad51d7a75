package clock

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
)

// A world is a simulated cluster: real Clocks and Keepers on machines that
// drift, stop and lose each other. Consensus is modelled as one committed
// roster, which a leader changes while it can reach a majority.
type world struct {
	random   *rand.Rand
	now      time.Duration // real time
	events   []event       // latest first
	machines []*machine
	delay    map[[2]NodeID]time.Duration
	cut      map[[2]NodeID]bool
	roster   Roster
	leader   *process
	without  rule

	acked     Timestamp // the greatest commit acknowledged so far
	commits   int
	slowest   time.Duration // commit wait
	refused   int           // snapshots, by processes that had served
	violation string
}

// A rule is one that a world can undo. It does so from outside, by ignoring or
// corrupting what a Keeper holds, so that the Keeper has no switch for it.
type rule string

const (
	commitWait   rule = "commit wait"
	driftTerm    rule = "drift term"
	leaseCheck   rule = "lease check"
	countIn      rule = "count-in"
	ceiling      rule = "ceiling"
	suspendCheck rule = "suspend check"
)

type event struct {
	at  time.Duration
	run func()
}

var simulatedEpoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// A machine is a Source, and may run a process.
type machine struct {
	w         *world
	id        NodeID
	ppm       int64
	origin    time.Duration
	wallError time.Duration
	asleep    time.Duration
	resumes   time.Duration // it does nothing before this
	sleeping  bool          // until it resumes
	starts    uint64
	process   *process
}

func (m *machine) Monotonic() time.Duration {
	awake := m.w.now - m.asleep
	return m.origin + awake + time.Duration(int64(awake)*m.ppm/1_000_000)
}

func (m *machine) Wall() time.Time { return simulatedEpoch.Add(m.w.now + m.wallError) }

func (m *machine) Suspended() time.Duration {
	if m.w.without == suspendCheck {
		return 0
	}
	return m.asleep
}

type process struct {
	*machine
	clock  *Clock
	keeper *Keeper
	served bool
}

func newWorld(seed uint64, nodes int, without rule) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), without: without,
		delay: map[[2]NodeID]time.Duration{}, cut: map[[2]NodeID]bool{},
	}
	for id := range NodeID(nodes) {
		ppm := []int64{-200, 200, int64(w.between(-200, 200))}[w.random.IntN(3)]
		w.machines = append(w.machines, &machine{w: w, id: id + 1, ppm: ppm})
	}
	w.every(100*time.Millisecond, w.elect)
	return w
}

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.random.Int64N(int64(high-low)+1))
}

func (w *world) any() *machine { return w.machines[w.random.IntN(len(w.machines))] }

func (w *world) after(d time.Duration, run func()) {
	i, _ := slices.BinarySearchFunc(w.events, w.now+d, func(e event, at time.Duration) int { return int(at - e.at) })
	w.events = slices.Insert(w.events, i, event{w.now + d, run})
}

func (w *world) every(d time.Duration, run func()) {
	w.after(d, func() {
		run()
		w.every(d, run)
	})
}

// run lets d of real time pass, or less if real-time order is broken.
func (w *world) run(d time.Duration) {
	done := false
	for w.after(d, func() { done = true }); !done && w.violation == ""; {
		next := w.events[len(w.events)-1]
		w.events, w.now = w.events[:len(w.events)-1], next.at
		next.run()
	}
}

func (m *machine) start() {
	m.starts++
	m.origin, m.resumes, m.sleeping = m.w.between(0, 1000*time.Hour), 0, false
	p := &process{machine: m, clock: New(m)}
	p.keeper = NewKeeper(p.clock, Member{m.id, m.starts << 32})
	m.process = p
	p.after(0, p.beat)
}

func (m *machine) kill() { m.process = nil }

// pause stops the process. A suspend stops its monotonic clock as well.
func (m *machine) pause(d time.Duration, suspend bool) {
	if m.process == nil || m.resumes > m.w.now {
		return
	}
	p := m.process
	m.resumes, m.sleeping = m.w.now+d, suspend
	m.w.after(d, func() {
		if p.alive() && suspend {
			m.asleep, m.sleeping = m.asleep+d, false
		}
		p.check()
	})
}

func (p *process) alive() bool { return p != nil && p.process == p }

func (p *process) running() bool { return p.alive() && p.resumes <= p.w.now && !p.sleeping }

// after runs a step of p, later if p is paused and never if it has died.
func (p *process) after(d time.Duration, step func()) {
	p.w.after(d, func() {
		switch {
		case p.running():
			step()
			p.react()
		case p.alive():
			p.after(p.resumes-p.w.now+1, step)
		}
	})
}

func link(a, b NodeID) [2]NodeID { return [2]NodeID{min(a, b), max(a, b)} }

// send delivers a stamped message. Messages may overtake each other, and may
// reach a later process than the one they were meant for.
func (p *process) send(to *machine, deliver func(*process)) {
	w, l := p.w, link(p.id, to.id)
	if w.cut[l] {
		return
	}
	from, sent := p.keeper.Member(), p.clock.Now()
	delay := max(w.delay[l], 30*time.Microsecond)
	w.after(w.between(delay, 3*delay), func() {
		if q := to.process; q != nil {
			q.after(0, func() {
				q.clock.Observe(sent)
				q.keeper.Heard(from, sent)
				deliver(q)
			})
		}
	})
}

func (p *process) beat() {
	p.keeper.Tick()
	p.gossip()
	if p.w.without == driftTerm {
		for i, v := range p.keeper.views {
			if v.bound != noBound {
				p.keeper.views[i].bound += bound(Beat - discount(Beat))
			}
		}
		p.keeper.setFloor()
	}
	p.after(Beat, p.beat)
}

func (p *process) gossip() {
	encoded := p.keeper.Gossip().Append(nil)
	for _, to := range p.w.machines {
		if to != p.machine {
			p.send(to, func(q *process) { q.keeper.Hear(p.id, ReadGossip(codec.NewReader(encoded))) })
		}
	}
}

// react does what a Keeper's driver must after each step.
func (p *process) react() {
	w, k := p.w, p.keeper
	if w.without == countIn && !k.serving && k.asked.Kind == Claim && k.roster.Has(k.self) {
		k.serving = true
		k.hold()
	}
	if k.Admitted() {
		k.Serve(k.Member())
		p.check()
	}
	for _, change := range k.Proposals() {
		w.after(w.between(time.Millisecond, 20*time.Millisecond), func() { w.commit(p, change) })
	}
	if k.News() {
		p.gossip()
	}
}

func (w *world) hasQuorum(p *process) bool {
	reached := 0
	for _, m := range w.machines {
		if m.process.running() && !w.cut[link(p.id, m.id)] {
			reached++
		}
	}
	return p.running() && reached > len(w.machines)/2
}

func (w *world) commit(p *process, change Change) {
	if p != w.leader {
		return
	}
	if !w.hasQuorum(p) {
		w.depose()
		return
	}
	w.roster = w.roster.Apply(change)
	if w.without == ceiling {
		w.roster.fence = 0
	}
	committed := w.roster
	p.after(0, func() { p.keeper.Learn(committed) })
}

func (w *world) depose() {
	old := w.leader
	w.leader = nil
	old.after(0, func() { old.keeper.Lead(old == w.leader) })
}

func (w *world) elect() {
	if w.leader != nil && !w.hasQuorum(w.leader) {
		w.depose()
	}
	if p := w.any().process; w.leader == nil && p != nil && w.hasQuorum(p) {
		w.leader = p
		p.keeper.Learn(w.roster)
		p.keeper.Lead(true)
		p.react()
	}
}

// transact commits through p, at a timestamp from the clock of some range's leader.
func (p *process) transact() {
	if !p.running() {
		return
	}
	_, lease, ok := p.keeper.Snapshot()
	if !ok {
		if p.served {
			p.w.refused++
		}
		return
	}
	p.served = true
	leader := p.w.any()
	if leader == p.machine {
		p.finish(p.clock.Now(), p.w.now)
		return
	}
	p.send(leader, func(q *process) {
		if t := q.clock.Now(); t <= lease.Ceiling {
			q.send(p.machine, func(gateway *process) { gateway.finish(t, p.w.now) })
		}
	})
}

// finish acknowledges t after its commit wait, and has every node take a snapshot.
func (p *process) finish(t Timestamp, began time.Duration) {
	w := p.w
	left, ok := p.keeper.Wait(t)
	if !ok {
		return
	}
	if left > 0 && w.without != commitWait {
		p.after(min(left+time.Microsecond, 20*time.Millisecond), func() { p.finish(t, began) })
		return
	}
	w.acked, w.slowest = max(w.acked, t), max(w.slowest, w.now-began)
	w.commits++
	for _, m := range w.machines {
		m.process.check()
	}
}

// check takes a snapshot. A paused process might wake at this very moment.
func (p *process) check() {
	if !p.alive() || p.sleeping {
		return
	}
	now, _, ok := p.keeper.Snapshot()
	if held := p.keeper.lease.Load(); p.w.without == leaseCheck && held != nil {
		ok = held.suspended == p.Suspended()
	}
	if ok && now <= p.w.acked {
		p.w.violation = fmt.Sprintf("at %v, node %d took a snapshot %v below an acknowledged commit", p.w.now, p.id, p.w.acked.Sub(now))
	}
}

func (w *world) startAll() {
	for _, m := range w.machines {
		if m.process == nil {
			m.start()
		}
	}
}

func (w *world) load() { w.every(20*time.Millisecond, func() { w.any().process.transact() }) }

func (w *world) allServe() bool {
	return !slices.ContainsFunc(w.machines, func(m *machine) bool {
		_, _, ok := m.process.keeper.Snapshot()
		return !ok
	})
}
