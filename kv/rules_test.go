package kv_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/internal/testcluster"
	"github.com/spandreldb/spandrel/kv"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/txn"
)

// A rig is three nodes, of which the first leads the keys from a on. The last sends operations as a gateway would.
type rig struct {
	*testcluster.Cluster
	t *testing.T
}

func newRig(t *testing.T, adjust ...func(int, *node.Config)) rig {
	t.Parallel()
	r := rig{testcluster.New(t, 3, adjust...), t}
	r.Place([]byte("a"), 0)
	return r
}

func (r rig) now() clock.Timestamp { return r.DB(2).Now() }

func (r rig) do(op wire.Op, want error) {
	r.t.Helper()
	r.expect(r.Node(2).Store.Client().Do(r.t.Context(), op), want)
}

func (r rig) expect(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got error %v, want %v", err, want)
	}
}

// stalls checks that f does not end by itself. A slow machine can only make that more true.
func (r rig) stalls(f func(context.Context) error) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 50*time.Millisecond)
	defer cancel()
	r.expect(f(ctx), context.DeadlineExceeded)
}

func (r rig) waits(op wire.Op) {
	r.t.Helper()
	r.stalls(func(ctx context.Context) error { return r.Node(2).Store.Client().Do(ctx, op) })
}

// alone returns the only participant of a new attempt that writes keys.
func (r rig) alone(keys ...string) *wire.Prepare {
	now := r.now()
	p := &wire.Prepare{
		Participant: wire.Participant{Attempt: wire.Attempt{Gateway: 1, At: now}, Anchor: []byte(keys[0])},
		Owner:       lock.Owner{Node: r.Node(2).Cluster.Self(), Session: uint64(now), Txn: 1},
		Born:        now, Ceiling: now.Add(time.Hour), StaleAt: now.Add(time.Hour),
	}
	for _, key := range keys {
		p.Items = append(p.Items, wire.Item{Key: []byte(key), Value: []byte(key), Change: wire.Put})
	}
	return p
}

// part is alone for one of several participants, which stays prepared until it is resolved.
func (r rig) part(keys ...string) *wire.Prepare {
	p := r.alone(keys...)
	p.Anchors = [][]byte{p.Anchor, []byte("z")}
	return p
}

func getAt(key string, at clock.Timestamp) *wire.Get {
	return &wire.Get{Keys: [][]byte{[]byte(key)}, At: at}
}

func (r rig) reads(key string, at, want clock.Timestamp) {
	r.t.Helper()
	get := getAt(key, at)
	if r.do(get, nil); get.Values[0].Version != want {
		r.t.Fatalf("%s has version %d, want %d", key, get.Values[0].Version, want)
	}
}

func (r rig) logged(p *wire.Prepare, want clock.Timestamp) {
	r.t.Helper()
	inquire := &wire.Inquire{Participant: p.Participant}
	if r.do(inquire, nil); inquire.Stamp != want {
		r.t.Fatalf("%s has logged %d, want %d", p.Anchor, inquire.Stamp, want)
	}
}

// R1 and T9.
func TestANewLeaderWaitsOutTheLease(t *testing.T) {
	for name, write := range map[string]func(rig) clock.Timestamp{
		"commit": func(r rig) clock.Timestamp {
			var p *wire.Prepare
			r.Eventually("a commit succeeds", func() bool {
				p = r.alone("a1")
				return r.Node(2).Store.Client().Do(r.t.Context(), p) == nil
			})
			return p.Stamp
		},
		"load": func(r rig) clock.Timestamp {
			r.do(&wire.Load{Items: r.alone("a1").Items, Batch: 1}, nil)
			return r.now()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			before := r.now()
			r.Place([]byte("a"), 1)
			r.Isolate(1)
			if written, expiry := write(r), before.Add(time.Second); written <= expiry {
				t.Errorf("it wrote %v before the lease ran out", expiry.Sub(written))
			}
			old := r.Node(1).Store
			if err := old.Serve(t.Context(), 0, old.Redirect([]byte("a1")).Route.Range, getAt("a1", r.now())); err == nil {
				t.Error("the old leader served a read")
			}
		})
	}
}

// R1 and R3.
func TestHandoversAndSplitsCarryLocks(t *testing.T) {
	r := newRig(t)
	holder, other := r.DB(2).NewSession(), r.DB(2).NewSession()
	defer holder.Close()
	defer other.Close()
	keys, values := [][]byte{[]byte("a1"), []byte("a9")}, make([]txn.Value, 2)
	r.expect(holder.Begin(txn.Options{}).LockMany(t.Context(), keys, txn.ForUpdate, txn.Block, values), nil)
	for _, start := range []string{"a", "a5"} {
		r.Place([]byte(start), 1)
		for _, key := range keys {
			_, err := other.Begin(txn.Options{}).Lock(t.Context(), key, txn.ForShare, txn.NoWait)
			r.expect(err, txn.ErrLockUnavailable)
		}
	}
	holder.Close()
	r.expect(other.Begin(txn.Options{}).LockMany(t.Context(), keys, txn.ForUpdate, txn.NoWait, values), nil)
}

