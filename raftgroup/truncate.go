package raftgroup

import "fmt"

const (
	defaultLogEntries = 100_000
	defaultLogBytes   = 64 << 20
	// The groups of a node share nodeLogBytes, but each may keep minLogBytes.
	nodeLogBytes = 1 << 30
	minLogBytes  = 1 << 20
	// lagBytes is how much a leader keeps for a live follower that is behind. One that
	// is given a snapshot may lag by the size of the snapshot besides.
	lagBytes = 256 << 20
)

// needed returns the index after which entries are still to be applied or sent.
// The caller holds mu.
func (r *replica) needed() uint64 {
	index := r.applied.Index
	if r.lead == nil {
		return index
	}
	for _, f := range r.lead.followers {
		if f.needs == 0 || f.needs >= index {
			continue
		}
		if !r.host.endpoint.Alive(f.Node) || r.log.SizeAfter(f.needs) > lagBytes+f.allowance {
			f.needs = 0
		} else {
			index = f.needs
		}
	}
	return index
}

func (r *replica) releaseTail() { r.log.Release(r.needed()) }

// truncateIfDue halves a log that has passed its bounds. The newer half stays for
// followers that are away briefly. The caller holds mu.
func (r *replica) truncateIfDue() {
	h := r.host
	entries := h.config.LogEntries
	size := min(h.config.LogBytes, max(minLogBytes, nodeLogBytes/max(1, h.replicas.Load())))
	first, last := r.log.Bounds()
	if r.truncating || last-first <= uint64(entries) && r.log.SizeAfter(first) <= size {
		return
	}
	// A flush is dear, so it waits until it frees a fair amount.
	index := min(r.log.Fit(entries/2, size/2), r.needed())
	if index <= first || index-first < uint64(entries/4) && r.log.SizeAfter(first)-r.log.SizeAfter(index) < size/4 {
		return
	}
	r.truncating = true
	r.spawn(func() {
		if err := r.sm.Flush(index); err != nil {
			h.must(fmt.Errorf("flushing the state of group %d: %w", r.id, err))
		}
		r.log.Compact(index)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.truncating = false
		r.truncateIfDue()
	})
}
