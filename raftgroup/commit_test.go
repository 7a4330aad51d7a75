package raftgroup

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

// settle gives something that must not happen the time to.
func settle() { time.Sleep(150 * time.Millisecond) }

func TestProposalsApplyInOrderAndShareEntries(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	_, term, before := c.view(1, 1)
	g := c.group(1, 1)
	var want []string
	c.nodes[1].syncGate.Lock()
	for i := range 1000 {
		want = append(want, fmt.Sprint(i))
		if g.Propose(term-1, []byte("stale")); i%3 == 0 {
			g.ProposeLater(term, []byte(want[i]))
		} else {
			g.Propose(term, []byte(want[i]))
		}
	}
	c.nodes[1].syncGate.Unlock()
	c.eventually("the commits", func() bool { return len(c.commands(1, 1)) >= len(want) })
	if got := c.converge(1, 1, 2, 3); !slices.Equal(got, want) {
		t.Errorf("applied %v", got)
	}
	if _, _, after := c.view(1, 1); after-before > 2 {
		t.Errorf("the commands took %d entries, want at most 2", after-before)
	}
}

func TestProposeLaterCommitsAlone(t *testing.T) {
	c := newCluster(t, 1, Config{})
	c.found(1, 1)
	for i := range 3 {
		c.group(1, 1).ProposeLater(c.term(1, 1), []byte("later"))
		c.eventually("the commit", func() bool { return len(c.commands(1, 1)) == i+1 })
	}
}

func TestLargeCommandsAreCutIntoBoundedEntries(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	g := c.group(1, 1)
	var want []string
	for i, size := range []int{maxEntry/2 + 1, maxEntry/2 + 1, 0, 20*maxEntry + 1, 1, maxEntry, 2 * maxEntry, 0} {
		command := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(command)
		want = append(want, string(command))
		g.Propose(c.term(1, 1), command)
	}
	c.eventually("the commits", func() bool { return len(c.commands(1, 1)) == len(want) })
	if !slices.Equal(c.converge(1, 1, 2, 3), want) {
		t.Error("the commands have changed")
	}
	for index := g.lastPoint().index; index > originIndex; index-- {
		if e, _ := g.log.Entry(index); len(e.Data) > maxEntry+64 {
			t.Errorf("entry %d has %d bytes", index, len(e.Data))
		}
	}
}

func TestCutCommandAppliesWholeOrNotAtAll(t *testing.T) {
	c := scriptedFollower(t, Config{})
	last := origin
	send := func(term uint64, kind raftlog.Kind, data []byte) {
		body := codec.AppendUint(last.append(envelope{1, 1, term}.append(nil)), last.index+1)
		_, err := c.call(2, methodAppend, appendEntry(body, raftlog.Entry{Term: term, Kind: kind, Data: data}))
		c.check(err)
		last = logPoint{last.index + 1, term}
	}
	piece := func(text string, missing int) []byte {
		return pack{commands: [][]byte{[]byte(text)}, missing: missing}.encode()
	}
	send(2, raftlog.Commands, piece("lost", 5))
	send(3, raftlog.Commands, piece("a", 2))
	send(3, raftlog.Peers, encodePeers(Origin(voters(1, 9, 8, 7)).Peers))
	send(3, raftlog.Commands, piece("b", 1))
	settle()
	c.check(c.nodes[1].machines[1].Flush(0))
	c.crash(1)
	c.restart(1)
	send(3, raftlog.Commands, piece("c", 0))
	if c.wantApplied("abc"); c.peer(7).Node != 7 {
		t.Error("the change of peers was lost")
	}
}

func TestOversizedCommandEndsTheTerm(t *testing.T) {
	c := newCluster(t, 1, Config{})
	c.found(1, 1)
	term := c.term(1, 1)
	c.group(1, 1).Propose(term, make([]byte, MaxCommand+1))
	c.group(1, 1).Propose(term, []byte("after the gap"))
	c.eventually("a new term", func() bool { return c.term(1, 1) > term })
	if got := c.converge(1, 1); len(got) != 0 {
		t.Errorf("%d commands were applied", len(got))
	}
}

func TestCommitWaitsForTheLeadersSyncButSendingDoesNot(t *testing.T) {
	for _, ids := range [][]rpc.NodeID{{1}, {1, 2, 3}} {
		t.Run(fmt.Sprint(len(ids)), func(t *testing.T) {
			c := newCluster(t, len(ids), Config{})
			c.found(1, ids...)
			_, before := c.group(1, 1).log.Bounds()
			syncs := c.nodes[1].syncs.Load()
			c.nodes[1].syncGate.Lock()
			c.group(1, 1).Propose(c.term(1, 1), []byte("a"))
			for _, n := range ids {
				c.eventually("the entry to be logged", func() bool { return c.group(n, 1).lastPoint().index > before })
			}
			settle()
			for _, n := range ids {
				if len(c.commands(n, 1)) > 0 {
					t.Errorf("node %d applied an entry before the leader's sync", n)
				}
			}
			c.nodes[1].syncGate.Unlock()
			c.converge(1, ids...)
			if got := c.nodes[1].syncs.Load() - syncs; got != 1 {
				t.Errorf("the commit took %d syncs on the leader", got)
			}
		})
	}
}

