package txn_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/txn"
)

// A gatedConn sends nothing while its gate is locked.
type gatedConn struct {
	net.Conn
	gate *sync.RWMutex
}

func (c gatedConn) pass() { c.gate.RLock(); defer c.gate.RUnlock() }

func (c gatedConn) Write(p []byte) (int, error) { c.pass(); return c.Conn.Write(p) }

func (c gatedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.pass()
	return n, err
}

// An earlyWorld can hold a commit between its proposal and its quorum.
type earlyWorld struct {
	*world
	gate sync.RWMutex
}

func newEarlyWorld(t *testing.T) *earlyWorld {
	t.Parallel()
	w := new(earlyWorld)
	w.world = &world{t: t, Cluster: testcluster.New(t, 3, func(_ int, config *node.Config) {
		dial := config.Dial
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			if err != nil {
				return nil, err
			}
			return gatedConn{conn, &w.gate}, nil
		}
	})}
	return w
}

// readEarly returns a transaction that has appended "2" to the "1" of a commit which the closed gate holds
// back, and that commit's result. The gate closes links in under a second, so a slow machine needs several tries.
func (w *earlyWorld) readEarly() (*client, <-chan error) {
	for {
		w.Place([]byte("a"), 0)
		w.store("a=0")
		first, second := w.begin(0, committed), w.begin(0, committed)
		w.must(first.set("a=1 a2=1"))
		w.gate.Lock()
		done := start(first.commit)
		ctx, cancel := context.WithTimeout(w.t.Context(), 300*time.Millisecond)
		err := second.do(func() error {
			value, err := second.Lock(ctx, []byte("a"), txn.ForNoKeyUpdate, txn.Early)
			if err != nil || string(value.Data) != "1" {
				return errors.Join(err, errors.New("the first lock was lost"))
			}
			return second.Put(ctx, []byte("a"), []byte("12"))
		})
		if cancel(); err == nil {
			return second, done
		}
		w.gate.Unlock()
		second.Rollback()
		w.t.Log("trying again; the first commit ended with", <-done)
	}
}

func TestAWriterFollowsACommitThatIsNotYetDurable(t *testing.T) {
	w := newEarlyWorld(t)
	for {
		second, first := w.readEarly()
		done := start(second.commit)
		w.gate.Unlock()
		firstErr, secondErr := <-first, <-done
		if secondErr == nil {
			w.must(firstErr)
			w.holds(1, "a=12 a2=1")
			return
		}
		w.fails(secondErr, txn.ErrSerialization) // The gate was shut for too long.
	}
}

func TestNothingComesOfACommitThatWasReadEarlyAndLost(t *testing.T) {
	w := newEarlyWorld(t)
	ctx := t.Context()
	for name, use := range map[string]func(*client) error{
		"commit": (*client).commit,
		"read":   func(c *client) error { _, err := c.read("a"); return err },
		"scan": func(c *client) error {
			_, err := c.Scan(txn.PrefixSpan([]byte("a")), txn.ScanOptions{}).Next(ctx)
			return err
		},
		"error":     func(c *client) error { c.Reveal(); return c.Publish(ctx) },
		"savepoint": func(c *client) error { c.RollbackTo(txn.Savepoint{}); return c.commit() },
	} {
		for lost := false; !lost; {
			second, first := w.readEarly()
			w.Isolate(0)
			w.gate.Unlock()
			// An entry that was already on its way may yet commit. If not, the witness keeps its transaction from trying again.
			witness := w.begin(1, committed)
			value, err := witness.read("a")
			w.must(errors.Join(err, witness.setAndCommit("a2=x")))
			w.Reconnect(0)
			t.Log("the first commit ended with", <-first)
			if lost = string(value.Data) == "0"; lost {
				if err := use(second); !errors.Is(err, txn.ErrSerialization) {
					t.Errorf("%s: got %v", name, err)
				}
			}
			second.Rollback()
		}
	}
}
