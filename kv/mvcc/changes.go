package mvcc

import (
	"bytes"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spandreldb/spandrel/kv/wire"
)

// Changes serves op from part, which begins at op.Start.
func (e *Engine) Changes(op *wire.Changes, part wire.Span) error {
	spans, end := e.journal.narrow(op.Spans, part, op.From)
	if op.Found, op.Next, op.NextBelow = nil, bytes.Clone(end), 0; len(spans) == 0 {
		return nil
	}
	return iterate(e.db, part, func(iter *pebble.Iterator) error {
		page := changePage{op: op, iter: iter}
		for _, span := range spans {
			if full, err := page.read(span); full || err != nil {
				return err
			}
		}
		return nil
	})
}

type changePage struct {
	op          *wire.Changes
	iter        *pebble.Iterator
	target      []byte
	steps, size int
}

func (p *changePage) read(span wire.Span) (full bool, err error) {
	op, iter, newest := p.op, p.iter, p.op.To
	if op.Below != 0 && bytes.Equal(span.Start, op.Start) {
		newest = op.Below - 1
	}
	var valid bool
	if p.target = appendKey(p.target[:0], span.Start, newest); span.IsPoint() {
		valid = iter.SeekPrefixGE(p.target)
	} else {
		valid = iter.SeekGE(p.target)
	}
	for ; valid; p.steps++ {
		key, version := splitKey(iter.Key())
		switch {
		case bytes.Compare(key, span.End) >= 0, version <= op.From && span.IsPoint():
			return false, nil
		case p.size > maxPageBytes || p.steps >= maxPageKeys:
			op.Next, op.NextBelow = bytes.Clone(key), min(version, op.To)+1
			return true, nil
		case version > op.To:
			p.target = appendKey(p.target[:0], key, op.To)
			valid = iter.SeekGE(p.target)
		case version <= op.From:
			valid = iter.NextPrefix()
		default:
			if valid, err = p.take(); err != nil {
				return false, err
			}
		}
	}
	return false, iter.Error()
}

// take adds the version that the iterator is at, and steps to what follows it.
func (p *changePage) take() (valid bool, err error) {
	key, version := splitKey(p.iter.Key())
	d := wire.Delta{Key: bytes.Clone(key), Version: version}
	if d.New, err = p.value(); err != nil {
		return false, err
	}
	if valid = p.iter.Next(); valid {
		if next, _ := splitKey(p.iter.Key()); bytes.Equal(next, d.Key) {
			d.Old, err = p.value()
		}
	}
	if size := len(d.Old) + len(d.New); size > 0 {
		p.op.Found, p.size = append(p.op.Found, d), p.size+len(d.Key)+size
	}
	return valid, err
}

func (p *changePage) value() ([]byte, error) {
	stored, err := p.iter.ValueAndErr()
	return bytes.Clone(valueOf(stored, 0).Data), err
}
