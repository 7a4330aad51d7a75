package rpc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
)

const (
	// maxBacklog bounds what waits for a peer that reads too slowly.
	maxBacklog = 2 * MaxBody
	// chunkSize is where a queue starts another buffer, so that growing never
	// copies much while senders wait for the lock.
	chunkSize = 1 << 20
)

var errBacklog = errors.New("too much data waits to be sent")

// A link is one connection's worth of traffic with a peer.
type link struct {
	endpoint *Endpoint
	peer     NodeID
	wire     *wire // nil on the link from a node to itself
	wake     chan struct{}

	mu      sync.Mutex
	broken  error
	full    [][]byte // chunks that precede queue
	queue   []byte   // room for a stamp is at the start of the first chunk
	backlog int
	awake   bool // the writer will look at the queue again
	used    bool // a frame was queued since the last pulse
	lastID  uint64
	calls   map[uint64]chan result
}

type result struct {
	body []byte
	err  error
}

var resultChannels = sync.Pool{New: func() any { return make(chan result, 1) }}

func newLink(e *Endpoint, peer NodeID, w *wire) *link {
	return &link{
		endpoint: e, peer: peer, wire: w,
		wake:  make(chan struct{}, 1),
		queue: make([]byte, stampSize),
		calls: map[uint64]chan result{},
	}
}

func (l *link) call(ctx context.Context, m Method, body []byte) ([]byte, error) {
	done := resultChannels.Get().(chan result)
	l.mu.Lock()
	if l.broken != nil {
		l.mu.Unlock()
		return nil, ErrUnreachable
	}
	l.lastID++
	id := l.lastID
	l.calls[id] = done
	l.mu.Unlock()
	l.send(header{kind: kindRequest, method: m, id: id}, body)

	select {
	case r := <-done:
		resultChannels.Put(done)
		return r.body, r.err
	case <-ctx.Done():
		l.finish(id, result{})
		return nil, context.Cause(ctx)
	}
}

func (l *link) finish(id uint64, r result) {
	l.mu.Lock()
	done := l.calls[id]
	delete(l.calls, id)
	l.mu.Unlock()
	if done != nil {
		done <- r
	}
}

func (l *link) send(h header, body []byte) {
	var large []byte
	if len(body) >= chunkSize {
		large = appendFrame(nil, h, body)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.backlog += headerSize + len(body); l.backlog > maxBacklog {
		l.breakLocked(errBacklog)
	}
	switch {
	case l.broken != nil:
		return
	case large != nil:
		l.full, l.queue = append(l.full, l.queue, large), nil
	case len(l.queue) >= chunkSize:
		l.full, l.queue = append(l.full, l.queue), appendFrame(nil, h, body)
	default:
		l.queue = appendFrame(l.queue, h, body)
	}
	l.used = true
	l.rouseLocked()
}

// pulse pings, unless other frames have done that job. Waking is most of what
// an idle node costs.
func (l *link) pulse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.used {
		l.rouseLocked()
	}
	l.used = false
}

func (l *link) rouseLocked() {
	if !l.awake && l.broken == nil {
		l.awake = true
		l.wake <- struct{}{}
	}
}

// close breaks the link and returns the first reason that it was given.
func (l *link) close(why error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.breakLocked(why)
	return l.broken
}

func (l *link) breakLocked(why error) {
	if l.broken != nil {
		return
	}
	l.broken = why
	close(l.wake)
	if l.wire != nil {
		l.wire.close()
	}
	for _, done := range l.calls {
		done <- result{err: ErrUnreachable}
	}
	l.calls = nil
}

// drain passes batches of frames to deliver until the link breaks.
func (l *link) drain(deliver func(chunks [][]byte) error) {
	spare := make([]byte, stampSize)
	var chunks [][]byte
	for range l.wake {
		// Whoever is runnable may be about to send too, and can share the write.
		runtime.Gosched()
		l.mu.Lock()
		chunks = append(append(chunks[:0], l.full...), l.queue)
		l.full, l.queue, l.backlog, l.awake = nil, spare, 0, false
		l.mu.Unlock()

		// The epoch is read first: a clock value must not be credited to a later one.
		stamp := header{kind: kindStamp, id: l.endpoint.epoch.Load()}
		var now [8]byte
		appendFrame(chunks[0][:0], stamp, codec.AppendInt64(now[:0], l.endpoint.config.Clock.Now()))
		if err := deliver(chunks); err != nil {
			_ = l.close(err)
			return
		}
		spare = chunks[0][:stampSize]
		clear(chunks)
	}
}

// loop runs the link from a node to itself.
func (l *link) loop() {
	context.AfterFunc(l.endpoint.ctx, func() { _ = l.close(ErrUnreachable) })
	var chunk bytes.Reader
	in := bufio.NewReader(&chunk)
	l.drain(func(chunks [][]byte) error {
		chunks = append(chunks[:0:0], chunks...)
		chunks[0] = chunks[0][stampSize:]
		for _, frames := range chunks {
			chunk.Reset(frames)
			if err := l.receive(in); !errors.Is(err, io.EOF) {
				return err
			}
		}
		return nil
	})
}

// receive handles frames until in fails.
func (l *link) receive(in *bufio.Reader) error {
	e := l.endpoint
	for {
		h, body, err := readFrame(in)
		if err != nil {
			return err
		}
		switch h.kind {
		case kindStamp:
			sent := clock.Timestamp(codec.NewReader(body).Int64())
			e.config.Clock.Observe(sent)
			if e.config.Heard != nil {
				e.config.Heard(l.peer, h.id, sent)
			}
		case kindRequest:
			request := Request{From: l.peer, Body: body, link: l, id: h.id}
			if handler := e.handlers[h.method].Load(); handler != nil {
				(*handler)(request)
			} else {
				request.answer(kindUnhandled, nil)
			}
		case kindReply:
			l.finish(h.id, result{body: body})
		case kindFailure:
			l.finish(h.id, result{err: RemoteError(body)})
		case kindUnhandled:
			l.finish(h.id, result{err: ErrUnreachable})
		default:
			return fmt.Errorf("frame of kind %d: %w", h.kind, codec.ErrCorrupt)
		}
	}
}
