package txn_test

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/txn"
)

var (
	seeds     = flag.Uint64("seeds", 1, "how many schedules of faults to run")
	firstSeed = flag.Uint64("seed", 1, "the first of them")
)

const (
	accounts = 12
	// logEntries is so few that a node which misses a round of transfers needs snapshots.
	logEntries, round = 16, 100
)

// A bank moves one unit at a time between accounts that start at zero. Each
// transfer also writes a receipt, beside its first account, that names the two.
type bank struct {
	*testcluster.Cluster
	t        *testing.T
	random   *rand.Rand
	branches [3]*branch

	serial, commits atomic.Int64
	lastReceipt     atomic.Pointer[[]byte]
	told            sync.Map // from a receipt's key to whether it committed, if the client knows
}

// A branch is the clients of one run of a node.
type branch struct {
	close   context.CancelFunc
	clients sync.WaitGroup
}

func accountKey(i int) []byte { return []byte{'a' + byte(i)} }

var allAccounts = txn.Span{Start: accountKey(0), End: accountKey(accounts)}

func balanceOf(data []byte) int64 {
	balance, _ := binary.Varint(data)
	return balance
}

func (b *bank) open(i int) {
	ctx, cancel := context.WithCancel(b.t.Context())
	b.branches[i] = &branch{close: cancel}
	for range 2 {
		random, session := rand.New(rand.NewPCG(b.random.Uint64(), 0)), b.DB(i).NewSession()
		b.branches[i].clients.Go(func() {
			defer session.Close()
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				options := txn.Options{Isolation: txn.Isolation(random.IntN(3)), Optimistic: random.IntN(8) == 0}
				var err error
				if tx := session.Begin(options); random.IntN(4) == 0 {
					err = b.audit(ctx, tx)
				} else {
					err = b.transfer(ctx, tx, random.IntN(accounts), random.IntN(accounts))
				}
				session.Begin(options).Rollback()
				if ctx.Err() == nil && !expected(err) {
					b.t.Errorf("node %d: %v", i, err)
				}
			}
		})
	}
}

func expected(err error) bool {
	return err == nil || errors.Is(err, txn.ErrSerialization) || errors.Is(err, txn.ErrDeadlock) ||
		errors.Is(err, txn.ErrUnavailable) || errors.Is(err, txn.ErrOutcomeUnknown)
}

func (b *bank) transfer(ctx context.Context, tx *txn.Txn, from, to int) error {
	receipt := fmt.Appendf(accountKey(from), "/%d", b.serial.Add(1))
	add := func(account int, amount int64) error {
		return tx.Statement(ctx, func() error {
			old, err := tx.Lock(ctx, accountKey(account), txn.ForNoKeyUpdate, txn.Block)
			if err != nil {
				return err
			}
			return tx.Put(ctx, accountKey(account), binary.AppendVarint(nil, balanceOf(old.Data)+amount))
		})
	}
	err := errors.Join(tx.Put(ctx, receipt, []byte{byte(from), byte(to)}), add(from, -1))
	if err == nil {
		err = add(to, 1)
	}
	if err == nil {
		err = tx.Commit(ctx)
	}
	// A node runs on for a moment after its power is cut, and nobody would hear it.
	if ctx.Err() == nil && !errors.Is(err, txn.ErrOutcomeUnknown) {
		if b.told.Store(string(receipt), err == nil); err == nil {
			b.lastReceipt.Store(&receipt)
			b.commits.Add(1)
		}
	}
	return err
}

// audit checks that one snapshot adds up, and holds the last transfer that was acknowledged before it.
func (b *bank) audit(ctx context.Context, tx *txn.Txn) error {
	keys := [][]byte{}
	for i := range accounts {
		keys = append(keys, accountKey(i))
	}
	if receipt := b.lastReceipt.Load(); receipt != nil {
		keys = append(keys, *receipt)
	}
	values := make([]txn.Value, len(keys))
	if err := tx.GetMany(ctx, keys, values); err != nil {
		return err
	}
	var sum int64
	for _, value := range values[:accounts] {
		sum += balanceOf(value.Data)
	}
	if sum != 0 {
		return fmt.Errorf("the accounts add up to %d", sum)
	}
	if len(keys) > accounts && !values[accounts].Found {
		return fmt.Errorf("a stale read missed %s", keys[accounts])
	}
	return tx.Commit(ctx)
}

