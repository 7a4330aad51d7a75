package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/txn"
)

// minMemory is the smallest budget in which the caches are of use.
const minMemory = 64 << 20

// minHeap leaves room for what a node needs whatever its budget, so that a small one does not just collect garbage.
const minHeap = 192 << 20

// Config describes a node. An address may have port 0.
type Config struct {
	Data                          string
	Listen, Peer, Advertise, HTTP string
	Join                          []string
	Locality                      string
	MaxOffset                     time.Duration // between any two nodes' wall clocks; zero assumes nothing
	// Password and ClusterKey are generated and stored in Data if a founding node has none.
	Password, ClusterKey string
	// TLSCert and TLSKey are the operator's PEM files. Without them a certificate is made, for TLSNames too.
	TLSCert, TLSKey string
	TLSNames        []string
	SlowStatement   time.Duration // the least that is logged; zero logs none
	MaxConnections  int
	Memory          int64 // for caches and queries; zero is a quarter of the machine or cgroup
	Logger          *slog.Logger

	// The rest is for tests and the fault harness.
	FS          vfs.FS
	ClockSource clock.Source
	Dial        rpc.Dialer
	Lenience    time.Duration
	CommitStep  func(txn.Step)
	LogEntries  int
	StageAt     int
	ReadCredit  time.Duration
}

func (c *Config) setDefaults() error {
	if c.FS == nil {
		c.FS = vfs.Default
	}
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	if c.Memory == 0 {
		total, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
		if err != nil {
			return fmt.Errorf("cannot tell how much memory there is, so set --memory: %w", err)
		}
		c.Memory = max(minMemory, int64(total/4))
	}
	if c.MaxOffset < 0 || c.MaxOffset > time.Second {
		return errors.New("--max-offset must be from 0 to 1s")
	}
	if c.Memory < minMemory {
		return fmt.Errorf("--memory must be at least %d MiB", minMemory>>20)
	}
	return nil
}

// reachable returns an address at which others can reach a listener, which may listen on all.
func (c *Config) reachable(listening string) string {
	_, port, _ := net.SplitHostPort(listening) // A listener's address has one.
	name, _ := os.Hostname()                   // Without it, the address stays as it is.
	for _, address := range []string{listening, c.Advertise, c.Peer, name + ":"} {
		if host, _, _ := net.SplitHostPort(address); host != "" && !net.ParseIP(host).IsUnspecified() {
			return net.JoinHostPort(host, port)
		}
	}
	return listening
}

// fatal ends the process after a failure of the disk, since what was written is then unknown.
func (c *Config) fatal(err error) {
	c.Logger.Error("stopping after a storage failure", "error", err)
	c.Logger.Debug(string(debug.Stack()))
	os.Exit(1)
}
