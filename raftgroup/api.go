// Package raftgroup runs many Raft groups on one node.
package raftgroup

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// A StateMachine is the replicated state of one group. Lead, Follow and Apply never
// overlap, and must not wait for the group. Snapshot and Flush may overlap them.
type StateMachine interface {
	// Applied returns the position of the state. It is called when the replica starts.
	Applied() Position
	// Apply applies one committed entry, in order, and never one at or below Applied.
	// An entry may have no commands. The commands are immutable and may be kept.
	Apply(at Position, commands [][]byte)
	// Snapshot returns a consistent view of the state now: its position, a
	// function that writes it, and one that releases it.
	Snapshot() (Position, func(w io.Writer) error, func())
	// Flush makes all that is applied durable.
	Flush() error
	// Lead reports that this replica leads, and has applied all earlier entries.
	Lead(term uint64)
	// Follow reports that it no longer leads. The fate of its unapplied proposals is unknown.
	Follow()
}

// Config is what a Host needs.
type Config struct {
	Dir      string
	FS       vfs.FS // nil means the real file system
	Endpoint *rpc.Endpoint
	Clock    *clock.Clock
	Logger   *slog.Logger
	// Fatal ends the process after a failure of the disk.
	Fatal func(error)
	// Install durably and atomically replaces, or creates, a group's state.
	Install func(id GroupID, at Position, data io.Reader) (StateMachine, error)
	// LogEntries and LogBytes bound the log of each group. Zero means the default.
	LogEntries int
	LogBytes   int64
}

// ErrNotLeader reports a request that only the group's leader can serve.
var ErrNotLeader = errors.New("this replica does not lead its group")

// A Host runs the replicas of one node.
type Host struct{}

// A Group is this node's replica of one group.
type Group struct{}

// Open opens the node's log and starts answering its peers.
func Open(Config) (*Host, error) { return nil, errors.ErrUnsupported }

// Close stops every replica.
func (h *Host) Close() error { return errors.ErrUnsupported }

// Start runs a replica.
func (h *Host) Start(id GroupID, sm StateMachine) (*Group, error) { return nil, errors.ErrUnsupported }

// Group returns a replica, or nil.
func (h *Host) Group(id GroupID) *Group { return nil }

// Remove stops a replica and deletes its log.
func (h *Host) Remove(id GroupID) error { return errors.ErrUnsupported }

// Propose queues a command.
func (g *Group) Propose(term uint64, command []byte) {}

// ProposeLater queues a command that can wait.
func (g *Group) ProposeLater(term uint64, command []byte) {}

// Leader returns the node believed to lead, or 0.
func (g *Group) Leader() rpc.NodeID { return 0 }

// Campaign hints that this replica should lead.
func (g *Group) Campaign() {}

// Transfer hands leadership over.
func (g *Group) Transfer(ctx context.Context, to rpc.NodeID) error { return errors.ErrUnsupported }

// CaughtUp reports whether n is close to the end of the log.
func (g *Group) CaughtUp(n rpc.NodeID) bool { return false }

// AddVoter adds a replica on n.
func (g *Group) AddVoter(ctx context.Context, n rpc.NodeID) error { return errors.ErrUnsupported }

// RemovePeer removes the replica on n.
func (g *Group) RemovePeer(ctx context.Context, n rpc.NodeID) error { return errors.ErrUnsupported }
