package system

import (
	"context"
	"slices"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// A Setting is a number that holds for the whole cluster.
type Setting uint8

// The settings. The durations are in nanoseconds.
const (
	RangeMaxSize Setting = iota // in bytes
	ReplaceNodeAfter
	HistoryRetention
	RangeMaxLoad // in requests a second
	SnapshotRate // in bytes a second
	ScrubInterval
	SlotRetention
	settingCount
)

var defaults = [settingCount]int64{
	RangeMaxSize: 512 << 20, ReplaceNodeAfter: int64(5 * time.Minute), HistoryRetention: int64(time.Hour),
	RangeMaxLoad: 5000, SnapshotRate: 64 << 20, ScrubInterval: int64(24 * time.Hour), SlotRetention: int64(24 * time.Hour),
}

// Default returns a setting's value in a new cluster.
func (s Setting) Default() int64 { return defaults[s] }

// A Duty says whether a node takes replicas.
type Duty uint8

// The duties.
const (
	Active   Duty = iota
	Ailing        // as Draining, but the node has asked for it because of its disk, and calls it off itself
	Draining      // its replicas and leaders move to other nodes
	Removing      // the same, and then it is removed
	Removed       // for good
)

func (d Duty) String() string {
	return [...]string{"active", "ailing", "draining", "removing", "removed"}[d]
}

// Setting returns the value that this node last heard of.
func (c *Cluster) Setting(s Setting) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.book.settings[s]
}

// Set changes a setting. The other nodes hear of it within a heartbeat.
func (c *Cluster) Set(ctx context.Context, s Setting, value int64) error {
	return c.changeBook(ctx, codec.AppendInt64([]byte{commandSet, byte(s)}, value))
}

// SetDuty changes a node's duty. Only one that is Removing becomes Removed, and it stays so.
// Only one that is Active becomes Ailing.
func (c *Cluster) SetDuty(ctx context.Context, n rpc.NodeID, d Duty) error {
	return c.changeBook(ctx, appendID(n, []byte{commandDuty, byte(d)}))
}

func (c *Cluster) changeBook(ctx context.Context, command []byte) error {
	answer, err := c.submit(ctx, command)
	if err != nil {
		return err
	}
	r := codec.NewReader(answer)
	if b := readBook(r); r.Err() == nil {
		c.update(func() { c.learnBook(b) })
	}
	return r.Err()
}

func (b *book) set(s Setting, value int64) {
	if s < settingCount {
		b.settings[s] = value
		b.version++
	}
}

func (b *book) duty(n rpc.NodeID) Duty {
	if int(n) > len(b.duties) {
		return Active
	}
	return b.duties[n-1]
}

func (b *book) setDuty(d Duty, n rpc.NodeID) {
	if n == 0 || int(n) > len(b.nodes) || b.duty(n) == Removed || d == Removed && b.duty(n) != Removing || d == Ailing && b.duty(n) != Active {
		return
	}
	b.duties = append(slices.Clone(b.duties), make([]Duty, len(b.nodes)-len(b.duties))...)
	b.duties[n-1] = d
	b.version++
}

// Duty returns the duty of a node.
func (c *Cluster) Duty(n rpc.NodeID) Duty {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.book.duty(n)
}

// Removed returns a channel that closes when this node learns that it was removed from the cluster.
func (c *Cluster) Removed() <-chan struct{} { return c.removed }

func (c *Cluster) watchForRemoval() {
	c.running.Go(func() {
		if c.await(c.ctx, func() bool { return c.book.duty(c.Self()) == Removed }) == nil {
			close(c.removed)
		}
	})
}
