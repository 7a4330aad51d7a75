package mvcc

import (
	"bytes"
	"errors"
	"slices"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/wire"
)

const (
	// maxPageBytes and maxPageKeys end a page early, so that one request stays short.
	maxPageBytes = 1 << 20
	maxPageKeys  = 1 << 16
	maxArena     = 128 << 10
)

// Scan serves op from part, which lies at the end of op.Span that it starts from.
func (e *Engine) Scan(op *wire.Scan, part wire.Span) error {
	reply := replyMaker{op: op, part: part}
	op.Pairs, op.Newest = op.Pairs[:0], 0
	spans := []wire.Span{part}
	if len(op.Parts) > 0 {
		spans = part.Overlapping(op.Parts)
	}
	var err error
	if len(op.Parts) > 0 && !op.Reverse && !slices.ContainsFunc(spans, func(s wire.Span) bool { return !s.IsPoint() }) {
		err = e.getEach(spans, op.At, reply.add)
	} else {
		var skipped clock.Timestamp
		skipped, err = e.visit(part, spans, op.At, op.At, op.Reverse, reply.add)
		op.Newest = max(op.Newest, skipped)
	}
	if op.Rest = op.Span; op.Reverse {
		op.Rest.End = reply.part.Start
	} else {
		op.Rest.Start = reply.part.End
	}
	return err
}

// getEach reads single keys until take refuses more. That is quicker than scanning them, as it can use the cache and the tables' filters.
func (e *Engine) getEach(points []wire.Span, at clock.Timestamp, take visitor) error {
	reader := Reader{engine: e, scattered: true}
	for i, point := range points {
		if i%warmBatch == 0 && !reader.page.Contains(point.Start) {
			var room [warmBatch][]byte
			keys := room[:0]
			for _, next := range points[i:min(i+warmBatch, len(points))] {
				keys = append(keys, next.Start)
			}
			e.cache.warm(keys)
		}
		if value, err := reader.Get(point.Start, at); err != nil || !take(point.Start, visitedOf(value), false) {
			return errors.Join(err, reader.Close())
		}
	}
	return reader.Close()
}

type replyMaker struct {
	op         *wire.Scan
	part       wire.Span // what the reply covers
	arena      []byte
	size, keys int
}

// add is a visitor.
func (p *replyMaker) add(key []byte, v visited, lasting bool) bool {
	op, data := p.op, v.data
	op.Newest = max(op.Newest, v.at)
	if data != nil && op.Reducer != nil {
		return op.Reducer.Add(key, data, v.at, lasting) || p.endAt(key)
	}
	if data != nil {
		n := len(key) + len(data)
		if !lasting {
			if n > cap(p.arena)-len(p.arena) {
				p.arena = make([]byte, 0, max(n, min(4*(p.size+n), maxArena)))
			}
			start := len(p.arena)
			p.arena = append(append(p.arena, key...), data...)
			middle, end := start+len(key), len(p.arena)
			key, data = p.arena[start:middle:middle], p.arena[middle:end:end]
		}
		op.Pairs, p.size = wire.AppendPair(op.Pairs, op.Limit, key, data, v.at), p.size+n
	}
	p.keys++
	return len(op.Pairs) < op.Limit && p.size < maxPageBytes && p.keys < maxPageKeys || p.endAt(key)
}

// endAt makes key the last that the reply covers, and reports that it takes no more.
func (p *replyMaker) endAt(key []byte) bool {
	if p.op.Reverse {
		p.part.Start = bytes.Clone(key)
	} else {
		p.part.End = wire.PointSpan(key).End
	}
	return false
}