func TestCommitNeedsTheSyncOfEitherFollower(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	for _, stalled := range []rpc.NodeID{2, 3, 2} {
		c.nodes[stalled].syncGate.Lock()
		c.commitMany(1, fmt.Sprint(len(c.commands(1, 1)), "-"), 5)
		c.nodes[stalled].syncGate.Unlock()
	}
	before := len(c.converge(1, 1, 2, 3))
	c.nodes[2].syncGate.Lock()
	c.nodes[3].syncGate.Lock()
	c.group(1, 1).Propose(c.term(1, 1), []byte("a"))
	if settle(); len(c.commands(1, 1)) > before {
		t.Error("an entry was applied before any follower had synced it")
	}
	c.nodes[2].syncGate.Unlock()
	c.nodes[3].syncGate.Unlock()
	c.converge(1, 1, 2, 3)
}

func TestLeaderThatLosesItsUnsyncedEntryRejoins(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	before := c.group(1, 1).lastPoint()
	c.nodes[1].syncGate.Lock()
	c.group(1, 1).Propose(c.term(1, 1), []byte("a"))
	for _, n := range []rpc.NodeID{2, 3} {
		c.eventually("the entry to be sent", func() bool { return c.group(n, 1).lastPoint() != before })
	}
	c.Stop(1)
	c.nodes[1].powerOff(c.nodes[1].syncGate.Unlock)
	c.restart(1)
	if got := c.converge(1, 1, 2, 3); !slices.Equal(got, []string{"a"}) {
		t.Errorf("applied %v", got)
	}
}

func TestFailedSyncIsFatal(t *testing.T) {
	fatal := make(chan error, 10)
	c := newCluster(t, 1, Config{Fatal: func(err error) {
		fatal <- err
		runtime.Goexit()
	}})
	c.found(1, 1)
	c.nodes[1].failSyncs.Store(true)
	c.group(1, 1).Propose(c.term(1, 1), []byte("a"))
	if err := <-fatal; !errors.Is(err, errorfs.ErrInjected) {
		t.Errorf("the fatal error is %v", err)
	}
	if settle(); len(c.commands(1, 1)) > 0 {
		t.Error("the entry was applied")
	}
	if c.nodes[1].host.Close() == nil {
		t.Error("the log closed as if it were sound")
	}
}

func TestPowerLossReplaysUnflushedStateAndSplits(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	c.commitMany(1, "parent", 5)
	c.commit(1, "split 2")
	c.commitMany(2, "child", 5)
	parent, child := c.converge(1, 1, 2, 3), c.converge(2, 1, 2, 3)
	c.commit(1, "last")
	for _, n := range c.nodes {
		n.refuseInstall.Store(true)
	}
	c.crash(1, 2, 3)
	c.restart(2, 3)
	if got := c.converge(1, 2, 3); !slices.Equal(got, append(parent, "last")) {
		t.Errorf("the parent has %v", got)
	}
	c.restart(1)
	if got := c.converge(2, 1, 2, 3); !slices.Equal(got, child) {
		t.Errorf("the child has %v", got)
	}
}

func TestApplyObservesTheLeadersClock(t *testing.T) {
	c := newCluster(t, 1, Config{})
	c.found(1, 1)
	ahead := c.Clock(1).Now().Add(time.Hour)
	c.Clock(1).Observe(ahead)
	c.commit(1, "a")
	c.crash(1)
	c.restart(1)
	if c.converge(1, 1); c.Clock(1).Now() < ahead {
		t.Error("the clock is behind an applied entry")
	}
}

func TestIdleLeaderParks(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	c.commit(1, "a")
	c.converge(1, 1, 2, 3)
	g := c.group(1, 1)
	parked := func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.lead.followers[0].parked && g.lead.followers[1].parked
	}
	var appends atomic.Int64
	for _, n := range []rpc.NodeID{2, 3} {
		c.Endpoint(n).Handle(methodAppend, func(request rpc.Request) {
			appends.Add(1)
			if err := c.nodes[n].host.dispatch(request, (*Group).onAppend); err != nil {
				request.Fail(err)
			}
		})
	}
	// A follower's first probe may come late, and is answered with an append.
	c.eventually("the leader to fall silent", func() bool {
		before := appends.Load()
		settle()
		return parked() && appends.Load() == before
	})
}

func TestStartRefusesStateBehindTheLog(t *testing.T) {
	c := newCluster(t, 1, Config{LogEntries: 4})
	c.found(1, 1)
	n := c.nodes[1]
	fresh := &machine{node: n, state: state{at: Origin(voters(1))}}
	if _, err := n.host.Start(1, fresh); !errors.Is(err, ErrStarted) {
		t.Errorf("a second Start gives %v", err)
	}
	c.commitMany(1, "a", 20)
	c.awaitTruncation(1, originIndex)
	c.commit(1, "sync the truncation")
	c.crash(1)
	clear(n.flushed)
	c.restart(1)
	if _, err := n.host.Start(1, fresh); err == nil || n.host.Group(1) != nil {
		t.Error("a state that lost flushed entries was started")
	}
}

func FuzzEntries(f *testing.F) {
	f.Add(pack{now: 1, missing: 2, commands: [][]byte{[]byte("command")}}.encode())
	f.Add(encodePeers([]Peer{{Node: 1, Replica: 2, Voter: true}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := decodePack(data); err == nil {
			if again, err := decodePack(p.encode()); err != nil || p.missing < 0 || string(again.encode()) != string(p.encode()) {
				t.Errorf("%+v became %+v: %v", p, again, err)
			}
		}
		if peers, err := decodePeers(data); err == nil {
			if again, err := decodePeers(encodePeers(peers)); err != nil || string(encodePeers(again)) != string(encodePeers(peers)) {
				t.Errorf("%+v became %+v: %v", peers, again, err)
			}
		}
	})
}
