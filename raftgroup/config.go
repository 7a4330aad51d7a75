package raftgroup

import (
	"errors"
	"io"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// A StateMachine is the replicated state of one group. Its methods must not wait
// for the group. They never overlap, except for Flush and a snapshot's two functions.
type StateMachine interface {
	// Applied returns the position of the state. It is called once, before the others.
	Applied() Position
	// Apply applies one committed entry, in order, and never one at or below Applied.
	// The clock has observed the leader's. An entry may have no commands. They are
	// immutable and may be kept. Indexes may be skipped before a large command. A
	// failure inside must end the process.
	Apply(at Position, commands [][]byte)
	// Snapshot returns a consistent view of the state now: its position, a
	// function that writes it, and one that releases it.
	Snapshot() (Position, func(w io.Writer) error, func())
	// Flush makes the state durable, at least up to an index that it has applied.
	Flush(index uint64) error
	// Lead reports that this replica leads, and has applied all earlier entries.
	// It may come before Host.Start has returned.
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
	Logger   *slog.Logger // nil means silence
	// Fatal ends the process after a failure of the disk. If it is nil or returns, the host panics.
	Fatal func(error)
	// Install durably and atomically replaces, or creates, a group's state. The host has
	// stopped any old replica, and starts the result. After an error nothing must have
	// changed: the old replica resumes, and the leader tries again later.
	Install func(id GroupID, at Position, data io.Reader) (StateMachine, error)
	// A group's log is cut by half when it passes LogEntries or LogBytes. Zero means
	// 100,000 entries and 64 MiB.
	LogEntries int
	LogBytes   int64
	// SnapshotRate, if set, returns how many bytes of snapshots the node may send in a second.
	SnapshotRate func() int64
}

// MaxCommand is the size of the largest command. Proposing a larger one ends the term.
const MaxCommand = 512 << 20

var (
	// ErrNotLeader reports a request that only the group's leader can serve.
	ErrNotLeader = errors.New("this replica does not lead its group")
	// ErrStarted reports a second Start of one group.
	ErrStarted = errors.New("the group is already running")
	// ErrRemoved reports a Start of a replica that Remove has ended.
	ErrRemoved = errors.New("the replica was removed")
	// ErrClosed reports the use of a closed Host.
	ErrClosed = errors.New("the Raft host is closed")
)
