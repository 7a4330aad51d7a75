package raftlog

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

func open(t *testing.T, fs vfs.FS) (*Store, map[uint64]*Log) {
	t.Helper()
	s, logs, err := Open("log", fs, slog.New(slog.DiscardHandler), func(err error) { t.Error(err) })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s, logs
}

// A model is what a log should hold.
type model struct {
	state       State
	first, term uint64
	entries     []Entry
}

func (m *model) check(t *testing.T, l *Log) {
	t.Helper()
	got := model{state: l.State(), entries: m.entries[:0:0]}
	got.first, got.term = l.Boundary()
	_, last := l.Bounds()
	var size int64
	for index := got.first + 1; index <= last; index++ {
		e, _ := l.Entry(index)
		got.entries = append(got.entries, e)
		size += int64(len(e.Data) + entryOverhead)
	}
	if !reflect.DeepEqual(got, *m) || l.SizeAfter(0) != size {
		t.Fatalf("the log is %v of size %d, want %v of size %d", got, l.SizeAfter(0), *m, size)
	}
	if _, ok := l.Entry(got.first); ok {
		t.Fatal("the boundary has data")
	}
}

func (m *model) step(rng *rand.Rand, l *Log) {
	index := m.first + rng.Uint64N(uint64(len(m.entries))+1)
	switch kind := rng.IntN(20); {
	case m.first == 0 || kind == 0:
		m.state.Replica++
		m.state.Term++
		m.first, m.term, m.entries = 1+rng.Uint64N(50), m.state.Term, nil
		l.Continue(m.state.Replica, m.first, m.term)
	case kind == 1:
		*m = model{state: m.state}
		m.state.Removed = m.state.Replica
		l.Remove()
	case kind == 2:
		m.state.Term++
		m.state.VotedTerm, m.state.VotedFor = m.state.Term, rng.Uint64()
		l.SetState(m.state)
	case kind == 3:
		l.Release(index)
	case kind == 4 && index > m.first:
		m.entries = m.entries[:index-m.first-1]
		l.Cut(index)
	case kind == 5 && index > m.first:
		m.first, m.term, m.entries = index, m.entries[index-m.first-1].Term, m.entries[index-m.first:]
		l.Compact(index)
	case kind == 6 && index > m.first:
		l.Continue(m.state.Replica, index, m.entries[index-m.first-1].Term)
	default:
		entries := make([]Entry, 1+rng.IntN(3))
		for i := range entries {
			entries[i] = Entry{m.state.Term, Kind(rng.IntN(2)), fmt.Append(nil, rng.Uint64())}
		}
		m.entries = slices.Concat(m.entries, entries)
		l.Append(entries...)
	}
}

// One group's sync must make the earlier writes of all groups durable.
func TestLogsMatchAModelThroughPowerLoss(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	fs := vfs.NewCrashableMem()
	store, logs := open(t, fs)
	models := make([]model, 3)
	for group := range uint64(len(models)) {
		logs[group] = store.NewLog(group)
	}
	for round := range uint64(20) {
		for range 100 {
			group := rng.IntN(len(models))
			models[group].step(rng, logs[uint64(group)])
			models[group].check(t, logs[uint64(group)])
		}
		store.NewLog(9).SetState(State{Term: round + 1})
		fs = fs.CrashClone(vfs.CrashCloneCfg{})
		for _, l := range logs {
			l.Sync(math.MaxUint64)
		}
		store, logs = open(t, fs)
		entries := 0
		for group := range models {
			models[group].check(t, logs[uint64(group)])
			entries += len(models[group].entries)
		}
		if stored := countData(t, store); stored != entries {
			t.Fatalf("the store holds the data of %d entries, want %d", stored, entries)
		}
	}
}

func countData(t *testing.T, s *Store) (n int) {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{dataKey}})
	if err != nil {
		t.Fatal(err)
	}
	for it.First(); it.Valid(); it.Next() {
		n++
	}
	if err := it.Close(); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestTailIsBounded(t *testing.T) {
	store, _ := open(t, vfs.NewMem())
	l := store.NewLog(1)
	l.Continue(1, 10, 1)
	data := bytes.Repeat([]byte("x"), maxTail/8)
	for range 12 {
		l.Append(Entry{Term: 1, Data: data})
	}
	l.Sync(math.MaxUint64)
	held := 0
	for _, s := range l.slots {
		held += len(s.Data)
	}
	if e, _ := l.Entry(11); held == 0 || held > maxTail || !bytes.Equal(e.Data, data) {
		t.Errorf("%d bytes are in memory, and the oldest entry has %d", held, len(e.Data))
	}
	if byCount, bySize := l.Fit(3, math.MaxInt64), l.Fit(100, maxTail/2); byCount != 19 || bySize != 19 {
		t.Errorf("three entries follow %d and %d, want 19", byCount, bySize)
	}
}

func TestUnknownFormatIsRefused(t *testing.T) {
	fs := vfs.NewCrashableMem()
	store, _ := open(t, fs)
	store.must(store.db.Set(key(stateKey, 1, 0), []byte{formatVersion + 1}, pebble.Sync))
	_, _, err := Open("log", fs.CrashClone(vfs.CrashCloneCfg{}), slog.New(slog.DiscardHandler), nil)
	if err == nil || !strings.Contains(err.Error(), "format version") {
		t.Errorf("Open gives %v", err)
	}
}

func TestSharedSyncCoversEveryAppend(t *testing.T) {
	fs := vfs.NewCrashableMem()
	store, _ := open(t, fs)
	type proof struct {
		group, index uint64
		disk         vfs.FS
	}
	proofs := make([]proof, 16)
	var writers sync.WaitGroup
	for group := range uint64(len(proofs)) {
		writers.Go(func() {
			l := store.NewLog(group)
			l.Continue(1, 10, 1)
			last := 20 + 3*group
			for index := uint64(11); index <= last; index++ {
				l.Append(Entry{Term: 1, Data: []byte("x")})
				l.Sync(index)
			}
			proofs[group] = proof{group, last, fs.CrashClone(vfs.CrashCloneCfg{})}
		})
	}
	writers.Wait()
	for _, p := range proofs {
		_, logs := open(t, p.disk)
		if _, last := logs[p.group].Bounds(); last != p.index {
			t.Errorf("group %d ends at %d, after syncing %d", p.group, last, p.index)
		}
	}
}
