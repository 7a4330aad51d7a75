package txn

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/kv/wire"
)

// earlyReads are the values that a transaction took from commits which were in the log's order, but not
// yet durable (T10). It may overwrite them unseen. Before it makes any other use of one, it confirms them all.
type earlyReads struct {
	reads     []earlyRead // oldest first
	statement uint64      // that made the last
	revealed  bool
}

type earlyRead struct {
	key     []byte
	version Timestamp
}

func (e *earlyReads) add(key []byte, version Timestamp, statement uint64) {
	e.reads, e.statement = append(e.reads, earlyRead{key, version}), statement
}

// oldest returns the least version, or zero.
func (e *earlyReads) oldest() (version Timestamp) {
	for _, read := range e.reads {
		if version == 0 || read.version < version {
			version = read.version
		}
	}
	return version
}

// Reveal says that output other than a count of rows, such as an error, may depend on a
// value that was locked with Early. The next Publish then waits until that value is durable.
func (t *Txn) Reveal() { t.early.revealed = len(t.early.reads) > 0 }

// beforeReading confirms early reads if their statement is still running, or if one of them is among keys.
func (t *Txn) beforeReading(ctx context.Context, keys [][]byte) error {
	for _, read := range t.early.reads {
		if t.early.statement == t.statements || slices.ContainsFunc(keys, func(key []byte) bool { return bytes.Equal(key, read.key) }) {
			return t.confirm(ctx)
		}
	}
	return nil
}

// beforeWriting confirms early reads if the statement that made one writes another key, which a later one could read.
func (t *Txn) beforeWriting(ctx context.Context, key []byte) error {
	if e := &t.early; len(e.reads) > 0 && e.statement == t.statements && !bytes.Equal(key, e.reads[len(e.reads)-1].key) {
		return t.confirm(ctx)
	}
	return nil
}

// confirm waits for the commits that were read early, and fails with ErrSerialization if one was lost.
func (t *Txn) confirm(ctx context.Context) error {
	for e := &t.early; len(e.reads) > 0; e.reads = e.reads[:len(e.reads)-1] {
		read := e.reads[len(e.reads)-1]
		op := &wire.Get{Keys: [][]byte{read.key}, At: read.version}
		if err := t.db.client.Do(ctx, op); err != nil {
			return translate(err)
		}
		if op.Values[0].Version != read.version {
			return ErrSerialization
		}
		t.newest = max(t.newest, read.version)
	}
	t.early.revealed = false
	return nil
}
