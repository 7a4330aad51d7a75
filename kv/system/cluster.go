// Package system makes a node part of a cluster. It keeps the node's identity,
// founds or joins, and runs the system range, which holds the members, the
// nodes' addresses and the directory of ranges. It drives a clock.Keeper, and
// so provides snapshots and commit waits.
//
// Invariants:
//   - 1: a folder belongs to one node of one cluster, and to one process at a time.
//   - 2: each start of a node uses greater epochs than all earlier ones.
//   - 3: nothing here needs a snapshot or a commit wait, so a cold start is not circular.
package system

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup"
)

const (
	// Group is the system range.
	Group raftgroup.GroupID = 1
	// FirstRange is the range that holds all keys when a cluster is founded.
	FirstRange raftgroup.GroupID = 2
	// MinKeyLength is the length of the shortest cluster key.
	MinKeyLength = 32

	founder rpc.NodeID = 1
)

const (
	methodGossip rpc.Method = 32 + iota
	methodBook
	methodProbe
	methodEcho
	methodCommand
	methodLookup
)

// ErrNoQuorum reports that the system range did not answer in time, or that
// this node could not get a lease from it.
var ErrNoQuorum = errors.New("this node cannot reach a majority of the cluster")

// Config describes a node.
type Config struct {
	Dir        string
	Listen     string // for other nodes
	Advertise  string // where they dial; empty means Listen
	SQLAddress string
	Locality   string
	ClusterKey string
	Join       []string // peer addresses of members; none founds a cluster in an empty Dir
	Clock      *clock.Clock
	MaxOffset  time.Duration // between any two nodes' wall clocks; zero assumes nothing
	Logger     *slog.Logger
	Dial       rpc.Dialer    // nil means TCP
	Lenience   time.Duration // as in rpc.Config
}

// A Cluster is a node's view of its cluster. It is safe for concurrent use.
type Cluster struct {
	config   Config
	folder   *folder
	identity identity
	record   Node // what the address book should say of this node
	endpoint *rpc.Endpoint
	host     atomic.Pointer[raftgroup.Host]

	removed chan struct{}
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	saving  sync.Mutex // orders writes of the system range's state; taken before mu

	mu       sync.Mutex // guards what follows, and the keeper's exclusive calls
	keeper   *clock.Keeper
	book     book
	replica  *replica
	shedding bool          // the replica is being deleted; changed under saving too
	term     uint64        // in which this node leads the system range, or zero
	pending  []rpc.Request // one for each proposal of this term that is not applied yet
	probed   clock.Timestamp
	lapsed   []Member // not reported yet
	watchers []func(Member)
	// changed fires on any news but a tighter bound, tightened on that too.
	changed, tightened signal
}

// Open claims the folder, listens for other nodes, and founds, joins or resumes.
// Joining is retried until a member answers or ctx ends.
func Open(ctx context.Context, config Config) (_ *Cluster, err error) {
	if err := checkKeyLengths(config.ClusterKey); err != nil {
		return nil, err
	}
	c := &Cluster{config: config, removed: make(chan struct{})}
	if c.folder, err = openFolder(config.Dir); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot listen for other nodes: %w", err), c.folder.close())
	}
	if err := c.open(ctx, listener); err != nil {
		return nil, errors.Join(err, listener.Close(), c.folder.close())
	}
	return c, nil
}

