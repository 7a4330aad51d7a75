package system

import (
	"context"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// A Node is a machine that has joined the cluster.
type Node struct {
	ID          rpc.NodeID
	SQLAddress  string
	PeerAddress string
	Locality    string
	Live        bool // it has a link to the node that reports it
}

func (n Node) append(dst []byte) []byte {
	dst = codec.AppendBytes(codec.AppendUint(dst, n.ID), n.SQLAddress)
	return codec.AppendBytes(codec.AppendBytes(dst, n.PeerAddress), n.Locality)
}

func readNode(r *codec.Reader) Node {
	return Node{ID: rpc.NodeID(r.Uint()), SQLAddress: r.Text(), PeerAddress: r.Text(), Locality: r.Text()}
}

// A book lists the nodes and the settings. Every node keeps a copy, and a greater version
// replaces a lesser. Its slices are shared, and never changed.
type book struct {
	version  uint64
	nodes    []Node       // the node with id n is at n-1
	voters   []rpc.NodeID // of the system range
	learners []rpc.NodeID // its replicas without a vote
	duties   []Duty       // parallel to nodes, as far as it goes
	settings [settingCount]int64
}

func appendID(n rpc.NodeID, dst []byte) []byte { return codec.AppendUint(dst, n) }

func readID(r *codec.Reader) rpc.NodeID { return rpc.NodeID(r.Uint()) }

func (b book) append(dst []byte) []byte {
	dst = codec.AppendList(codec.AppendUint(dst, b.version), b.nodes, Node.append)
	dst = codec.AppendList(codec.AppendList(dst, b.voters, appendID), b.learners, appendID)
	for _, value := range b.settings {
		dst = codec.AppendInt64(dst, value)
	}
	return codec.AppendList(dst, b.duties, func(d Duty, dst []byte) []byte { return append(dst, byte(d)) })
}

func readBook(r *codec.Reader) book {
	b := book{version: r.Uint(), nodes: codec.ReadList(r, readNode), voters: codec.ReadList(r, readID), learners: codec.ReadList(r, readID)}
	for i := range b.settings {
		b.settings[i] = r.Int64()
	}
	b.duties = codec.ReadList(r, func(r *codec.Reader) Duty { return Duty(r.Byte()) })
	return b
}

// Nodes lists the nodes by id. One that was removed is left out once it has stopped.
func (c *Cluster) Nodes() []Node {
	return slices.DeleteFunc(c.AllNodes(), func(n Node) bool { return !n.Live && c.Duty(n.ID) == Removed })
}

// AllNodes lists all nodes that have ever joined, by id.
func (c *Cluster) AllNodes() []Node {
	c.mu.Lock()
	nodes := slices.Clone(c.book.nodes)
	c.mu.Unlock()
	for i, n := range nodes {
		nodes[i].Live = c.endpoint.Alive(n.ID)
	}
	return nodes
}

// Locality returns where a node is, as far as this one knows.
func (c *Cluster) Locality(n rpc.NodeID) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n == 0 || int(n) > len(c.book.nodes) {
		return ""
	}
	return c.book.nodes[n-1].Locality
}

func (c *Cluster) handleBook(request rpc.Request) {
	r := codec.NewReader(request.Body)
	if b := readBook(r); r.Err() == nil {
		c.update(func() { c.learnBook(b) })
	}
}

// learnBook runs under c.mu.
func (c *Cluster) learnBook(b book) {
	if b.version <= c.book.version {
		return
	}
	for i, n := range b.nodes {
		if i >= len(c.book.nodes) || c.book.nodes[i].PeerAddress != n.PeerAddress {
			c.endpoint.SetPeer(n.ID, n.PeerAddress)
		}
		if b.duty(n.ID) == Removed {
			c.endpoint.Retire(n.ID)
		}
	}
	c.book = b
	if c.term != 0 {
		c.broadcast(methodBook, b.append(nil))
	}
}

// saveBooks keeps the folder's copy of the book fresh, so that a restarted node
// finds the others.
func (c *Cluster) saveBooks() {
	var latest book
	var saved uint64
	c.keep("save the list of nodes", func() bool {
		latest = c.book
		return latest.version > saved
	}, func(context.Context) error {
		err := c.folder.save(map[string][]byte{keyBook: latest.append(nil)})
		if err == nil {
			saved = latest.version
		}
		return err
	})
}

// unregistered runs under c.mu.
func (c *Cluster) unregistered() bool { return !slices.Contains(c.book.nodes, c.record) }

func (c *Cluster) register(ctx context.Context) error {
	answer, err := c.submit(ctx, enrolCommand(c.identity.token, c.record))
	if err != nil {
		return err
	}
	r := codec.NewReader(answer)
	if _, b := readID(r), readBook(r); r.Err() == nil {
		c.update(func() { c.learnBook(b) })
	}
	return r.Err()
}
