// Package faultnode is the inside of a node that the fault harness runs: a clock that can be skewed, a disk
// that can lose power or hang, links through proxies, and a crash at a chosen step of a commit.
//
// The hooks exist only in a process that calls Attach, which `spandrel start` never does. They are
// steered through standard input, so nothing on the network can reach them.
package faultnode

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/txn"
)

// Command is the hidden subcommand that runs such a node.
const Command = "jepsen-node"

const (
	// shortLog makes a node that was away for a few seconds catch up by snapshot.
	shortLog = 200
	// smallBuffer makes a transaction of some twenty rows a large one.
	smallBuffer = 3 << 10
)

// A State is all that the harness has done to a node's machine. Each one sent replaces the last.
type State struct {
	Routes      map[string]string // from a peer's address to the proxy for it
	WallOffset  time.Duration
	DriftPPM    int
	CrashAt     string // a step of a commit, or nothing
	DiskStalled bool   // syncs hang
	DumpStacks  bool   // to the log, when this turns true
}

// Attach reads the first State from control and installs the hooks in config. The process ends when
// control does, so a harness that dies leaves no node behind.
func Attach(config *node.Config, control io.Reader) error {
	var state atomic.Pointer[State]
	skewed := &skewedClock{Source: clock.System}
	decoder := json.NewDecoder(control)
	receive := func() error {
		next := new(State)
		if err := decoder.Decode(next); err != nil {
			return fmt.Errorf("reading from the harness: %w", err)
		}
		skewed.set(next.WallOffset, next.DriftPPM)
		if last := state.Swap(next); next.DumpStacks && last != nil && !last.DumpStacks {
			return pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		}
		return nil
	}
	if err := receive(); err != nil {
		return err
	}
	go func() {
		for receive() == nil {
		}
		os.Exit(1)
	}()

	config.LogEntries, config.StageAt = shortLog, smallBuffer
	config.ReadCredit = 2 * time.Millisecond // Any read from a follower's node earns a promise (R6).
	config.ClockSource = skewed
	config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		proxy, ok := state.Load().Routes[address]
		if !ok {
			return nil, fmt.Errorf("the harness has no route to %s", address)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", proxy)
	}
	config.CommitStep = func(step txn.Step) {
		if step.String() == state.Load().CrashAt {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // A process may always signal itself.
			select {}
		}
	}
	var err error
	config.FS, err = openDisk(config.Data, func() bool { return state.Load().DiskStalled })
	return err
}
