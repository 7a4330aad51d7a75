package txn

import (
	"bytes"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/kv/wire"
)

// A Delta is what one commit did to one key.
type Delta = wire.Delta

// Changes calls f with what the commits after from, and up to to, did to the keys of spans, whose values must
// never be empty. The order is that of the keys. The rules for the times are those of History.
func (t *Txn) Changes(ctx context.Context, spans []Span, from, to Timestamp, f func([]Delta) error) error {
	if err := t.reachBack(ctx, from, to); err != nil {
		return err
	}
	// As a rule a range has one page or none, so the first pages of several are asked for at once.
	const atOnce = 16
	for spans = wire.Union(slices.Clone(spans)); len(spans) > 0; {
		var ops []*wire.Changes
		for len(spans) > 0 && len(ops) < atOnce {
			known, err := t.db.client.Locate(ctx, spans[0].Start)
			if err != nil {
				return translate(err)
			}
			ops = append(ops, &wire.Changes{Spans: clip(spans, known), Start: spans[0].Start, From: from, To: to})
			if spans = (Span{Start: known.End, End: wire.Everything.End}).Overlapping(spans); len(spans) > 0 && known.Contains(spans[0].Start) {
				spans[0].Start = known.End
			}
		}
		var first errgroup.Group
		for _, op := range ops {
			first.Go(func() error { return t.db.client.Do(ctx, op) })
		}
		err := first.Wait()
		for i := 0; i < len(ops) && err == nil; i++ {
			err = t.db.finishChanges(ctx, ops[i], f)
		}
		if err != nil {
			return translate(err)
		}
	}
	return nil
}

// clip returns the parts of rising spans that lie within another.
func clip(spans []Span, within Span) (parts []Span) {
	for _, span := range within.Overlapping(spans) {
		parts = append(parts, span.Intersect(within))
	}
	return parts
}

// finishChanges hands f the page that op has, and those that follow it.
func (db *DB) finishChanges(ctx context.Context, op *wire.Changes, f func([]Delta) error) error {
	for {
		op.Spans = clip(op.Spans, Span{Start: op.Next, End: wire.Everything.End})
		if err := f(op.Found); err != nil || len(op.Spans) == 0 {
			return err
		}
		if op.Start, op.Below = op.Spans[0].Start, 0; bytes.Equal(op.Start, op.Next) {
			op.Below = op.NextBelow
		}
		if err := db.client.Do(ctx, op); err != nil {
			return err
		}
	}
}

// KeepJournal says whether this node should spend memory on making Changes quick for recent times.
func (db *DB) KeepJournal(on bool) { db.config.Store.KeepJournal(on) }

// HoldPrefix begins the keys of holds. A hold is a pair that keeps the history from some time on from being collected,
// while that is within the setting SlotRetention (R5). Its value begins with what AppendHold appends.
const HoldPrefix = 0x07

// AppendHold appends the start of a hold's value.
func AppendHold(dst []byte, from Timestamp) []byte { return codec.AppendInt64(dst, from) }

// ReadHold splits a hold's value into its time and the rest.
func ReadHold(value []byte) (Timestamp, []byte, error) {
	in := codec.NewReader(value)
	return Timestamp(in.Int64()), in.Take(in.Len()), in.Err()
}

// OldestHold returns the earliest time for which a hold now counts.
func (db *DB) OldestHold() Timestamp { return db.Now().Add(-time.Duration(db.Setting(SlotRetention))) }

// oldestNeeded returns a time that neither this gateway's transactions nor any hold needs history before.
// A hold is made at the snapshot of the transaction that writes it, so the snapshots must be looked at first.
func (db *DB) oldestNeeded() Timestamp {
	oldest := db.oldestSnapshot()
	err := db.Run(db.ctx, func(tx *Txn) error {
		return tx.Each(db.ctx, PrefixSpan([]byte{HoldPrefix}), func(p Pair) error {
			from, _, err := ReadHold(p.Value)
			if from >= db.OldestHold() {
				oldest = min(oldest, from)
			}
			return err
		})
	})
	if err != nil {
		return 0
	}
	return oldest
}

// Each calls f with each pair that span has at the snapshot.
func (t *Txn) Each(ctx context.Context, span Span, f func(Pair) error) error {
	for it := t.Scan(span, ScanOptions{}); ; {
		pairs, err := it.Next(ctx)
		if err != nil || len(pairs) == 0 {
			return err
		}
		for _, p := range pairs {
			if err := f(p); err != nil {
				return err
			}
		}
	}
}
