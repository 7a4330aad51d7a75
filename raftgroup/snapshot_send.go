package raftgroup

import (
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

const (
	// chunkSize keeps a snapshot from holding up the other traffic on a link.
	chunkSize            = 256 << 10
	maxOutgoingSnapshots = 4
)

var errAnswered = errors.New("the follower wants no more of the snapshot")

// sendSnapshot tries until the follower has state that the log continues, or knows a later term.
func (f *follower) sendSnapshot() (reply, error) {
	l := f.leadership
	for failures := 0; ; failures++ {
		if _, err := f.awaitWork(0); err != nil {
			return reply{}, err
		}
		answer, err := f.offerSnapshot()
		if err == nil && (answer.verdict == accepted || answer.term > l.term) {
			f.absentSince = time.Time{}
			return answer, nil
		}
		l.host.config.Logger.Debug("a snapshot was not installed", "group", l.id, "node", f.Node, "error", err)
		l.mu.Lock()
		f.needs, f.allowance = 0, 0
		l.mu.Unlock()
		f.wake.wait(f.ctx, backoff(failures))
	}
}

func (f *follower) offerSnapshot() (reply, error) {
	l := f.leadership
	h := l.host
	select {
	case h.sending <- struct{}{}:
		defer func() { <-h.sending }()
	case <-f.ctx.Done():
		return reply{}, f.ctx.Err()
	}

	l.calls.Lock()
	at, write, release := l.sm.Snapshot()
	l.mu.Lock()
	f.needs = at.Index
	l.mu.Unlock()
	l.calls.Unlock()
	defer release()

	first, _ := l.log.Bounds()
	head := codec.AppendUint(envelope{l.id, f.Replica, l.term}.append(nil), h.streams.Add(1))
	s := &outgoingStream{follower: f, head: len(head), chunk: head}
	err := s.call(methodOffer, at.Append(codec.AppendUint(head, first)))
	if err == nil {
		err = write(s)
	}
	if err == nil {
		err = s.flush(true)
	}
	if errors.Is(s.err, errAnswered) {
		return s.answer, nil
	}
	h.endpoint.Send(f.Node, methodAbort, head)
	return reply{}, err
}

// An outgoingStream cuts a snapshot into chunks, each of which waits for the receiver
// to take the one before. A chunk is an envelope, the stream's number, data, and a
// byte that says whether it is the last.
type outgoingStream struct {
	follower *follower
	head     int // the length of what every chunk starts with
	chunk    []byte
	answer   reply
	err      error // sticks, so that no chunk follows a lost one
}

func (s *outgoingStream) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), s.head+chunkSize-len(s.chunk))
		s.chunk, rest = append(s.chunk, rest[:n]...), rest[n:]
		if len(rest) > 0 {
			if err := s.flush(false); err != nil {
				return len(data) - len(rest), err
			}
		}
	}
	return len(data), nil
}

func (s *outgoingStream) flush(last bool) error {
	f := s.follower
	f.leadership.mu.Lock()
	f.allowance += int64(len(s.chunk))
	f.leadership.mu.Unlock()
	if h := f.leadership.host; h.config.SnapshotRate != nil && s.err == nil {
		h.pace.SetLimit(rate.Limit(h.config.SnapshotRate()))
		s.err = h.pace.WaitN(f.ctx, len(s.chunk))
	}
	body := codec.AppendBool(s.chunk, last)
	s.chunk = body[:s.head]
	return s.call(methodChunk, body)
}

func (s *outgoingStream) call(method rpc.Method, body []byte) error {
	if s.err == nil {
		f := s.follower
		s.answer, s.err = decodeReply(f.leadership.host.endpoint.Call(f.ctx, f.Node, method, body))
		if s.err == nil && s.answer.verdict != more {
			s.err = errAnswered
		}
	}
	return s.err
}
