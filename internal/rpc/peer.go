package rpc

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	pulseInterval = 200 * time.Millisecond
	firstRedial   = 10 * time.Millisecond
	lastRedial    = 250 * time.Millisecond
)

var (
	errSilent    = errors.New("it fell silent")
	errWithdrawn = errors.New("this node has stepped aside")
	errReplaced  = errors.New("it connected again")
)

// A peer is another node, with or without a link.
type peer struct {
	id        NodeID
	address   atomic.Pointer[string]
	link      atomic.Pointer[link]
	wake      chan struct{}
	suspicion suspicion
	retired   atomic.Bool // it is dialled only when it knocks

	newest atomic.Pointer[link] // the link that has the turn or is next
	turn   sync.Mutex           // held by a link from "up" to "down"
}

func (p *peer) hurry() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// keepLinked dials p whenever it has no link. Only a connection dialled by the
// greater id becomes a link, so two never compete. One from the lesser id is a
// knock: it says where that node now listens, and that it is worth dialling.
func (e *Endpoint) keepLinked(p *peer) {
	delay := firstRedial
	var reported Refusal
	for e.ctx.Err() == nil {
		var retry <-chan time.Time
		if p.link.Load() == nil {
			address := *p.address.Load()
			w, err := e.greet(p.id, address)
			var refusal Refusal
			switch {
			case errors.As(err, &refusal) && refusal != reported:
				reported = refusal
				e.config.Logger.Error("cannot connect to a node", "node", p.id, "address", address, "error", err)
			case err != nil:
			case p.id > e.config.Self:
				w.close()
			default:
				e.runLink(p, w)
				delay, reported = firstRedial, ""
			}
			if !p.retired.Load() {
				retry = time.After(delay)
			}
			delay = min(2*delay, lastRedial)
		}
		select {
		case <-retry:
		case <-p.wake:
		case <-e.ctx.Done():
		}
	}
}

// runLink makes w the link to p, and returns when it has broken.
func (e *Endpoint) runLink(p *peer, w *wire) {
	l := newLink(e, p.id, w)
	if old := p.newest.Swap(l); old != nil {
		_ = old.close(errReplaced)
	}
	e.checkKey(l) // The keys may have changed since the handshake.
	defer context.AfterFunc(e.ctx, func() { _ = l.close(ErrUnreachable) })()
	p.turn.Lock()
	defer p.turn.Unlock()

	e.running.Go(func() { l.drain(w.write) })
	p.link.Store(l)
	l.pulse()
	e.announce(p.id, true)
	err := l.receive(w.in)
	p.link.Store(nil)
	if why := l.close(err); e.ctx.Err() == nil {
		e.config.Logger.Info("lost the link to a node", "node", p.id, "reason", why)
	}
	e.announce(p.id, false)
}

// pulse pings idle links, and closes those that have fallen silent.
func (e *Endpoint) pulse() {
	ticker := time.NewTicker(pulseInterval)
	defer ticker.Stop()
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-ticker.C:
		}
		for _, p := range *e.peers.Load() {
			switch l := p.link.Load(); {
			case l == nil || l.wire == nil:
			case e.withdrawn.Load():
				_ = l.close(errWithdrawn)
			case p.suspicion.pulse(max(0, l.wire.socket.countPulse()-int(e.config.Lenience/pulseInterval))):
				_ = l.close(errSilent)
			default:
				l.pulse()
			}
		}
	}
}
