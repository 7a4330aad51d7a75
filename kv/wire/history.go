package wire

import (
	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
)

// History reads a page of what it takes to know a span at every time from From to To.
//
// For each key that is its versions after From, newest first, and then its value at From. The caller
// may have the span as it was at Known. A value that has stood since then is only listed, as Kept; and
// if Known is From it is left out, since no deletion can then be missing.
type History struct {
	Span            Span
	Known, From, To clock.Timestamp
	// Below, if set, leaves out the versions of the key Span.Start that are at or above it.
	Below clock.Timestamp

	Records []byte // as Record.Append writes them
	// Rest and RestBelow are the next page's Span and Below.
	Rest      Span
	RestBelow clock.Timestamp
}

// Key implements Op.
func (h *History) Key() []byte { return h.Span.Start }
func (*History) kind() kind    { return kindHistory }

func (h *History) request(c *codec.Coder) {
	h.Span.Code(c)
	for _, t := range []*clock.Timestamp{&h.Known, &h.From, &h.To, &h.Below} {
		codec.Int64(c, t)
	}
}

func (h *History) reply(c *codec.Coder) {
	c.Bytes(&h.Records)
	h.Rest.Code(c)
	codec.Int64(c, &h.RestBelow)
}

// EachPage has read serve h again and again, and hands each page of records to f.
func (h History) EachPage(read func(*History) error, f func(records []byte) error) error {
	for !h.Span.Empty() {
		if err := read(&h); err != nil {
			return err
		}
		if err := f(h.Records); err != nil {
			return err
		}
		h.Span, h.Below, h.Records = h.Rest, h.RestBelow, nil
	}
	return nil
}

// A Fate is what a Record says of its key.
type Fate byte

// The fates.
const (
	Written Fate = iota + 1
	Deleted
	Kept
)

// A Record is one version of a key. Version is zero for the value at History.From.
type Record struct {
	Key     []byte
	Fate    Fate
	Version clock.Timestamp
	Data    []byte
}

// Append appends r. Backups store this form.
func (r Record) Append(dst []byte) []byte {
	dst = append(codec.AppendBytes(dst, r.Key), byte(r.Fate))
	return codec.AppendBytes(codec.AppendUint(dst, uint64(r.Version)), r.Data)
}

// ReadRecord reads what Append wrote.
func ReadRecord(in *codec.Reader) Record {
	r := Record{Key: in.Bytes(), Fate: Fate(in.Byte()), Version: clock.Timestamp(in.Uint()), Data: in.Bytes()}
	if len(r.Key) == 0 || r.Fate < Written || r.Fate > Kept {
		in.Fail(codec.ErrCorrupt)
	}
	return r
}

// EachRecord calls f with each of records.
func EachRecord(records []byte, f func(Record) error) error {
	for in := codec.NewReader(records); in.Len() > 0; {
		r := ReadRecord(in)
		if in.Err() != nil {
			return in.Err()
		}
		if err := f(r); err != nil {
			return err
		}
	}
	return nil
}
