package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/rpc/rpctest"
)

const method rpc.Method = 1

func echo(r rpc.Request) { r.Reply(r.Body) }

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	network := rpctest.New(t, 2)
	network.Endpoint(1).Handle(method, echo)
	network.Endpoint(2).Handle(method, func(r rpc.Request) { go echo(r) })
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			random := rand.NewChaCha8([32]byte{byte(caller)})
			for i, size := range []int{0, 1, 100, 5000, 70_000, 900_000, 3 << 20, 7, 900_000, 0} {
				body := make([]byte, size)
				_, _ = random.Read(body)
				reply, err := network.Endpoint(1).Call(t.Context(), rpc.NodeID(1+(caller+i)%2), method, body)
				if err != nil || !bytes.Equal(reply, body) {
					t.Errorf("echo of %d bytes gave %d bytes, error %v", size, len(reply), err)
				}
			}
		})
	}
	callers.Wait()
}

func TestMessagesKeepTheirOrderAndCarryTheClock(t *testing.T) {
	network := rpctest.New(t, 2)
	ahead := network.Clock(1).Now().Add(time.Hour)
	for to := rpc.NodeID(1); to <= 2; to++ {
		var got, want []byte
		network.Endpoint(to).Handle(method, func(r rpc.Request) {
			if r.From != 1 || network.Clock(to).Now() <= ahead {
				t.Errorf("message from %d was handled at %d, sent after %d", r.From, network.Clock(to).Now(), ahead)
			}
			got = append(got, r.Body[0])
			r.Reply(got)
		})
		network.Clock(1).Observe(ahead)
		for i := range byte(200) {
			network.Endpoint(1).Send(to, method, bytes.Repeat([]byte{i}, 1+int(i)%50/49<<20))
			want = append(want, i)
		}
		reply, err := network.Endpoint(1).Call(t.Context(), to, method, []byte{255})
		if err != nil || !bytes.Equal(reply, append(want, 255)) {
			t.Errorf("node %d saw %v, error %v", to, reply, err)
		}
	}
}

func TestCallErrors(t *testing.T) {
	network := rpctest.New(t, 2)
	call := func(ctx context.Context, to rpc.NodeID, when string, want error) {
		t.Helper()
		if _, err := network.Endpoint(1).Call(ctx, to, method, nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", when, err, want)
		}
	}
	call(t.Context(), 9, "unknown node", rpc.ErrUnreachable)
	call(t.Context(), 2, "no handler", rpc.ErrUnreachable)
	network.Endpoint(2).Handle(method, func(r rpc.Request) { r.Fail(errors.New("no")) })
	call(t.Context(), 2, "failure", rpc.RemoteError("no"))
	ctx, cancel := context.WithCancel(t.Context())
	network.Endpoint(2).Handle(method, func(rpc.Request) { cancel() })
	call(ctx, 2, "cancelled", context.Canceled)
	network.Endpoint(2).Handle(method, func(rpc.Request) { network.Cut(1, 2) })
	call(t.Context(), 2, "cut in mid-call", rpc.ErrUnreachable)
	network.Stop(1)
	call(t.Context(), 1, "closed", rpc.ErrUnreachable)
}

func TestRestartIsReportedDownThenUp(t *testing.T) {
	for _, nodes := range [][2]rpc.NodeID{{1, 2}, {2, 1}} {
		network := rpctest.New(t, 2)
		watcher, restarted := nodes[0], nodes[1]
		// A reply shows that the first "up" has been announced.
		network.Endpoint(restarted).Handle(method, echo)
		if _, err := network.Endpoint(watcher).Call(t.Context(), restarted, method, nil); err != nil {
			t.Fatal(err)
		}
		events := make(chan bool, 16)
		network.Endpoint(watcher).Watch(func(_ rpc.NodeID, alive bool) { events <- alive })
		network.Restart(restarted)
		if got := []bool{<-events, <-events}; !slices.Equal(got, []bool{false, true}) {
			t.Errorf("node %d saw %v", watcher, got)
		}
	}
}

func BenchmarkCall(b *testing.B) {
	network := rpctest.New(b, 2)
	network.Endpoint(2).Handle(method, echo)
	from, body := network.Endpoint(1), make([]byte, 100)
	b.SetParallelism(8)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := from.Call(b.Context(), 2, method, body); err != nil {
				b.Error(err)
			}
		}
	})
}
