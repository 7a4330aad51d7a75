package raftgroup

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/rpc/rpctest"
)

// A lossyConn drops what passes in a direction, with no error to either end.
type lossyConn struct {
	net.Conn
	dropsOut, dropsIn *atomic.Bool
}

func (c lossyConn) Write(p []byte) (int, error) {
	if c.dropsOut.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c lossyConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.dropsIn.Load() {
			return n, err
		}
	}
}

// Silence in both directions is also how a paused leader looks to the others.
func TestSilentLeaderIsReplaced(t *testing.T) {
	for name, lost := range map[string][][2]int{
		"mute": {{0, 1}, {0, 2}},
		"deaf": {{1, 0}, {2, 0}},
		"both": {{0, 1}, {0, 2}, {1, 0}, {2, 0}},
		"ring": {{0, 1}, {2, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var drops [3][3]atomic.Bool
			hosts := lossyHosts(t, &drops)
			var machines [3]echo
			for i, host := range hosts {
				machines[i].at = Origin(voters(1, 2, 3))
				if _, err := host.Start(1, &machines[i]); err != nil {
					t.Fatal(err)
				}
			}
			rpctest.Eventually(t, "node 1 leads", func() bool {
				leader := hosts[0].Group(1).Leader()
				return leader != 0 && hosts[leader-1].Group(1).Transfer(t.Context(), 1) == nil &&
					machines[0].term.Load() != 0 && machines[1].term.Load()+machines[2].term.Load() == 0
			})
			start := time.Now()
			for _, direction := range lost {
				drops[direction[0]][direction[1]].Store(true)
			}
			rpctest.Eventually(t, "node 1 follows and another leads", func() bool {
				return machines[0].term.Load() == 0 && machines[1].term.Load()+machines[2].term.Load() != 0
			})
			t.Log("replaced in", time.Since(start))
		})
	}
}

func lossyHosts(t *testing.T, drops *[3][3]atomic.Bool) (hosts [3]*Host) {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	var listeners [3]net.Listener
	at := map[string]int{}
	for i := range listeners {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(err)
		listeners[i], at[listener.Addr().String()] = listener, i
	}
	for i, listener := range listeners {
		now := clock.New(clock.System)
		endpoint, err := rpc.New(rpc.Config{
			Self: rpc.NodeID(i + 1), Cluster: "test", Key: "the key of a test network", Address: listener.Addr().String(),
			Clock: now, Logger: slog.New(slog.DiscardHandler),
			Dial: func(ctx context.Context, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
				return lossyConn{conn, &drops[i][at[address]], &drops[at[address]][i]}, err
			},
		})
		check(err)
		t.Cleanup(endpoint.Close)
		endpoint.Serve(listener)
		for address, j := range at {
			endpoint.SetPeer(rpc.NodeID(j+1), address)
		}
		hosts[i], err = Open(Config{Dir: "log", FS: vfs.NewMem(), Endpoint: endpoint, Clock: now})
		check(err)
		t.Cleanup(func() { check(hosts[i].Close()) })
	}
	return hosts
}
