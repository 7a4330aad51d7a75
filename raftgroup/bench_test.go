package raftgroup

import (
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/rpc/rpctest"
)

// An echo wakes the proposer that a command's first byte names.
type echo struct {
	at      Position
	term    atomic.Uint64
	waiters []signal
}

func (e *echo) Applied() Position  { return e.at }
func (e *echo) Flush(uint64) error { return nil }
func (e *echo) Lead(term uint64)   { e.term.Store(term) }
func (e *echo) Follow()            { e.term.Store(0) }

func (e *echo) Snapshot() (Position, func(io.Writer) error, func()) {
	return e.at, func(io.Writer) error { return nil }, func() {}
}

func (e *echo) Apply(at Position, commands [][]byte) {
	if e.at = at; e.term.Load() != 0 {
		for _, command := range commands {
			e.waiters[command[0]].raise()
		}
	}
}

// A bench is three hosts on the real disk, in one process.
type bench struct {
	*rpctest.Network
	hosts    [3]*Host
	machines [][3]*echo // by group
	waiters  []signal
}

func newBench(b *testing.B, groups int) *bench {
	w := &bench{Network: rpctest.New(b, 3), machines: make([][3]*echo, groups)}
	for range 256 {
		w.waiters = append(w.waiters, newSignal())
	}
	for i := range w.hosts {
		n := rpc.NodeID(i + 1)
		host, err := Open(Config{Dir: b.TempDir(), Endpoint: w.Endpoint(n), Clock: w.Clock(n)})
		if err != nil {
			b.Fatal(err)
		}
		w.hosts[i] = host
		b.Cleanup(func() {
			if err := host.Close(); err != nil {
				b.Error(err)
			}
		})
	}
	for id := range groups {
		for i, host := range w.hosts {
			w.machines[id][i] = &echo{at: Origin(voters(1, 2, 3)), waiters: w.waiters}
			if _, err := host.Start(GroupID(id), w.machines[id][i]); err != nil {
				b.Fatal(err)
			}
		}
	}
	w.awaitLeaders(b, 0)
	return w
}

// leader returns the leading replica of a group among the hosts from skip on.
func (w *bench) leader(id, skip int) (*Group, uint64) {
	for i := skip; i < len(w.hosts); i++ {
		if term := w.machines[id][i].term.Load(); term != 0 {
			return w.hosts[i].Group(GroupID(id)), term
		}
	}
	return nil, 0
}

func (w *bench) awaitLeaders(b *testing.B, skip int) {
	for id := range w.machines {
		rpctest.Eventually(b, "a leader", func() bool { g, _ := w.leader(id, skip); return g != nil })
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkCommit has proposers that each wait for one command before the next.
func BenchmarkCommit(b *testing.B) {
	for _, load := range []struct {
		name                    string
		groups, proposers, size int
	}{
		{"1x1", 1, 1, 300}, {"1x16", 1, 16, 300}, {"1x128", 1, 128, 300}, {"16x16", 16, 16, 300},
		{"1MiB", 1, 4, 1 << 20}, {"256MiB", 1, 1, 256 << 20},
	} {
		b.Run(load.name, func(b *testing.B) {
			w := newBench(b, load.groups)
			var started atomic.Int64
			var proposers sync.WaitGroup
			b.ReportAllocs()
			b.SetBytes(int64(load.size))
			b.ResetTimer()
			cpu := cpuTime(b)
			for i := range load.proposers {
				proposers.Go(func() {
					g, term := w.leader(i%load.groups, 0)
					command := make([]byte, load.size)
					for command[0] = byte(i); started.Add(1) <= int64(b.N); <-w.waiters[i] {
						g.Propose(term, command)
					}
				})
			}
			proposers.Wait()
			b.StopTimer()
			b.ReportMetric(float64((cpuTime(b)-cpu).Microseconds())/float64(b.N), "cpu-µs/op")
			b.ReportMetric(float64(b.Elapsed().Microseconds())*float64(load.proposers)/float64(b.N), "latency-µs")
		})
	}
}

// BenchmarkIdle reports what 2,000 idle groups cost each node, and how long the others
// take to lead them all when a node is cut off.
func BenchmarkIdle(b *testing.B) {
	w := newBench(b, 2000)
	time.Sleep(time.Second)
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	cpu := cpuTime(b)
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*(cpuTime(b)-cpu).Seconds()/b.Elapsed().Seconds()/3, "%core/node")
	b.ReportMetric(float64(memory.HeapInuse+memory.StackInuse)/3e6, "MB/node")
	start := time.Now()
	w.Cut(1, 2, 3)
	w.awaitLeaders(b, 1)
	b.ReportMetric(float64(time.Since(start).Milliseconds()), "failover-ms")
}
