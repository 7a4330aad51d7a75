package replica

import (
	"bytes"
	"sync"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/kv/wire"
)

// While a range is sampled, one request in sampleEvery is noted. That is prime, so as not to keep step with a transaction.
const sampleEvery, maxSamples = 31, 512

// A demand counts a range's requests, and finds the node that sends most of them, if there is one.
type demand struct {
	mu               sync.Mutex
	favourite        rpc.NodeID
	margin, requests int
	samples          []place.Touch // nil unless it is being sampled
}

func (d *demand) note(from rpc.NodeID, op wire.Op) {
	count := 1
	if promise, _ := wire.PromiseOf(op); promise != nil {
		count += promise.Spared
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requests += count
	switch {
	case from == d.favourite:
		d.margin += count
	case d.margin >= count:
		d.margin -= count
	default:
		d.favourite, d.margin = from, count-d.margin
	}
	if len(d.samples) < cap(d.samples) && d.requests%sampleEvery < count {
		d.samples = append(d.samples, touchOf(op))
	}
}

func touchOf(op wire.Op) place.Touch {
	first, last := op.Key(), op.Key()
	prepare, commits := op.(*wire.Prepare)
	if commits && len(prepare.Items) > 0 {
		last = prepare.Items[len(prepare.Items)-1].Key
	}
	boundary := func(key []byte) []byte { return bytes.Clone(key[:min(len(key), wire.MaxBoundary)]) }
	return place.Touch{First: boundary(first), Last: boundary(last), Commits: commits}
}

// TakeDemand returns the number of requests since it was last called, and the
// node that sent about three quarters of them or more, or zero.
func (r *Replica) TakeDemand() (requests int, favourite rpc.NodeID) {
	d := &r.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	if requests = d.requests; d.margin > requests/2 {
		favourite = d.favourite
	}
	d.margin, d.requests = 0, 0
	return requests, favourite
}

// Sample returns the requests that were noted since it was last called. With again, it goes on noting them.
func (r *Replica) Sample(again bool) []place.Touch {
	d := &r.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	samples := d.samples
	if d.samples = nil; again {
		d.samples = make([]place.Touch, 0, maxSamples)
	}
	return samples
}