// R3 and T6.
func TestSplitsKeepParticipantsWhole(t *testing.T) {
	r := newRig(t)
	straddling, prepared, committed, refused := r.part("a1", "a6"), r.part("a7"), r.alone("a8"), r.part("a9")
	for _, p := range []*wire.Prepare{straddling, prepared, committed} {
		r.do(p, nil)
	}
	r.logged(refused, 0)
	r.stalls(func(ctx context.Context) error { return r.DB(0).SplitAt(ctx, []byte("a5")) })
	r.do(&wire.Resolve{Participant: straddling.Participant, CommitAt: straddling.Stamp}, nil)
	r.Place([]byte("a5"), 1)

	r.reads("a6", r.now(), straddling.Stamp)
	r.logged(prepared, prepared.Stamp)
	r.logged(committed, committed.Stamp)
	r.do(refused, wire.ErrTryAgain)
	r.do(r.alone("a1", "a6"), wire.ErrTryAgain)
	r.waits(getAt("a7", r.now()))
	r.expect(r.Node(0).Store.SplitAt(t.Context(), make([]byte, wire.MaxBoundary+1)), kv.ErrBoundary)
}

// T1, T4, T5 and C3.
func TestPrepares(t *testing.T) {
	r := newRig(t)
	older, p := r.part("a1"), r.part("a1")
	p.Guards = []wire.Guard{{Span: wire.Span{Start: []byte("a3"), End: []byte("a5")}}}
	r.do(p, nil)
	r.reads("a1", p.Stamp-1, 0)
	r.reads("a4", r.now(), 0)
	r.waits(getAt("a1", p.Stamp))
	r.waits(&wire.Scan{Span: txn.PrefixSpan([]byte("a")), At: p.Stamp, Limit: 1})

	r.do(r.part("a1"), wire.ErrTryAgain)
	r.do(r.part("a4"), wire.ErrTryAgain)
	r.waits(older)
	r.logged(older, 0)

	commitAt := r.now()
	r.do(&wire.Resolve{Participant: p.Participant, CommitAt: commitAt}, nil)
	r.reads("a1", commitAt-1, 0)
	r.reads("a1", commitAt, commitAt)
	r.logged(p, commitAt)

	late := r.alone("a2")
	late.Ceiling = r.now()
	r.do(late, wire.ErrTryAgain)
}

// T7.
func TestRecordsOutliveTheirLeader(t *testing.T) {
	r := newRig(t)
	prepared, committed, refused := r.part("a1"), r.alone("a2"), r.part("a3")
	r.do(prepared, nil)
	r.do(committed, nil)
	r.logged(refused, 0)
	r.do(refused, wire.ErrTryAgain)
	r.CutPower(0)
	r.logged(prepared, prepared.Stamp)
	r.logged(committed, committed.Stamp)
	r.do(refused, wire.ErrTryAgain)
	r.waits(getAt("a1", r.now()))
	r.do(&wire.Resolve{Participant: prepared.Participant}, nil)
	r.reads("a1", r.now(), 0)
}

func TestAPrepareThatCannotBeRecoveredHangsNobody(t *testing.T) {
	r := newRig(t)
	p := r.part("a1")
	p.Anchors[1], p.StaleAt = wire.Everything.End, 0 // No range answers for it.
	r.do(p, nil)
	r.do(getAt("a1", r.now()), wire.ErrUnavailable)
	r.do(r.alone("a1"), wire.ErrUnavailable)
}

// A leader that knows of no prepare may be deposed. Were it to answer from memory,
// the gateway would let the other participants forget an outcome that is still needed.
func TestResolveAnswersOnlyFromTheLog(t *testing.T) {
	r := newRig(t)
	p, commitAt := r.part("a1"), r.now()
	r.do(&wire.Resolve{Participant: p.Participant, CommitAt: commitAt}, nil)
	r.logged(p, commitAt)
}

func TestANodeCatchesUpBySnapshot(t *testing.T) {
	const logEntries = 8
	r := newRig(t, func(_ int, config *node.Config) { config.LogEntries = logEntries })
	r.Stop(1)
	prepared := r.part("b-prepared")
	r.do(prepared, nil)
	r.Place([]byte("b"), 0)
	var commits []*wire.Prepare
	for i := range 20 * logEntries {
		commits = append(commits, r.alone(fmt.Sprintf("%c%d", 'a'+i%2, i)))
		r.do(commits[i], nil)
	}
	r.Start(1)
	r.Place([]byte("a"), 1)
	r.Place([]byte("b"), 1)
	r.logged(prepared, prepared.Stamp)
	for _, p := range commits {
		r.reads(string(p.Anchor), r.now(), p.Stamp)
		r.logged(p, p.Stamp)
	}
}
