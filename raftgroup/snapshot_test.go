package raftgroup

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

// awaitTruncation waits until node n's log of group 1 starts after index.
func (c *cluster) awaitTruncation(n rpc.NodeID, index uint64) {
	c.t.Helper()
	c.eventually("truncation", func() bool {
		first, _ := c.group(n, 1).log.Bounds()
		return first > index
	})
}

// leaveBehind crashes node 3, and moves the logs of the others past it.
func (c *cluster) leaveBehind() {
	c.t.Helper()
	c.converge(1, 1, 2, 3)
	last := c.group(3, 1).lastPoint().index
	c.crash(3)
	c.commitMany(1, fmt.Sprint(last, strings.Repeat("x", chunkSize/8)), 30)
	c.awaitTruncation(1, last)
	c.awaitTruncation(2, last)
}

func (c *cluster) wantInstalls(n rpc.NodeID, want int64) {
	c.t.Helper()
	if got := c.nodes[n].installs.Load(); got != want {
		c.t.Errorf("node %d installed %d snapshots, want %d", n, got, want)
	}
}

func TestFollowerCatchesUpByOneSnapshot(t *testing.T) {
	for name, config := range map[string]Config{"count": {LogEntries: 8}, "size": {LogBytes: chunkSize}} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3, config)
			c.found(1, 1, 2, 3)
			c.leaveBehind()
			c.restart(3)
			g := c.nodes[3].host.Group(1)
			c.converge(1, 1, 2, 3)
			c.commit(1, "after")
			c.converge(1, 1, 2, 3)
			c.crash(3)
			c.restart(3)
			c.converge(1, 1, 2, 3)
			if c.wantInstalls(3, 1); g == nil {
				t.Error("the group had no handle")
			}
		})
	}
}

func TestFollowerCatchesUpFromTheLogOnDisk(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.found(1, 1, 2, 3)
	c.crash(3)
	c.commitMany(1, strings.Repeat("x", maxAppend/4), 20)
	c.restart(3)
	c.converge(1, 1, 2, 3)
	c.wantInstalls(3, 0)
}

func TestSlowSnapshotIsNotOutrun(t *testing.T) {
	c := newCluster(t, 3, Config{LogEntries: 8})
	c.found(1, 1, 2, 3)
	c.leaveBehind()
	c.nodes[3].installDelay.Store(int64(300 * time.Millisecond))
	c.restart(3)
	for i := 0; !c.group(1, 1).CaughtUp(3); i++ {
		c.commit(1, fmt.Sprint(i))
	}
	c.converge(1, 1, 2, 3)
	c.wantInstalls(3, 1)
}

func TestRefusedSnapshotIsOfferedAgain(t *testing.T) {
	c := newCluster(t, 3, Config{LogEntries: 8})
	c.found(1, 1, 2, 3)
	c.leaveBehind()
	n, term := c.nodes[3], c.term(1, 1)
	n.refuseInstall.Store(true)
	c.restart(3)
	g := n.host.Group(1)
	c.eventually("refusals", func() bool { return n.offers.Load() >= 3 })
	n.refuseInstall.Store(false)
	if c.converge(1, 1, 2, 3); n.host.Group(1) != g || c.term(1, 1) != term {
		t.Error("the handle or the term has changed")
	}
}

func TestSnapshotWhoseSenderDiesIsReplaced(t *testing.T) {
	c := newCluster(t, 3, Config{LogEntries: 8})
	c.found(1, 1, 2, 3)
	c.leaveBehind()
	c.nodes[3].installDelay.Store(int64(200 * time.Millisecond))
	c.restart(3)
	c.eventually("an offer", func() bool { return c.nodes[3].offers.Load() > 0 })
	c.crash(1)
	c.commit(1, "after")
	c.converge(1, 2, 3)
}

func TestLateSplitNeedsNoSnapshot(t *testing.T) {
	c := newCluster(t, 3, Config{})
	c.nodes[3].refuseInstall.Store(true)
	c.nodes[2].refuseInstall.Store(true)
	c.nodes[1].create(1, voters(1, 2, 3))
	c.eventually("an election without replicas", func() bool { return c.group(2, 1).Leader() == 1 })
	if c.nodes[2].host.Group(1) != nil && c.nodes[2].offers.Load() == 0 {
		t.Error("a message created a replica")
	}
	c.nodes[2].create(1, voters(1, 2, 3))
	c.commit(1, "a")
	c.eventually("a refused snapshot", func() bool { return c.nodes[3].offers.Load() > 0 })
	c.nodes[3].create(1, voters(1, 2, 3))
	c.converge(1, 1, 2, 3)
}

func TestMissedSplitSurvivesTheLossOfAnotherNode(t *testing.T) {
	c := newCluster(t, 3, Config{LogEntries: 8})
	c.found(1, 1, 2, 3)
	c.crash(3)
	c.commit(1, "split 2")
	c.commit(2, "child")
	c.converge(2, 1, 2)
	split := c.group(1, 1).lastPoint().index
	c.commitMany(1, "parent", 30)
	c.awaitTruncation(2, split)
	c.crash(1)
	c.restart(3)
	c.commit(2, "again")
	if got := c.converge(2, 2, 3); !slices.Equal(got, []string{"child", "again"}) {
		t.Errorf("applied %v", got)
	}
}

// These tests play node 2, the leader of a group whose third peer does not exist.