func (c *Cluster) open(ctx context.Context, listener net.Listener) (err error) {
	c.record = Node{SQLAddress: c.config.SQLAddress, Locality: c.config.Locality}
	if c.record.PeerAddress, err = advertised(c.config.Advertise, listener.Addr().String()); err != nil {
		return err
	}
	if err := c.establish(ctx); err != nil {
		return err
	}
	if c.book.duty(c.Self()) == Removed {
		return fmt.Errorf("data folder %s holds node %d, which was removed from its cluster", c.config.Dir, c.Self())
	}
	c.record.ID = c.identity.node
	// A start gets 2^32 epochs to itself.
	c.keeper = clock.NewKeeper(c.config.Clock, Member{Node: c.Self(), Epoch: c.identity.starts << 32})
	c.keeper.TrustWalls(c.config.MaxOffset)
	c.endpoint, err = rpc.New(rpc.Config{
		Self: c.Self(), Cluster: c.identity.cluster, Key: c.config.ClusterKey, Address: c.record.PeerAddress,
		Clock: c.config.Clock, Logger: c.config.Logger, Dial: c.config.Dial, Lenience: c.config.Lenience, Heard: c.heard, Answer: c.admit,
	})
	if err != nil {
		return err
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.endpoint.Handle(methodGossip, c.handleGossip)
	c.endpoint.Handle(methodBook, c.handleBook)
	c.endpoint.Handle(methodProbe, func(r rpc.Request) { c.endpoint.Send(r.From, methodEcho, nil) })
	c.endpoint.Handle(methodCommand, c.handleCommand)
	c.endpoint.Handle(methodLookup, c.handleLookup)
	c.endpoint.Watch(func(rpc.NodeID, bool) { c.update(c.gossip) })
	// The first link can bring a newer book at once.
	c.mu.Lock()
	for _, n := range c.book.nodes {
		if c.book.duty(n.ID) != Removed {
			c.endpoint.SetPeer(n.ID, n.PeerAddress)
		}
	}
	c.mu.Unlock()
	c.endpoint.Serve(listener)
	return nil
}

func advertised(given, listening string) (string, error) {
	if given != "" {
		if _, _, err := net.SplitHostPort(given); err != nil {
			return "", fmt.Errorf("the advertised address must be HOST:PORT: %w", err)
		}
		return given, nil
	}
	host, port, err := net.SplitHostPort(listening)
	if err == nil && net.ParseIP(host).IsUnspecified() {
		host, err = os.Hostname()
	}
	return net.JoinHostPort(host, port), err
}

// Start runs this node's replica of the system range, if it has one, and seeks
// a lease. It does not wait for a quorum.
//
// beforeServing runs each time the node has been counted in as a new member,
// before it takes any snapshot. It is retried until it succeeds.
func (c *Cluster) Start(host *raftgroup.Host, beforeServing func(context.Context, Member) error) error {
	// An Install waits here, so that the stored state cannot replace a newer one.
	c.saving.Lock()
	defer c.saving.Unlock()
	c.host.Store(host)
	stored, found, err := load(c.folder, keyState, readState)
	if err != nil {
		return err
	}
	if found {
		if err := c.startReplica(host, stored); err != nil {
			return fmt.Errorf("starting the system range: %w", err)
		}
	}
	c.running.Go(c.beat)
	c.reportLapses()
	c.serveWhenAdmitted(beforeServing)
	c.keep("record this node's addresses", c.unregistered, c.register)
	c.keep("reach a majority through the addresses to join", func() bool { return len(c.config.Join) > 0 && !c.quorumInSight() }, c.seek)
	c.growVoters()
	c.keep("delete the replica of the system range", func() bool { return c.shedding || c.leftOut() }, c.shedReplica)
	c.watchForRemoval()
	c.saveBooks()
	return nil
}

// Close stops all work and unlocks the folder. Close the host first. Without
// Leave, the others see a crash.
func (c *Cluster) Close() error {
	c.stop()
	c.endpoint.Close()
	c.running.Wait()
	return c.folder.close()
}

// Endpoint returns this node's links to the others.
func (c *Cluster) Endpoint() *rpc.Endpoint { return c.endpoint }

// Self returns this node's id.
func (c *Cluster) Self() rpc.NodeID { return c.identity.node }

// Founder reports whether this node founded the cluster, now or earlier.
func (c *Cluster) Founder() bool { return c.Self() == founder }

// Founding reports whether this node is still to make the first range. The founder's
// replicas can all move away, so having none does not tell.
func (c *Cluster) Founding() bool { return c.identity.founding }

// NoteFounded ends Founding for good.
func (c *Cluster) NoteFounded() error {
	if !c.identity.founding {
		return nil
	}
	c.identity.founding = false
	return c.folder.save(map[string][]byte{keyIdentity: c.identity.append(nil)})
}

// PeerAddress returns where other nodes dial this one.
func (c *Cluster) PeerAddress() string { return c.record.PeerAddress }
