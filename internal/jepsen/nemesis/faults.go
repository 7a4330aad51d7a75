package nemesis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/faultnode"
	"github.com/spandreldb/spandrel/internal/jepsen/proxy"
	"github.com/spandreldb/spandrel/internal/localcluster"
	"github.com/spandreldb/spandrel/txn"
)

// A Kind is a way to hurt a cluster.
type Kind struct {
	Name    string
	Lane    Lane
	victims func(nodes int, rng *rand.Rand) int
	inflict func(*strike) error
}

// Kinds lists every fault.
var Kinds = []*Kind{
	{"kill", Outages, minority, kill},
	{"kill-all", Outages, all, kill},
	{"power-loss", Outages, minority, losePower},
	{"power-loss-all", Outages, all, losePower},
	{"restart", Outages, one, restart},
	{"commit-crash", Outages, one, crashInCommit},
	{"pause", Outages, minority, pause},
	{"partition", Outages, minority, partition},
	{"partial-partition", Outages, one, cutOneLink},
	{"one-way-partition", Outages, one, cutOneWay},
	{"delay", Outages, one, delay},
	{"drop-connections", Outages, one, dropConnections},
	{"disk-stall", Outages, one, stallDisk},
	{"damaged-file", Outages, one, damageFile},
	{"clock-jump", Clocks, some, jumpClocks},
	{"clock-drift", Clocks, all, driftClocks},
	{"split", Ranges, one, split},
	{"move-leaders", Ranges, one, moveLeaders},
	{"merge", Ranges, one, merge},
	{"collect", Chores, one, hurry("history_retention")},
	{"scrub", Chores, one, hurry("scrub_interval")},
	{"join-and-remove", Members, one, joinAndRemove},
}

func one(int, *rand.Rand) int                { return 1 }
func all(nodes int, _ *rand.Rand) int        { return nodes }
func some(nodes int, rng *rand.Rand) int     { return 1 + rng.IntN(nodes) }
func minority(nodes int, rng *rand.Rand) int { return 1 + rng.IntN(max((nodes-1)/2, 1)) }

// A strike is a fault in progress. Its function returns once it has undone the fault.
type strike struct {
	*Nemesis
	ctx     context.Context
	lasting context.Context // ends when the fault should
	length  time.Duration   // of lasting
	fault   *Fault
	targets []*localcluster.Node
	rng     *rand.Rand
}

func (s *strike) hold() { <-s.lasting.Done() }

func (s *strike) holdAndRevive() error {
	s.hold()
	return s.revive(s.ctx, s.targets...)
}

func (s *strike) detail(format string, args ...any) { s.fault.Detail = fmt.Sprintf(format, args...) }

func kill(s *strike) error {
	localcluster.Kill(s.targets...)
	return s.holdAndRevive()
}

func losePower(s *strike) error {
	localcluster.Kill(s.targets...)
	var total int64
	for _, n := range s.targets {
		lost, err := faultnode.LosePower(n.Dir, s.rng)
		if err != nil {
			return err
		}
		total += lost
	}
	s.detail("%d unsynced bytes lost", total)
	return s.holdAndRevive()
}

// stopTimeout is far more than a clean stop needs.
const stopTimeout = 30 * time.Second

func restart(s *strike) error {
	ctx, cancel := context.WithTimeout(s.ctx, stopTimeout)
	defer cancel()
	n := s.targets[0]
	if err := errors.Join(n.Signal(syscall.SIGTERM), n.Wait(ctx)); err != nil {
		return fmt.Errorf("node %d did not stop cleanly; see %s: %w", n.Number, n.Log, err)
	}
	return s.holdAndRevive()
}

// crashInCommit goes through the steps in turn, from a random one.
func crashInCommit(s *strike) error {
	if s.nextStep == 0 {
		s.nextStep = 1 + s.rng.IntN(len(txn.Steps))
	}
	s.nextStep++
	n, step := s.targets[0], txn.Steps[s.nextStep%len(txn.Steps)].String()
	s.update(n, func(state *faultnode.State) { state.CrashAt = step })
	s.hold()
	if s.detail("%s", step); n.Running() {
		s.detail("%s (not reached; killed at the end)", step)
	}
	// Disarming a live node would race with its crash.
	localcluster.Kill(n)
	s.update(n, func(state *faultnode.State) { state.CrashAt = "" })
	return s.holdAndRevive()
}

