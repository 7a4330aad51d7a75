package kv

import (
	"context"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/raftgroup"
)

// fragmentPage is the most pairs that an Evaluator is given at a time.
const fragmentPage = 1024

// An Evaluator reduces the pairs of a scan as a fragment says, to about limit pairs. next returns
// each page, and then nil. The result must stand for all the pages that it took, and it must take the first.
type Evaluator func(fragment []byte, limit int, next func() []wire.Pair) ([]wire.Pair, error)

// serveRemote is Serve for another node, whose scans are worth reducing before they cross the network.
func (s *Store) serveRemote(ctx context.Context, from rpc.NodeID, id raftgroup.GroupID, op wire.Op) error {
	scan, ok := op.(*wire.Scan)
	if !ok || len(scan.Fragment) == 0 || s.config.Evaluate == nil {
		return s.Serve(ctx, from, id, op)
	}
	var (
		page    = wire.Scan{Span: scan.Span, At: scan.At, Past: scan.Past, Reverse: scan.Reverse, Limit: min(scan.Limit, fragmentPage)}
		pages   int
		readErr error
	)
	pairs, err := s.config.Evaluate(scan.Fragment, scan.Limit, func() []wire.Pair {
		if page.Span.Empty() {
			return nil
		}
		// After the first page, an error only ends the reply: it is most often the end of the range.
		if readErr = s.Serve(ctx, from, id, &page); readErr != nil {
			return nil
		}
		pages, scan.Rest, scan.Newest = pages+1, page.Rest, max(scan.Newest, page.Newest)
		if page.Span, page.Limit = page.Rest, min(4*page.Limit, fragmentPage); page.Pairs == nil {
			page.Pairs = []wire.Pair{}
		}
		return page.Pairs
	})
	switch {
	case pages == 0 && readErr != nil:
		return readErr
	case pages == 0 || err != nil:
		s.config.Logger.Debug("sending a scan's rows unreduced", "error", err)
		return s.Serve(ctx, from, id, op)
	}
	scan.Pairs = pairs
	return nil
}
