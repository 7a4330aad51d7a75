package demo

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/internal/node"
)

const (
	maxNodes   = 9
	nodeMemory = 256 << 20
	anyPort    = "127.0.0.1:0"
	// The data is about to be deleted, so a node has little reason to wait before it stops.
	stopTimeout = 300 * time.Millisecond
	// startPatience is how long a command waits for a node, which cannot serve without a majority.
	startPatience = 10 * time.Second
)

// A cluster is the demo's nodes. A node's number is its id, as they join one at a time.
type cluster struct {
	ctx    context.Context // ends the starts that are under way
	cancel context.CancelFunc
	dir    string
	base   node.Config

	mu      sync.Mutex // held by each change, since a signal may stop the demo during one
	members []*member
}

type member struct {
	config node.Config // with the ports that it keeps
	// started closes when the latest start has set node or err. It is nil while the member is stopped.
	started chan struct{}
	node    *node.Node
	err     error
}

func (c *cluster) url(m *member) string {
	return fmt.Sprintf("postgres://postgres:%s@%s/postgres", c.base.Password, m.config.Listen)
}

func (c *cluster) member(number int) (*member, error) {
	if number < 1 || number > len(c.members) {
		return nil, fmt.Errorf("the nodes are numbered 1 to %d", len(c.members))
	}
	return c.members[number-1], nil
}

// add starts one more node. If ctx ends first, that is called off.
func (c *cluster) add(ctx context.Context) (*member, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.members) == maxNodes {
		return nil, fmt.Errorf("a demo has 1 to %d nodes", maxNodes)
	}
	m := &member{config: c.base, started: make(chan struct{})}
	m.config.Data = filepath.Join(c.dir, fmt.Sprint(len(c.members)+1))
	for _, other := range c.members {
		m.config.Join = append(m.config.Join, other.config.Peer)
	}
	if m.node, m.err = node.Start(ctx, m.config); m.err != nil {
		return nil, m.err
	}
	close(m.started)
	m.config.Listen, m.config.Peer, m.config.HTTP = m.node.SQLAddress(), m.node.PeerAddress(), m.node.HTTPAddress()
	c.members = append(c.members, m)
	return m, nil
}

var errWaiting = errors.New(`it is waiting for a majority of the cluster: \start another node`)

func (c *cluster) start(ctx context.Context, number int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, err := c.member(number)
	if err != nil {
		return err
	}
	if m.started != nil {
		return fmt.Errorf("node %d is not stopped", number)
	}
	started := make(chan struct{})
	m.started = started
	go func() {
		defer close(started)
		m.node, m.err = node.Start(c.ctx, m.config)
	}()
	select {
	case <-started:
		if m.err != nil {
			m.started = nil
		}
		return m.err
	case <-ctx.Done():
	case <-time.After(startPatience):
	}
	return errWaiting
}

// crash stops a node with no time to hand anything over.
func (c *cluster) crash(number int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, err := c.member(number)
	if err != nil {
		return err
	}
	if m.started == nil {
		return fmt.Errorf("node %d is already stopped", number)
	}
	select {
	case <-m.started:
		return m.stop(0)
	default:
		return errWaiting
	}
}

func (m *member) stop(patience time.Duration) error {
	if m.started == nil {
		return nil
	}
	<-m.started
	if m.started = nil; m.err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return m.node.Stop(ctx)
}

func (c *cluster) stopAll() (err error) {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range slices.Backward(c.members) {
		err = errors.Join(err, m.stop(stopTimeout))
	}
	return err
}