func scriptedFollower(t *testing.T, config Config) *cluster {
	c := newCluster(t, 2, config)
	c.nodes[1].create(1, voters(1, 9, 8))
	return c
}

func (c *cluster) appends(term uint64, previous logPoint, commit uint64, commands ...string) reply {
	c.t.Helper()
	body := codec.AppendUint(previous.append(envelope{1, 1, term}.append(nil)), commit)
	for _, command := range commands {
		body = appendEntry(body, raftlog.Entry{Term: term, Data: pack{commands: [][]byte{[]byte(command)}}.encode()})
	}
	answer, err := c.call(2, methodAppend, body)
	c.check(err)
	return answer
}

func (c *cluster) offers(term uint64, at logPoint, commands ...string) reply {
	c.t.Helper()
	position := Origin(voters(1, 9, 8))
	position.Index, position.Term = at.index, at.term
	head := slices.Clip(append(envelope{1, 1, term}.append(nil), 1))
	answer, err := c.call(2, methodOffer, position.Append(codec.AppendUint(head, at.index)))
	if c.check(err); answer.verdict == more {
		body := codec.AppendList(head, commands, func(c string, dst []byte) []byte { return codec.AppendBytes(dst, c) })
		answer, err = c.call(2, methodChunk, codec.AppendBool(body, true))
		c.check(err)
	}
	return answer
}

func (c *cluster) wantApplied(want ...string) {
	c.t.Helper()
	c.eventually("the entries", func() bool { return len(c.commands(1, 1)) >= len(want) })
	if settle(); !slices.Equal(c.commands(1, 1), want) {
		c.t.Errorf("applied %v, want %v", c.commands(1, 1), want)
	}
}

var origin = logPoint{originIndex, 1}

func TestFollowerCommitsOnlyWhatMatchesTheLeader(t *testing.T) {
	c := scriptedFollower(t, Config{})
	c.appends(2, origin, 0, "a", "stale")
	c.appends(3, logPoint{originIndex + 1, 2}, originIndex+2)
	c.wantApplied("a")
	c.appends(3, logPoint{originIndex + 1, 2}, originIndex+2, "b")
	c.wantApplied("a", "b")
}

func TestFollowerAcceptsEntriesBehindItsBoundary(t *testing.T) {
	c := scriptedFollower(t, Config{LogEntries: 2})
	commands := strings.Fields("a b c d e f g")
	c.appends(2, origin, originIndex+6, commands[:6]...)
	c.awaitTruncation(1, originIndex+2)
	if answer := c.appends(2, origin, originIndex+7, commands...); answer.verdict != accepted {
		t.Errorf("a repeated append gets %+v", answer)
	}
	c.wantApplied(commands...)
}

func TestSnapshotReplacesALongerStaleLog(t *testing.T) {
	c := scriptedFollower(t, Config{})
	c.appends(2, origin, 0, "stale", "stale", "stale", "stale")
	at := logPoint{originIndex + 2, 3}
	c.offers(3, at, "a", "b")
	if answer := c.appends(3, at, at.index+1, "c"); answer.verdict != accepted {
		t.Errorf("the append after the snapshot gets %+v", answer)
	}
	c.wantApplied("a", "b", "c")
}

func TestSnapshotKeepsAcknowledgedEntriesAfterIt(t *testing.T) {
	c := scriptedFollower(t, Config{})
	c.appends(2, origin, 0, "a", "b", "c")
	c.offers(2, logPoint{originIndex + 2, 2}, "a", "b")
	c.appends(2, logPoint{originIndex + 3, 2}, originIndex+3)
	c.wantApplied("a", "b", "c")
}

func TestOldSnapshotsAreDeclined(t *testing.T) {
	c := scriptedFollower(t, Config{})
	c.appends(3, origin, originIndex+2, "a", "b")
	c.wantApplied("a", "b")
	if answer := c.offers(3, logPoint{originIndex + 1, 3}, "a"); answer != (reply{accepted, 3, originIndex + 2}) {
		t.Errorf("an older snapshot gets %+v", answer)
	}
	if answer := c.offers(2, logPoint{originIndex + 9, 2}, "z"); answer != (reply{refused, 3, 0}) {
		t.Errorf("a deposed leader's snapshot gets %+v", answer)
	}
	c.wantInstalls(1, 0)
}

func TestCrashBetweenInstallAndTheResetOfTheLog(t *testing.T) {
	c := scriptedFollower(t, Config{})
	c.appends(2, origin, 0, "stale", "stale", "stale")
	c.crash(1)
	installed := c.nodes[1].flushed[1]
	installed.at.Index, installed.at.Term, installed.commands = originIndex+1, 3, []string{"a"}
	c.nodes[1].flushed[1] = installed
	c.restart(1)
	c.appends(3, logPoint{originIndex + 1, 3}, originIndex+2, "b")
	c.wantApplied("a", "b")
}

func TestMalformedRequestsAreRefused(t *testing.T) {
	c := scriptedFollower(t, Config{})
	head := slices.Clip(envelope{1, 1, 2}.append(nil))
	for _, method := range []rpc.Method{methodAppend, methodProbe, methodVote, methodOffer, methodChunk} {
		for _, body := range [][]byte{nil, {formatVersion + 1, 1, 1, 1}, head} {
			if answer, err := c.call(2, method, body); err == nil {
				t.Errorf("method %d answers %x with %+v", method, body, answer)
			}
		}
	}
	c.appends(2, origin, originIndex+1, "a")
	c.wantApplied("a")
}
