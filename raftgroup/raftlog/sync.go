package raftlog

import (
	"runtime"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// A pendingSync makes one or more appends durable.
type pendingSync struct {
	issued sync.WaitGroup
	batch  *pebble.Batch
	once   sync.Once
}

// startSync writes an append, and starts or joins a sync that covers it.
//
// Pebble shares a sync only among the writes that arrive during the one before. On few
// cores that is almost none, since it starts syncing before other groups get to run. So
// while several groups are writing, the first yields, and then syncs for them all.
func (s *Store) startSync(group uint64, batch *pebble.Batch) *pendingSync {
	s.mu.Lock()
	alone := s.lastGroup == group
	s.lastGroup = group
	s.mu.Unlock()
	if alone {
		s.must(s.db.ApplyNoSyncWait(batch, pebble.Sync))
		return &pendingSync{batch: batch}
	}

	s.commit(batch, pebble.NoSync)
	s.mu.Lock()
	if p := s.gathering; p != nil {
		s.mu.Unlock()
		return p
	}
	p := &pendingSync{batch: s.db.NewBatch()}
	p.issued.Add(1)
	defer p.issued.Done()
	s.gathering = p
	s.mu.Unlock()

	runtime.Gosched()
	s.mu.Lock()
	s.gathering = nil
	s.mu.Unlock()
	s.must(p.batch.LogData(nil, nil))
	s.must(s.db.ApplyNoSyncWait(p.batch, pebble.Sync))
	return p
}

func (s *Store) awaitSync(p *pendingSync) {
	p.once.Do(func() {
		p.issued.Wait()
		s.must(p.batch.SyncWait())
		s.must(p.batch.Close())
		p.batch = nil
	})
}
