package system

import (
	"bytes"
	"context"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup"
)

// A Route says where a range was when it was published. Of two routes that
// overlap, the one with the greater generation is the later.
type Route struct {
	Range      raftgroup.GroupID
	Start, End []byte // an empty End is no bound
	Generation uint64
	Nodes      []rpc.NodeID
}

// Append encodes r.
func (r Route) Append(dst []byte) []byte {
	dst = codec.AppendBytes(codec.AppendBytes(codec.AppendUint(dst, r.Range), r.Start), r.End)
	return codec.AppendList(codec.AppendUint(dst, r.Generation), r.Nodes, appendID)
}

// ReadRoute decodes a Route, whose keys alias the input.
func ReadRoute(r *codec.Reader) Route {
	return Route{
		Range: raftgroup.GroupID(r.Uint()), Start: r.Bytes(), End: r.Bytes(),
		Generation: r.Uint(), Nodes: codec.ReadList(r, readID),
	}
}

func (r Route) endsAfter(key []byte) bool { return len(r.End) == 0 || bytes.Compare(r.End, key) > 0 }

// A directory is routes in order of Start. The first starts at the empty key.
type directory []Route

func (d directory) search(key []byte) (int, bool) {
	return slices.BinarySearchFunc(d, key, func(r Route, key []byte) int { return bytes.Compare(r.Start, key) })
}

func (d directory) lookup(key []byte) Route {
	i, found := d.search(key)
	if !found {
		i--
	}
	return d[i]
}

// publish replaces the routes that start within r, unless r overlaps a later one.
// An older route that starts before r stays, as the best guess for its own start.
func (d directory) publish(r Route) directory {
	if before := d.lookup(r.Start); before.endsAfter(r.Start) && before.Generation > r.Generation {
		return d
	}
	from, _ := d.search(r.Start)
	to := from
	for ; to < len(d) && r.endsAfter(d[to].Start); to++ {
		if d[to].Generation > r.Generation {
			return d
		}
	}
	return slices.Replace(d, from, to, r)
}

// NewRangeID returns an id that no range has had.
func (c *Cluster) NewRangeID(ctx context.Context) (raftgroup.GroupID, error) {
	answer, err := c.submit(ctx, []byte{commandNewRange})
	if err != nil {
		return 0, err
	}
	r := codec.NewReader(answer)
	return raftgroup.GroupID(r.Uint()), r.Err()
}

// Publish puts routes in the directory, except any that overlaps a later one.
func (c *Cluster) Publish(ctx context.Context, routes ...Route) error {
	_, err := c.submit(ctx, codec.AppendList([]byte{commandPublish}, routes, Route.Append))
	return err
}

// Lookup returns the last route that starts at or before key. It may be stale,
// and need not contain key. A new cluster has FirstRange on its founder, at
// generation zero. Lookup needs one replica of the system range, not a quorum.
func (c *Cluster) Lookup(ctx context.Context, key []byte) (Route, error) {
	answer, err := c.askReplicas(ctx, methodLookup, key)
	if err != nil {
		return Route{}, err
	}
	r := codec.NewReader(answer)
	return ReadRoute(r), r.Err()
}

func (c *Cluster) handleLookup(request rpc.Request) {
	if c.forward(request, methodLookup) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replica == nil {
		request.Fail(raftgroup.ErrNotLeader)
		return
	}
	request.Reply(c.replica.directory.lookup(request.Body[1:]).Append(nil))
}
