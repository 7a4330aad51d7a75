package wire

import (
	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/place"
	"github.com/spandreldb/spandrel/raftgroup"
)

// Split makes a range begin at At. With Keep, only a forced Merge undoes that.
type Split struct {
	At   []byte
	Keep bool
}

// Key implements Op.
func (s *Split) Key() []byte      { return s.At }
func (*Split) kind() kind         { return kindSplit }
func (*Split) reply(*codec.Coder) {}

func (s *Split) request(c *codec.Coder) {
	c.Bytes(&s.At)
	c.Bool(&s.Keep)
}

// Merge has the range that ends at At take in the next. One node must lead both, and their replicas be on the same nodes.
type Merge struct {
	At    []byte
	Force bool
}

// Key implements Op.
func (m *Merge) Key() []byte      { return Span{End: m.At}.Last() }
func (*Merge) kind() kind         { return kindMerge }
func (*Merge) reply(*codec.Coder) {}

func (m *Merge) request(c *codec.Coder) {
	c.Bytes(&m.At)
	c.Bool(&m.Force)
}

// Fence calls off any Merge that the range before At has begun and not logged.
type Fence struct {
	At []byte

	Next raftgroup.GroupID // the range that follows it afterwards
}

// Key implements Op.
func (f *Fence) Key() []byte            { return Span{End: f.At}.Last() }
func (*Fence) kind() kind               { return kindFence }
func (f *Fence) request(c *codec.Coder) { c.Bytes(&f.At) }
func (f *Fence) reply(c *codec.Coder)   { codec.Uint(c, &f.Next) }

// Move has node To lead the range that holds Start, whatever its load, until Stay.
type Move struct {
	Start []byte
	To    rpc.NodeID
	Stay  clock.Timestamp
	Heeds Pin
}

// A Pin, unless it is zero, has a request refused with ErrTryAgain by a leader that was chosen to stay beyond this time.
type Pin clock.Timestamp

// Forbids reports whether a leader that is to stay until the given time must refuse the request.
func (p Pin) Forbids(stay clock.Timestamp) bool { return p != 0 && Pin(stay) > p }

// Key implements Op.
func (m *Move) Key() []byte      { return m.Start }
func (*Move) kind() kind         { return kindMove }
func (*Move) reply(*codec.Coder) {}

func (m *Move) request(c *codec.Coder) {
	c.Bytes(&m.Start)
	codec.Uint(c, &m.To)
	codec.Int64(c, &m.Stay)
	codec.Int64(c, &m.Heeds)
}

// Place gives the range that holds Start exactly these replicas. It adds before it removes, and removes
// no voter to go below what its rule asks for. After ErrTryAgain some of that may have been done.
type Place struct {
	Start           []byte
	Voters, Readers []rpc.NodeID
	Heeds           Pin
}

// Key implements Op.
func (p *Place) Key() []byte      { return p.Start }
func (*Place) kind() kind         { return kindPlace }
func (*Place) reply(*codec.Coder) {}

func (p *Place) request(c *codec.Coder) {
	c.Bytes(&p.Start)
	CodeNodes(c, &p.Voters)
	CodeNodes(c, &p.Readers)
	codec.Int64(c, &p.Heeds)
}

// CodeNodes writes or reads a list of nodes.
func CodeNodes(c *codec.Coder, nodes *[]rpc.NodeID) {
	codec.List(c, nodes, func(node *rpc.NodeID, c *codec.Coder) { codec.Uint(c, node) })
}

// Assign gives a rule to the range that holds the start of Span, unless that reaches outside it.
type Assign struct {
	Span Span
	Rule place.Rule
}

// Key implements Op.
func (a *Assign) Key() []byte      { return a.Span.Start }
func (*Assign) kind() kind         { return kindAssign }
func (*Assign) reply(*codec.Coder) {}

func (a *Assign) request(c *codec.Coder) {
	a.Span.Code(c)
	a.Rule.Code(c)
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
