package table

import (
	"sync/atomic"

	"github.com/spandreldb/spandrel/sql/catalog"
)

// Progress says how far a statement that works through a table has come.
type Progress struct {
	Phase Phase
	// Index is the name of the one being built, if any.
	Index    string
	Relation catalog.OID
	// Total is an estimate of what Done, which counts rows, will reach. It is zero if there is none.
	Done, Total int64
}

// A Phase is a part of a schema change or of a COPY.
type Phase string

// The phases.
const (
	Waiting    Phase = "waiting for writers"
	Building   Phase = "building index"
	CatchingUp Phase = "catching up with writers"
	Validating Phase = "validating rows"
	Rewriting  Phase = "rewriting table"
	CopyingIn  Phase = "COPY FROM"
	CopyingOut Phase = "COPY TO"
)

// A Meter tells other goroutines of a session's progress.
type Meter struct {
	current atomic.Pointer[Progress]
	done    atomic.Int64
}

// Start begins a phase that goes through the rows of r, which may be nil. The phase lasts until the next, or Stop.
func (m *Meter) Start(phase Phase, r *catalog.Relation, index string) {
	p := &Progress{Phase: phase, Index: index}
	if r != nil {
		p.Relation = r.OID
		if phase == Building || phase == Validating || phase == Rewriting {
			p.Total = r.KnownRows()
		}
	}
	m.done.Store(0)
	m.current.Store(p)
}

// Advance counts a row.
func (m *Meter) Advance() { m.done.Add(1) }

// Stop ends the last phase.
func (m *Meter) Stop() { m.current.Store(nil) }

// Read returns the progress, whose Phase is empty if there is none. Any goroutine may call it.
func (m *Meter) Read() (p Progress) {
	if current := m.current.Load(); current != nil {
		p = *current
		p.Done = m.done.Load()
	}
	return p
}

// Copying reports whether the work is a COPY.
func (p Progress) Copying() bool { return p.Phase == CopyingIn || p.Phase == CopyingOut }
