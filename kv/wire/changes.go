package wire

import (
	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
)

// Changes reads a page of the versions after From and up to To, each with the value that it replaced.
// It is for keys whose values are never empty.
type Changes struct {
	// Spans rise and do not overlap. The keys before Start have been read.
	Spans    []Span
	Start    []byte
	From, To clock.Timestamp
	// Below, if set, leaves out the versions of the key Start that are at or above it.
	Below clock.Timestamp

	Found []Delta // in the order of their keys, and then newest first
	// Next and NextBelow are the next page's Start and Below.
	Next      []byte
	NextBelow clock.Timestamp
}

// A Delta is what one commit did to one key. A value is empty where the key had none.
type Delta struct {
	Key      []byte
	Version  clock.Timestamp
	Old, New []byte
}

// Key implements Op.
func (c *Changes) Key() []byte { return c.Start }
func (*Changes) kind() kind    { return kindChanges }

func (c *Changes) request(coder *codec.Coder) {
	codec.List(coder, &c.Spans, (*Span).Code)
	coder.Bytes(&c.Start)
	for _, t := range []*clock.Timestamp{&c.From, &c.To, &c.Below} {
		codec.Int64(coder, t)
	}
}

func (c *Changes) reply(coder *codec.Coder) {
	codec.List(coder, &c.Found, func(d *Delta, coder *codec.Coder) {
		coder.Bytes(&d.Key)
		codec.Int64(coder, &d.Version)
		coder.Bytes(&d.Old)
		coder.Bytes(&d.New)
	})
	coder.Bytes(&c.Next)
	codec.Int64(coder, &c.NextBelow)
}
