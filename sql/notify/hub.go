// Package notify carries LISTEN and NOTIFY across the cluster.
//
// A transaction's notifications are one row of the store, so they commit with it. A signal then
// has each node that has listeners read the recent rows. Signals may be lost; rows are not.
//
// Invariants:
//   - 1: a listener gets what was committed after it began to listen, once, and nothing that was rolled back.
//   - 2: it gets them in commit order, unless a commit took longer than usualDelay.
//   - 3: a node with no listeners, that has sent nothing lately, does no work.
package notify

import (
	"cmp"
	"context"
	"encoding/binary"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/txn"
)

const (
	keyPrefix     = 0x03
	formatVersion = 1

	// A row's key holds the time at which it was written, a little before its commit. So a read
	// goes back usualDelay before the last one, or as far as a signal says that it must.
	usualDelay = 100 * time.Millisecond
	// Every sweepInterval a read goes back longestDelay, for rows whose signal was lost.
	sweepInterval = 5 * time.Second
	longestDelay  = 30 * time.Second
	retention     = 2 * time.Minute
)

// A Notification is one message to a channel.
type Notification struct {
	Process          uint32
	Channel, Payload string
}

func timeKey(at txn.Timestamp) []byte {
	return binary.BigEndian.AppendUint64([]byte{keyPrefix}, uint64(max(0, at)))
}

// A Hub serves the sessions of one node. It is safe for concurrent use.
type Hub struct {
	db     *txn.DB
	logger *slog.Logger
	signal func(hint []byte)

	wake    chan struct{}
	sent    atomic.Bool // there may be rows to delete
	stop    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	listeners map[topic]map[*Mailbox]txn.Timestamp // since when each has listened
	from      txn.Timestamp                        // where the next read begins

	reading sync.Mutex
	seen    map[string]txn.Timestamp // the keys that were delivered lately, and their versions
}

type topic struct {
	database uint32
	channel  string
}

// NewHub starts a hub. What it passes to signal must reach Signaled on every node.
func NewHub(db *txn.DB, logger *slog.Logger, signal func(hint []byte)) *Hub {
	ctx, stop := context.WithCancel(context.Background())
	h := &Hub{
		db: db, logger: logger, signal: signal, wake: make(chan struct{}, 1), stop: stop,
		listeners: map[topic]map[*Mailbox]txn.Timestamp{}, seen: map[string]txn.Timestamp{},
	}
	h.running.Go(func() { h.run(ctx) })
	return h
}

// Close stops the hub.
func (h *Hub) Close() {
	h.stop()
	h.running.Wait()
}

// Signaled reads the hint of a commit on any node. It does not block.
func (h *Hub) Signaled(hint *codec.Reader) { h.lookBack(txn.Timestamp(hint.Uint())) }

func (h *Hub) lookBack(to txn.Timestamp) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.listeners) > 0 {
		h.from = min(h.from, to)
		h.poke()
	}
}

func (h *Hub) ago(d time.Duration) txn.Timestamp { return h.db.Now() - txn.Timestamp(d) }

func (h *Hub) poke() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

func (h *Hub) run(ctx context.Context) {
	var sweep, collect <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.wake:
		case <-sweep:
			sweep = nil
			h.lookBack(h.ago(longestDelay))
			h.forget()
		case <-collect:
			collect = nil
			h.report(ctx, h.collect(ctx))
		}
		listening, err := h.read(ctx)
		if h.report(ctx, err); listening && sweep == nil {
			sweep = time.After(sweepInterval)
		}
		if h.sent.Load() && collect == nil {
			collect = time.After(retention / 2)
		}
	}
}

func (h *Hub) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		h.logger.Warn("cannot reach the stored notifications", "error", err)
	}
}

func scan(ctx context.Context, tx *txn.Txn, span txn.Span) (all []txn.Pair, err error) {
	for it := tx.Scan(span, txn.ScanOptions{}); ; {
		pairs, err := it.Next(ctx)
		if len(pairs) == 0 || err != nil {
			return all, err
		}
		all = append(all, pairs...)
	}
}

// read delivers the rows that are new, if there is anyone to deliver them to.
func (h *Hub) read(ctx context.Context) (listening bool, err error) {
	h.reading.Lock()
	defer h.reading.Unlock()
	h.mu.Lock()
	from, listening := max(h.from, h.ago(retention)), len(h.listeners) > 0
	h.from = h.ago(usualDelay)
	h.mu.Unlock()
	if !listening {
		clear(h.seen)
		return false, nil
	}
	var rows []txn.Pair
	err = h.db.Run(ctx, func(tx *txn.Txn) (err error) {
		rows, err = scan(ctx, tx, txn.Span{Start: timeKey(from), End: []byte{keyPrefix + 1}})
		return err
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.from = min(h.from, from)
		return true, err
	}
	rows = slices.DeleteFunc(rows, func(row txn.Pair) bool { return h.seen[string(row.Key)] != 0 })
	slices.SortStableFunc(rows, func(a, b txn.Pair) int { return cmp.Compare(a.Version, b.Version) })
	for _, row := range rows {
		h.seen[string(row.Key)] = row.Version
		err = cmp.Or(err, h.deliver(row))
	}
	return true, err
}

func (h *Hub) deliver(row txn.Pair) error {
	in := codec.NewReader(row.Value)
	in.Version(formatVersion)
	database, process := uint32(in.Uint()), uint32(in.Uint())
	for in.Len() > 0 && in.Err() == nil {
		n := Notification{process, in.Text(), in.Text()}
		for m, since := range h.listeners[topic{database, n.Channel}] {
			if row.Version > since {
				m.receive(n)
			}
		}
	}
	return in.Err()
}

// forget drops the keys that no read goes back to.
func (h *Hub) forget() {
	h.reading.Lock()
	defer h.reading.Unlock()
	horizon := h.ago(retention)
	maps.DeleteFunc(h.seen, func(_ string, version txn.Timestamp) bool { return version < horizon })
}

// collect deletes the rows that no read goes back to.
func (h *Hub) collect(ctx context.Context) error {
	h.sent.Store(false)
	return h.db.Run(ctx, func(tx *txn.Txn) error {
		rows, err := scan(ctx, tx, txn.PrefixSpan([]byte{keyPrefix}))
		horizon := h.ago(retention)
		for _, row := range rows {
			if row.Version >= horizon {
				h.sent.Store(true)
			} else if err == nil {
				err = tx.Delete(ctx, row.Key)
			}
		}
		return err
	})
}
