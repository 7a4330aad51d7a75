package txn

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/internal/worker"
	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/route"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn/object"
)

// The calls between gateways. Package object has the numbers from 112.
const (
	methodSignal rpc.Method = 96 + iota
	methodEnded
	methodWaits
	methodSettled
)

// Config describes a gateway.
type Config struct {
	Cluster *system.Cluster
	Store   *kv.Store
	Clock   *clock.Clock
	Logger  *slog.Logger
	Memory  int64 // the node's, of which a load takes a share
	// CommitStep, if set, is called at each step of a commit on several ranges.
	CommitStep func(Step)
	// StageAt is the size, in bytes, from which a transaction stages its buffer (T8). Zero means the default.
	StageAt int
}

// DB is a node's gateway to the cluster's data. It is safe for concurrent use.
type DB struct {
	config  Config
	cluster *system.Cluster
	client  *route.Client
	objects *object.Manager
	gateway uint64 // names this run of the process

	ctx    context.Context // ends at Close
	cancel context.CancelCauseFunc
	tasks  sync.WaitGroup

	mu          sync.Mutex
	sessions    map[uint64]*Session
	unsettled   map[Timestamp]struct{} // attempts whose outcome some participant may not have logged
	signalFuncs []func([]byte)
}

// Open returns the gateway of a node. Give its BeforeServing to the cluster's Start.
func Open(config Config) *DB {
	config.StageAt = cmp.Or(config.StageAt, defaultStageAt)
	db := &DB{
		config: config, cluster: config.Cluster, client: config.Store.Client(), gateway: rand.Uint64(),
		sessions: map[uint64]*Session{}, unsettled: map[Timestamp]struct{}{},
	}
	db.ctx, db.cancel = context.WithCancelCause(context.Background())
	db.objects = object.NewManager(db.ctx, config.Cluster, config.Clock)
	db.cluster.Endpoint().Handle(methodSignal, func(req rpc.Request) { db.deliver(req.Body) })
	config.Store.WatchSnapshots(db.oldestNeeded)
	db.startJanitor()
	return db
}

// BeforeServing readies the gateway for a new spell of membership.
func (db *DB) BeforeServing(ctx context.Context, self system.Member) error {
	return db.objects.Join(ctx, self)
}

// Close stops the gateway's background work, and makes what its sessions still wait for fail.
func (db *DB) Close() {
	db.mu.Lock()
	db.cancel(errClosed)
	db.mu.Unlock()
	db.tasks.Wait()
}

// background runs f, unless the gateway is closed.
func (db *DB) background(f func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.ctx.Err() == nil {
		worker.Go(&db.tasks, f)
	}
}

// Now returns cluster time.
func (db *DB) Now() Timestamp { return db.config.Clock.Now() }

// NodeID returns this node's id.
func (db *DB) NodeID() uint32 { return uint32(db.cluster.Self()) }

// OnInvalidate has f called on this node whenever a strong object lock is about to be
// released, wherever its holder ran and however it ended. It is called with the zero
// Object, meaning all of them, when this node may have missed some. f must not block.
// Commit returns only after every member has made its calls.
func (db *DB) OnInvalidate(f func(Object)) { db.objects.OnInvalidate(f) }

// UniqueKeySize is the length of what AppendUniqueKey appends.
const UniqueKeySize = 12

// AppendUniqueKey appends bytes that no node ever produces again. They rise with time.
func (db *DB) AppendUniqueKey(dst []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(dst, uint64(db.Now())), db.NodeID())
}

func (db *DB) count(ctx context.Context, op *wire.Counter) (SequenceState, error) {
	err := db.client.Do(ctx, op)
	return op.State, err
}

// NextValue advances the counter under key. A new one yields seq.Start.
func (db *DB) NextValue(ctx context.Context, key []byte, seq Sequence) (int64, error) {
	state, err := db.count(ctx, &wire.Counter{Name: key, Action: wire.Advance, Sequence: seq})
	return state.Last, err
}

// SetValue sets the counter under key.
func (db *DB) SetValue(ctx context.Context, key []byte, state SequenceState) error {
	_, err := db.count(ctx, &wire.Counter{Name: key, Action: wire.Set, State: state})
	if errors.Is(err, wire.ErrUnknown) {
		return ErrOutcomeUnknown
	}
	return err
}

// LastValue reads the counter under key. A new one is at seq.Start, not called.
func (db *DB) LastValue(ctx context.Context, key []byte, seq Sequence) (SequenceState, error) {
	return db.count(ctx, &wire.Counter{Name: key, Action: wire.Peek, Sequence: seq})
}

// PeekCounter is LastValue that also says how many more values the counter can yield before it writes to the log.
func (db *DB) PeekCounter(ctx context.Context, key []byte, seq Sequence) (state SequenceState, left int64, err error) {
	op := &wire.Counter{Name: key, Action: wire.Peek, Sequence: seq}
	state, err = db.count(ctx, op)
	return state, op.Left, err
}

// Nodes lists the cluster's nodes.
func (db *DB) Nodes(ctx context.Context) ([]NodeInfo, error) { return db.config.Store.Nodes(ctx) }

// Ranges lists the ranges in key order.
func (db *DB) Ranges(ctx context.Context) ([]RangeInfo, error) { return db.config.Store.Ranges(ctx) }

// SplitAt makes a range begin at key.
func (db *DB) SplitAt(ctx context.Context, key []byte) error {
	return translate(db.config.Store.SplitAt(ctx, key))
}

// Scatter spreads over the nodes the leaders of the ranges that overlap span.
func (db *DB) Scatter(ctx context.Context, span Span) error {
	return translate(db.config.Store.Scatter(ctx, span))
}

// Unsplit merges the ranges that begin within span into their neighbours, as far as their sizes and rules allow.
func (db *DB) Unsplit(ctx context.Context, span Span) error {
	return translate(db.config.Store.Unsplit(ctx, span))
}

// Signal hands message to the OnSignal functions of every live node, this one too. It is best effort.
func (db *DB) Signal(message []byte) {
	for _, node := range db.cluster.Nodes() {
		db.cluster.Endpoint().Send(node.ID, methodSignal, message)
	}
}

// OnSignal has f called with each Signal. It must not block.
func (db *DB) OnSignal(f func(message []byte)) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.signalFuncs = append(db.signalFuncs, f)
}

func (db *DB) deliver(message []byte) {
	db.mu.Lock()
	funcs := db.signalFuncs
	db.mu.Unlock()
	for _, f := range funcs {
		f(message)
	}
}

// Run runs f in a transaction of its own and commits, retrying after conflicts. It is for the database's own work.
func (db *DB) Run(ctx context.Context, f func(*Txn) error) error {
	s := db.NewSession()
	defer s.Close()
	for retry := (route.Backoff{}); ; {
		t := s.Begin(Options{})
		err := t.Statement(ctx, func() error { return f(t) })
		if err == nil {
			err = t.Commit(ctx)
		}
		t.Rollback()
		if !errors.Is(err, ErrSerialization) && !errors.Is(err, ErrDeadlock) || retry.Wait(ctx) != nil {
			return err
		}
	}
}