func (b *bank) awaitRound() {
	goal := b.commits.Load() + round
	b.Eventually("transfers commit", func() bool { return b.commits.Load() >= goal })
}

func (b *bank) cutPower(nodes ...int) {
	for _, i := range nodes {
		b.branches[i].close()
	}
	b.CutPower(nodes...)
	for _, i := range nodes {
		b.branches[i].clients.Wait()
	}
}

func (b *bank) restart(nodes ...int) {
	for _, i := range nodes {
		b.Start(i)
		b.open(i)
	}
}

func (b *bank) split(i int) {
	at := accountKey(b.random.IntN(accounts))
	if b.random.IntN(2) == 0 {
		at = append(at, "/5"...)
	}
	b.Eventually("the range splits", func() bool { return b.DB(i).SplitAt(b.t.Context(), at) == nil })
}

func (b *bank) scatter(i int) {
	b.Eventually("the ranges scatter", func() bool { return b.DB(i).Scatter(b.t.Context(), allAccounts) == nil })
}

// verify reads all through one node, which is made to lead it, and compares it with what the clients were told.
func (b *bank) verify(i int) {
	ranges, err := b.DB(i).Ranges(b.t.Context())
	if err != nil {
		b.t.Fatal(err)
	}
	for _, r := range ranges {
		b.Place(r.Span.Start, i)
	}
	var pairs []txn.Pair
	b.Eventually("the accounts can be read", func() bool {
		return nil == b.DB(i).Run(b.t.Context(), func(tx *txn.Txn) (err error) {
			pairs, err = drain(b.t, tx.Scan(allAccounts, txn.ScanOptions{}))
			return err
		})
	})
	var balances, receipted [accounts]int64
	found := map[string]bool{}
	for _, pair := range pairs {
		if found[string(pair.Key)] = true; len(pair.Key) == 1 {
			balances[pair.Key[0]-'a'] = balanceOf(pair.Value)
		} else {
			receipted[pair.Value[0]]--
			receipted[pair.Value[1]]++
		}
	}
	if balances != receipted {
		b.t.Errorf("node %d has balances %v, and receipts for %v", i, balances, receipted)
	}
	for receipt, committed := range b.told.Range {
		if found[receipt.(string)] != committed {
			b.t.Errorf("node %d disagrees with the client of %s, who was told committed=%v", i, receipt, committed)
		}
	}
}

// A seed fixes the faults, but not the timing of goroutines.
func TestTransfersUnderFaults(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			b := &bank{t: t, random: rand.New(rand.NewPCG(seed, 0))}
			b.Cluster = testcluster.New(t, 3, func(_ int, config *node.Config) { config.LogEntries = logEntries })
			closeBranches := func() {
				for _, branch := range b.branches {
					branch.close()
					branch.clients.Wait()
				}
			}
			for i := range 3 {
				b.open(i)
			}
			defer closeBranches()
			b.split(0)
			b.runFaults()
			closeBranches()
			for i := range 3 {
				b.verify(i)
			}
		})
	}
}

func (b *bank) runFaults() {
	faults := []func(i int){
		b.split, b.split, b.scatter,
		func(i int) {
			b.Isolate(i)
			b.awaitRound()
			b.Reconnect(i)
		},
		func(i int) {
			b.branches[i].close()
			b.branches[i].clients.Wait()
			b.Stop(i)
			b.awaitRound()
			b.restart(i)
		},
		func(i int) {
			b.cutPower(i)
			b.split((i + 1) % 3)
			b.awaitRound()
			b.restart(i)
		},
		func(int) {
			b.cutPower(0, 1, 2)
			b.restart(0, 1, 2)
		},
	}
	for _, next := range b.random.Perm(len(faults)) {
		b.awaitRound()
		faults[next](b.random.IntN(3))
	}
	b.awaitRound()
}
