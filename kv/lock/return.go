package lock

import "slices"

// Return frees the one lock on key that was granted as claim, if there is one. It does not keep key.
func (t *Table[K]) Return(key K, claim Claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	holdings := t.owners[claim.Owner]
	for i, h := range slices.Backward(holdings) {
		if h.queue.key != key || h.mode != claim.Mode || h.mark != claim.Mark {
			continue
		}
		if t.owners[claim.Owner] = slices.Delete(holdings, i, i+1); len(holdings) == 1 {
			delete(t.owners, claim.Owner)
		}
		h.queue.holds = slices.DeleteFunc(h.queue.holds, func(held Claim) bool { return held == claim })
		t.advance(h.queue)
		return
	}
}
