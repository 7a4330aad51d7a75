// Package usage counts and times the statements of a node, and adds up the figures of all nodes.
//
// Invariants:
//   - 1: counting a statement whose Entry is at hand takes no lock and allocates nothing.
//   - 2: no constant of a statement's text is kept, so no password or other value.
//   - 3: the memory used is bounded, whatever clients send.
package usage

import (
	"context"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/txn"
)

const (
	methodStatements rpc.Method = 128 + iota
	methodReset
	methodSamples
)

// Counters are kept in stripes, so that sessions on different cores seldom share a cache line.
const stripes = 8

// An Event is something that is only counted.
type Event int

// The events.
const (
	Commit Event = iota
	Retry
	Failure
	events
)

// A Histogram counts durations in microseconds, in four buckets for each doubling.
type Histogram [4 * 31]uint64

func bucketOf(micros uint64) int {
	if micros < 4 {
		return int(micros)
	}
	shift := bits.Len64(micros) - 3
	return min(4*shift+int(micros>>shift), len(Histogram{})-1)
}

// Limit returns the least duration that is above a bucket.
func (*Histogram) Limit(bucket int) time.Duration {
	if bucket++; bucket < 4 {
		return time.Duration(bucket) * time.Microsecond
	}
	return time.Duration(4+bucket%4) << (bucket/4 - 1) * time.Microsecond
}

// Count returns how many durations there are.
func (h *Histogram) Count() (count uint64) {
	for _, n := range h {
		count += n
	}
	return count
}

// Quantile returns a duration that the given share is below, and that is at most a quarter too high.
func (h *Histogram) Quantile(share float64) time.Duration {
	left := uint64(math.Ceil(share * float64(h.Count())))
	for bucket, n := range h {
		if n >= left {
			return h.Limit(bucket)
		}
		left -= n
	}
	return 0
}

// Totals are the figures of all statements over some time.
type Totals struct {
	Events    [events]uint64
	Latencies Histogram
	Time      time.Duration
}

// add adds other, times sign.
func (t *Totals) add(other *Totals, sign int64) {
	for i, n := range other.Events {
		t.Events[i] += uint64(sign) * n
	}
	for i, n := range other.Latencies {
		t.Latencies[i] += uint64(sign) * n
	}
	t.Time += time.Duration(sign) * other.Time
}

type stripe struct {
	events    [events]atomic.Uint64
	micros    atomic.Uint64
	latencies [len(Histogram{})]atomic.Uint64
}

// A Recorder holds a node's figures. It is safe for concurrent use.
type Recorder struct {
	db       *txn.DB
	stripes  [stripes]stripe
	sessions atomic.Uint32

	mu      sync.Mutex
	entries map[Key]*Entry
	samples []Sample // oldest first
}

// NewRecorder returns a recorder that answers other nodes, and takes samples until ctx ends.
func NewRecorder(ctx context.Context, db *txn.DB) *Recorder {
	r := &Recorder{db: db, entries: map[Key]*Entry{}}
	serve(db, methodStatements, r.statements)
	serve(db, methodSamples, r.recentSamples)
	db.Answer(methodReset, func() []byte {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.drop(len(r.entries))
		return nil
	})
	go r.sample(ctx)
	return r
}

// Totals returns this node's figures since it started.
func (r *Recorder) Totals() (t Totals) {
	for i := range r.stripes {
		s := &r.stripes[i]
		for e := range t.Events {
			t.Events[e] += s.events[e].Load()
		}
		for b := range t.Latencies {
			t.Latencies[b] += s.latencies[b].Load()
		}
		t.Time += time.Duration(s.micros.Load()) * time.Microsecond
	}
	return t
}

// A Meter is one session's way to the recorder.
type Meter struct {
	*Recorder
	stripe uint32
}

// NewMeter returns the meter for a new session.
func (r *Recorder) NewMeter() Meter { return Meter{r, r.sessions.Add(1) % stripes} }

// Count counts an event.
func (m Meter) Count(e Event) { m.stripes[m.stripe].events[e].Add(1) }

// Time counts a statement that has ended. As in PostgreSQL, its entry leaves it out if it failed.
func (m Meter) Time(e *Entry, micros, rows uint64, failed bool) {
	s := &m.stripes[m.stripe]
	s.latencies[bucketOf(micros)].Add(1)
	if s.micros.Add(micros); !failed {
		e.tallies[m.stripe].add(micros, rows)
	}
}
