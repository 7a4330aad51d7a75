package wire

import (
	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/raftgroup"
)

// A Closure says that a range's log, up to Index, holds every version at or below At (R4).
type Closure struct {
	Range             raftgroup.GroupID
	Generation, Index uint64
	At                clock.Timestamp
}

// Code writes or reads c.
func (c *Closure) Code(coder *codec.Coder) {
	codec.Uint(coder, &c.Range)
	codec.Uint(coder, &c.Generation)
	codec.Uint(coder, &c.Index)
	codec.Int64(coder, &c.At)
}

// A Promise goes with a plain read from a node that has a replica of its own, which could serve the next ones (R6).
type Promise struct {
	Declined bool // keeps the read from such a replica
	Wanted   bool
	Spared   int // the reads that it has served since it last asked

	Closure Closure // zero, unless the leader will stamp nothing until after a time to come
}

func (p *Promise) request(c *codec.Coder) {
	c.Bool(&p.Declined)
	c.Bool(&p.Wanted)
	codec.Uint(c, &p.Spared)
}

func (p *Promise) reply(c *codec.Coder) {
	p.Closure.Code(c)
}

// mostPromisedPage leaves long scans to the leaders, where they run side by side.
const mostPromisedPage = 512

// PromiseOf returns the Promise and the time of a short read that takes no lock and does not decline, and nil for any other op.
func PromiseOf(op Op) (*Promise, clock.Timestamp) {
	switch op := op.(type) {
	case *Get:
		if op.Lock.Mode == 0 && op.At != 0 && !op.Promise.Declined {
			return &op.Promise, op.At
		}
	case *Scan:
		if op.Limit <= mostPromisedPage && !op.Promise.Declined {
			return &op.Promise, op.At
		}
	}
	return nil, 0
}
