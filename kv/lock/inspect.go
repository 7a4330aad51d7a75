package lock

// Waiting lists the requests that have not been granted.
func (t *Table[K]) Waiting() (requests []Held[K]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range t.waiters {
		requests = append(requests, Held[K]{w.queue.key, w.Claim})
	}
	return requests
}
