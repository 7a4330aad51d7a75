package system

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

const (
	// checkWait is how long a resuming node waits for the addresses that it was
	// told to join. They may reveal a wrong folder, or a node that has moved.
	checkWait = 300 * time.Millisecond
	// seekEvery is how often it asks them again while it is cut off.
	seekEvery = time.Second
	// reportJoinAfter spaces out the reports of a join that is not answered.
	reportJoinAfter = 2 * time.Second
)

// establish settles c.identity and c.book, and counts this start. Each outcome
// is one write, so a crash leaves a folder that the same command starts.
func (c *Cluster) establish(ctx context.Context) (err error) {
	for _, address := range c.config.Join {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("an address to join must be HOST:PORT: %w", err)
		}
	}
	var used bool
	if c.identity, used, err = load(c.folder, keyIdentity, readIdentity); err != nil {
		return err
	}
	if !used {
		c.identity.token = rand.Text()
	}
	if c.Self() == 0 {
		// A new node must not take over ranges that an emptied node file left behind.
		if err := checkUnused(c.config.Dir); err != nil {
			return err
		}
	}
	if err := c.adoptKeys(&c.identity, c.config.ClusterKey); err != nil {
		return err
	}
	values := map[string][]byte{}
	switch {
	case c.Self() != 0:
		err = c.resume(ctx)
	case len(c.config.Join) > 0:
		err = c.join(ctx)
	default:
		values[keyState] = c.found().append(nil)
	}
	if err != nil {
		return err
	}
	c.identity.starts++
	values[keyIdentity], values[keyBook] = c.identity.append(nil), c.book.append(nil)
	return c.folder.save(values)
}

func (c *Cluster) found() state {
	c.identity.node, c.identity.cluster = founder, strings.ToLower(rand.Text()[:12])
	c.identity.founding = true
	c.config.Clock.Observe(clock.At(c.config.Clock.Wall()))
	s := foundingState(c.identity.token, c.record)
	c.book = s.book
	return s
}

func (c *Cluster) resume(ctx context.Context) (err error) {
	if c.book, _, err = load(c.folder, keyBook, readBook); err != nil || len(c.config.Join) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	answer, err := c.askAny(ctx, nil, false)
	if errors.As(err, new(rpc.Refusal)) {
		return fmt.Errorf("data folder %s holds node %d: %w", c.config.Dir, c.Self(), err)
	}
	r := codec.NewReader(answer)
	if n := readNode(r); r.Err() == nil && int(n.ID) <= len(c.book.nodes) {
		c.book.nodes[n.ID-1] = n
	}
	return nil
}

// seek asks again who listens at the addresses to join. If the others have all moved, nothing else leads to them.
func (c *Cluster) seek(ctx context.Context) error {
	if answer, err := c.askAny(ctx, nil, false); err == nil {
		r := codec.NewReader(answer)
		if n := readNode(r); r.Err() == nil {
			c.endpoint.SetPeer(n.ID, n.PeerAddress)
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, seekEvery, ErrNoQuorum)
	defer cancel()
	return c.await(ctx, c.quorumInSight)
}

func (c *Cluster) join(ctx context.Context) error {
	// The token must outlive a crash, or the cluster would be left with an id that nobody has.
	if err := c.folder.save(map[string][]byte{keyIdentity: c.identity.append(nil)}); err != nil {
		return err
	}
	answer, err := c.askAny(ctx, c.record.append(codec.AppendBytes(nil, c.identity.token)), true)
	if err != nil {
		return fmt.Errorf("cannot join the cluster: %w", err)
	}
	r := codec.NewReader(answer)
	c.identity.cluster, c.identity.node, c.book = r.Text(), rpc.NodeID(r.Uint()), readBook(r)
	return r.Err()
}

// askAny asks all addresses to join at once, and returns the first answer or
// refusal. If persistent, it repeats the question after any other failure.
func (c *Cluster) askAny(ctx context.Context, question []byte, persistent bool) ([]byte, error) {
	type outcome struct {
		answer []byte
		err    error
	}
	outcomes := make(chan outcome, len(c.config.Join))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var askers sync.WaitGroup
	for _, address := range c.config.Join {
		askers.Go(func() {
			var retry backoff
			report := time.Now().Add(reportJoinAfter)
			for {
				answer, err := rpc.Ask(ctx, c.config.Dial, address, c.config.ClusterKey, c.identity.cluster, question)
				if errors.As(err, new(rpc.Refusal)) {
					err = fmt.Errorf("%s refuses: %w", address, err)
				} else if err != nil {
					if !persistent || !retry.sleep(ctx) {
						return
					}
					if time.Now().After(report) {
						c.config.Logger.Warn("still trying to join", "address", address, "error", err)
						report = time.Now().Add(complainAfter)
					}
					continue
				}
				outcomes <- outcome{answer, err}
				cancel()
				return
			}
		})
	}
	askers.Wait()
	if len(outcomes) == 0 {
		return nil, cmp.Or(ctx.Err(), rpc.ErrUnreachable)
	}
	first := <-outcomes
	return first.answer, first.err
}

// admit answers a node that asks to join. An empty question asks who listens here.
func (c *Cluster) admit(ctx context.Context, question []byte) ([]byte, error) {
	if len(question) == 0 {
		return c.record.append(nil), nil
	}
	r := codec.NewReader(question)
	token, node := r.Text(), readNode(r)
	if r.Err() != nil {
		return nil, r.Err()
	}
	idAndBook, err := c.submit(ctx, enrolCommand(token, node))
	return append(codec.AppendBytes(nil, c.identity.cluster), idAndBook...), err
}
