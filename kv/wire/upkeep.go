package wire

import (
	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// Place gives the range that holds Start exactly these replicas, all voters. It adds before it
// removes, and removes no voter to go below three. After ErrTryAgain some of that may have been done.
type Place struct {
	Start  []byte
	Voters []rpc.NodeID
}

// Key implements Op.
func (p *Place) Key() []byte      { return p.Start }
func (*Place) kind() kind         { return kindPlace }
func (*Place) reply(*codec.Coder) {}

func (p *Place) request(c *codec.Coder) {
	c.Bytes(&p.Start)
	codec.List(c, &p.Voters, func(node *rpc.NodeID, c *codec.Coder) { codec.Uint(c, node) })
}

// Clear deletes all versions of the keys of Span that its first range holds. Nobody
// may need them at or above Horizon, and reading below it becomes an error (R5).
type Clear struct {
	Span    Span
	Horizon clock.Timestamp

	End []byte // of the range
}

// Key implements Op.
func (o *Clear) Key() []byte          { return o.Span.Start }
func (*Clear) kind() kind             { return kindClear }
func (o *Clear) reply(c *codec.Coder) { c.Bytes(&o.End) }

func (o *Clear) request(c *codec.Coder) {
	o.Span.Code(c)
	codec.Int64(c, &o.Horizon)
}

// Pending asks the range that holds Start for its oldest attempt that has no logged outcome.
type Pending struct {
	Start []byte

	Oldest clock.Timestamp // now, if there is none
	End    []byte          // of the range
}

// Key implements Op.
func (o *Pending) Key() []byte            { return o.Start }
func (*Pending) kind() kind               { return kindPending }
func (o *Pending) request(c *codec.Coder) { c.Bytes(&o.Start) }

func (o *Pending) reply(c *codec.Coder) {
	codec.Int64(c, &o.Oldest)
	c.Bytes(&o.End)
}
