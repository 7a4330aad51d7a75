package wire

import (
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// Place gives the range that holds Start exactly these replicas, all voters. It adds
// before it removes. After ErrTryAgain some of that may have been done.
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
