package kv

import (
	"context"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// leastLocalPage is the smallest page that is worth reducing when it need not cross the network.
const leastLocalPage = 256

// An Evaluator returns what reduces the pairs of a scan as a fragment says, to about limit pairs. local says that they stay on this node.
type Evaluator func(fragment []byte, limit int, local bool) (wire.Reducer, error)

// Serve runs op on this node's replica of a range, or answers with a *wire.Redirect.
func (s *Store) Serve(ctx context.Context, from rpc.NodeID, id raftgroup.GroupID, op wire.Op) error {
	scan, ok := op.(*wire.Scan)
	if !ok || len(scan.Fragment) == 0 || s.config.Evaluate == nil || from == s.config.Cluster.Self() && scan.Limit < leastLocalPage {
		return s.serve(ctx, from, id, op)
	}
	reducer, err := s.config.Evaluate(scan.Fragment, scan.Limit, from == s.config.Cluster.Self())
	if err == nil {
		scan.Reducer = reducer
		err = s.serve(ctx, from, id, op)
		if scan.Reducer = nil; err != nil {
			return err
		}
		if scan.Pairs, err = reducer.Finish(); err == nil {
			return nil
		}
	}
	s.config.Logger.Debug("sending a scan's rows unreduced", "error", err)
	return s.serve(ctx, from, id, op)
}