func pause(s *strike) (err error) {
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
		for _, n := range s.targets {
			err = errors.Join(err, n.Signal(signal))
		}
		s.hold()
	}
	return err
}

// others lists the nodes that are not targets.
func (s *strike) others() (numbers []int) {
	for _, n := range s.cluster.Nodes {
		if !slices.Contains(s.targets, n) {
			numbers = append(numbers, n.Number)
		}
	}
	return numbers
}

// impair holds the links from the targets to others in one condition, and those back in another.
func (s *strike) impair(others []int, out, in proxy.Condition) error {
	conditions := map[proxy.Link]proxy.Condition{}
	for _, target := range s.fault.Nodes {
		for _, other := range others {
			conditions[proxy.Link{From: target, To: other}] = out
			conditions[proxy.Link{From: other, To: target}] = in
		}
	}
	s.network.Set(conditions)
	s.hold()
	s.network.Set(nil)
	return nil
}

var cut, healthy = proxy.Condition{Cut: true}, proxy.Condition{}

func partition(s *strike) error { return s.impair(s.others(), cut, cut) }

func cutOneLink(s *strike) error {
	others := s.others()
	others = others[:len(others)-1] // The spare may well be down.
	other := others[s.rng.IntN(len(others))]
	s.detail("cut from node %d", other)
	defer func() { s.fault.Nodes = append(s.fault.Nodes, other) }()
	return s.impair([]int{other}, cut, cut)
}

func cutOneWay(s *strike) error {
	if s.rng.IntN(2) == 0 {
		s.detail("cannot send")
		return s.impair(s.others(), cut, healthy)
	}
	s.detail("cannot receive")
	return s.impair(s.others(), healthy, cut)
}

func delay(s *strike) error {
	draw := func() proxy.Condition { return proxy.Condition{Delay: time.Millisecond << s.rng.IntN(8)} }
	out, in := draw(), draw()
	s.detail("%v out, %v in", out.Delay, in.Delay)
	return s.impair(s.others(), out, in)
}

func dropConnections(s *strike) error {
	for s.lasting.Err() == nil {
		s.network.Drop(s.fault.Nodes[0])
		time.Sleep(time.Duration(50+s.rng.IntN(500)) * time.Millisecond)
	}
	return nil
}

func jumpClocks(s *strike) error {
	var offsets []time.Duration
	for _, n := range s.targets {
		offset := time.Duration(s.rng.IntN(24*60)-12*60) * time.Minute
		offsets = append(offsets, offset)
		s.update(n, func(state *faultnode.State) { state.WallOffset = offset })
		defer s.update(n, func(state *faultnode.State) { state.WallOffset = 0 })
	}
	s.detail("by %v", offsets)
	s.hold()
	return nil
}

// maxDriftPPM is the hardware drift that the clock rules allow for.
const maxDriftPPM = 200

// driftClocks sets oscillators to the two ends of the bound, where they stay until it next runs.
func driftClocks(s *strike) error {
	var rates []int
	for i, n := range s.targets {
		rates = append(rates, maxDriftPPM*(1-i%2*2))
		s.update(n, func(state *faultnode.State) { state.DriftPPM = rates[i] })
	}
	s.detail("%v ppm", rates)
	s.hold()
	return nil
}

func split(s *strike) error {
	return s.administer(func(table string) string {
		return fmt.Sprintf("SELECT spandrel.split_at('%s', %d)", table, s.splitKey(s.rng))
	})
}

func moveLeaders(s *strike) error {
	return s.administer(func(table string) string { return fmt.Sprintf("SELECT spandrel.scatter('%s')", table) })
}

// merge leaves the table in two, or it would soon have no transaction that spans ranges.
func merge(s *strike) error {
	return s.administer(func(table string) string {
		return fmt.Sprintf("SELECT spandrel.unsplit('%[1]s'); SELECT spandrel.split_at('%[1]s', %d)", table, s.splitKey(s.rng))
	})
}

// administer runs a statement on a few tables. Outages in the other lane may make it fail.
func (s *strike) administer(statement func(table string) string) error {
	const tries = 3
	for done := range tries {
		if _, err := s.targets[0].Query(s.lasting, statement(s.tables[s.rng.IntN(len(s.tables))])); err != nil {
			s.detail("%d of %d done, then %s", done, tries, strings.Join(strings.Fields(err.Error()), " "))
			break
		}
	}
	return nil
}
