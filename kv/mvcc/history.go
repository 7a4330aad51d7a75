package mvcc

import (
	"bytes"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/kv/wire"
)

// History serves op from part, with which op.Span begins.
func (e *Engine) History(op *wire.History, part wire.Span) error {
	op.Records, op.Rest, op.RestBelow = nil, wire.Span{Start: part.End, End: op.Span.End}, 0
	return iterate(e.db, part, func(iter *pebble.Iterator) error {
		valid := iter.First()
		if op.Below != 0 {
			valid = iter.SeekGE(appendKey(nil, part.Start, op.Below-1))
		}
		for steps := 0; valid; steps++ {
			key, version := splitKey(iter.Key())
			stored, err := iter.ValueAndErr()
			if err != nil {
				return err
			}
			// A page may end among the versions of a key, as a hot row has any number of them.
			if steps > 0 && len(op.Records)+len(stored) > maxPageBytes || steps == maxPageKeys {
				op.Rest.Start, op.RestBelow = bytes.Clone(key), version+1
				return nil
			}
			if version > op.To {
				valid = iter.SeekGE(appendKey(nil, key, op.To))
				continue
			}
			// Most tables are small. For the others, growing a little at a time would cost more than reading.
			if size := len(op.Records); size > maxPageBytes/32 && cap(op.Records) < maxPageBytes {
				op.Records = slices.Grow(op.Records, maxPageBytes+maxPageBytes/32-size)
			}
			value := valueOf(stored, version)
			record := wire.Record{Key: key, Fate: wire.Deleted, Data: value.Data}
			if value.Found {
				record.Fate = wire.Written
			}
			switch {
			case version > op.From:
				record.Version = version
				op.Records, valid = record.Append(op.Records), iter.Next()
				continue
			case !value.Found:
			case version > op.Known:
				op.Records = record.Append(op.Records)
			case op.Known != op.From:
				op.Records = wire.Record{Key: key, Fate: wire.Kept}.Append(op.Records)
			}
			valid = iter.NextPrefix()
		}
		return nil
	})
}
