package raftgroup

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

const (
	// maxAppend is the size at which an append takes no further entry.
	maxAppend = 1 << 20
	// batchInterval spaces the appends to a follower that the last commit did not
	// need. It is also the most that a commit loses when a needed one stalls.
	batchInterval = 8 * time.Millisecond
	// splitPatience is how long a voter gets to create its replica by applying a
	// split, before it is sent a snapshot.
	splitPatience = time.Second
)

var firstBeat = time.Now()

// A follower is a leader's record of another peer.
type follower struct {
	leadership *leadership
	Node       rpc.NodeID
	Replica    ReplicaID
	name       raft.ServerID
	ctx        context.Context // ends with the leadership, or the peer's removal
	cancel     context.CancelFunc
	wake       signal

	// Guarded by mu.
	voter     bool
	match     uint64 // the last entry that it is known to hold
	told      uint64 // the commit index that it is known to have; 0 asks for an append
	parked    bool   // the library's goroutine waits for something to send
	needs     uint64 // the entries after this are kept for it; 0 if none are
	allowance int64  // by how much they may exceed the usual bound

	// Used only by the library's goroutine for this follower.
	spare       bool // a majority had the last entry before it answered
	lastSent    time.Time
	absentSince time.Time
	sent        [1]*raft.Log
}

func newFollower(l *leadership, p Peer) *follower {
	f := &follower{leadership: l, Node: p.Node, Replica: p.Replica, name: p.server().ID, voter: p.Voter, wake: newSignal()}
	f.ctx, f.cancel = context.WithCancel(l.ctx)
	f.sent[0] = new(raft.Log)
	return f
}

func (l *leadership) followerOn(n rpc.NodeID) *follower {
	for _, f := range l.followers {
		if f.Node == n {
			return f
		}
	}
	return nil
}

// wakeParked tells idle followers of a new entry or commit. The caller holds mu.
func (l *leadership) wakeParked() {
	for _, f := range l.followers {
		if f.parked {
			f.parked = false
			f.wake.raise()
		}
	}
}

// recheck makes the leader contact a follower that may have restarted. The caller holds mu.
func (f *follower) recheck() {
	f.told, f.parked = 0, false
	f.wake.raise()
}

// replicate sends what follows the request's previous entry, once there is anything
// to send. It chooses the entries itself, and tells the library which was the last.
func (f *follower) replicate(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	l := f.leadership
	previous := logPoint{request.PrevLogEntry, request.PrevLogTerm}
	// This reads as "I have no entries", which leads the library to send a snapshot.
	*response = raft.AppendEntriesResponse{Term: l.term, NoRetryBackoff: true}
	for failures := 0; ; failures++ {
		end, err := f.awaitWork(previous.index)
		if err != nil {
			return err
		}
		if end == previous.index && time.Since(f.lastSent) < batchInterval {
			// The commit index can ride on the next entry. If none comes, the library asks again.
			request.Entries, response.Success = nil, true
			return nil
		}
		if f.spare && l.log.SizeAfter(previous.index) < maxAppend {
			// All groups keep one beat, so their appends share a write and a sync.
			time.Sleep(batchInterval - time.Since(firstBeat)%batchInterval)
		}

		commit := l.raft.CommitIndex()
		answer, last, err := f.send(previous, commit)
		if errors.Is(err, errTruncated) {
			return nil
		}
		if err == nil && answer.verdict == absent && answer.term <= l.term {
			if f.needsSnapshot() {
				return nil
			}
		} else if err == nil {
			f.absentSince = time.Time{}
			response.Term, response.LastLog, response.Success = answer.term, answer.index, answer.verdict == accepted
			if response.Success {
				l.log.Sync(last) // The library counts the leader's copy from the start (invariant 1).
				f.acknowledged(last, min(commit, last))
				f.sent[0].Index = last
				request.Entries = f.sent[:]
			}
			return nil
		}
		f.wake.wait(f.ctx, backoff(failures))
	}
}

// awaitWork waits until the follower is reachable and lacks an entry or the commit
// index, and returns the end of the log. An idle group spends its life here.
func (f *follower) awaitWork(previous uint64) (uint64, error) {
	l := f.leadership
	for f.ctx.Err() == nil {
		l.mu.Lock()
		_, last := l.log.Bounds()
		alive := l.host.endpoint.Alive(f.Node)
		work := last > previous || f.told < l.applied.Index
		f.parked = alive && !work
		l.mu.Unlock()
		if alive && work {
			return last, nil
		}
		f.wake.wait(f.ctx, 0)
	}
	return 0, ErrNotLeader
}

var (
	errTruncated  = errors.New("the log no longer reaches back so far")
	appendBuffers = sync.Pool{New: func() any { return new([]byte) }}
)

// send makes one append, and returns its last index.
func (f *follower) send(previous logPoint, commit uint64) (answer reply, last uint64, err error) {
	l := f.leadership
	buffer := appendBuffers.Get().(*[]byte)
	defer appendBuffers.Put(buffer)
	body := envelope{l.id, f.Replica, l.term}.append((*buffer)[:0])
	body = codec.AppendUint(previous.append(body), commit)
	_, end := l.log.Bounds()
	for last = previous.index; last < end && len(body) < maxAppend; last++ {
		e, ok := l.log.Entry(last + 1)
		if !ok {
			return reply{}, 0, errTruncated
		}
		body = appendEntry(body, e)
	}
	*buffer = body
	// A deposed leader's log may have been overwritten while it was read.
	if err := f.ctx.Err(); err != nil {
		return reply{}, 0, err
	}
	f.lastSent = time.Now()
	answer, err = decodeReply(l.host.endpoint.Call(f.ctx, f.Node, methodAppend, body))
	return answer, last, err
}

// needsSnapshot reports whether a follower that lacks its replica has had time to create it.
func (f *follower) needsSnapshot() bool {
	if f.absentSince.IsZero() {
		f.absentSince = time.Now()
	}
	f.leadership.mu.Lock()
	defer f.leadership.mu.Unlock()
	return !f.voter || time.Since(f.absentSince) > splitPatience
}

func (f *follower) acknowledged(last, told uint64) {
	l := f.leadership
	l.mu.Lock()
	defer l.mu.Unlock()
	if last > f.match {
		f.spare = !f.voter || hasQuorum(l.config.peers, func(n rpc.NodeID) bool {
			other := l.followerOn(n)
			return other == nil || other.match >= last
		})
	}
	f.match, f.needs, f.told = last, last, told
	if last >= l.applied.Index {
		f.allowance = 0
	}
	l.releaseTail()
	l.notify()
}
