package raftgroup

import (
	"context"
	"slices"
	"sync"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

// A Claim says that this node leads a group in a term.
type Claim struct {
	Group GroupID
	Term  uint64
}

func (c Claim) append(dst []byte) []byte {
	return codec.AppendUint(codec.AppendUint(dst, c.Group), c.Term)
}

func readClaim(r *codec.Reader) Claim { return Claim{GroupID(r.Uint()), r.Uint()} }

// Confirm reports, for each claim, whether a majority of the group's voters was still in its term after
// the call began. Any later leader then needs a vote that is cast later still, and so gets a clock
// beyond this node's. It costs one call to each node however many groups there are, and writes nothing.
func (h *Host) Confirm(ctx context.Context, claims []Claim) []bool {
	peers, asked := make([][]Peer, len(claims)), map[rpc.NodeID][]int{}
	for i, claim := range claims {
		g := h.handle(claim.Group)
		g.mu.Lock()
		if g.lead != nil && g.lead.term == claim.Term {
			peers[i] = g.lead.config.peers
		}
		g.mu.Unlock()
		for _, p := range peers[i] {
			if p.Voter {
				asked[p.Node] = append(asked[p.Node], i)
			}
		}
	}
	var calls sync.WaitGroup
	var mu sync.Mutex
	agreeing := make([][]rpc.NodeID, len(claims))
	for n, indexes := range asked {
		calls.Go(func() {
			body := codec.AppendList([]byte{formatVersion}, indexes, func(i int, dst []byte) []byte { return claims[i].append(dst) })
			answer, err := h.endpoint.Call(ctx, n, methodConfirm, body)
			if err != nil || len(answer) != len(indexes) {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			for at, i := range indexes {
				if answer[at] != 0 {
					agreeing[i] = append(agreeing[i], n)
				}
			}
		})
	}
	calls.Wait()
	confirmed := make([]bool, len(claims))
	for i := range claims {
		confirmed[i] = hasQuorum(peers[i], func(n rpc.NodeID) bool { return slices.Contains(agreeing[i], n) })
	}
	return confirmed
}

func (h *Host) onConfirm(request rpc.Request) {
	r := codec.NewReader(request.Body)
	r.Version(formatVersion)
	claims := codec.ReadList(r, readClaim)
	if r.Err() != nil {
		request.Fail(r.Err())
		return
	}
	answer := make([]byte, 0, len(claims))
	for _, claim := range claims {
		// A vote is sent only after its term shows here.
		answer = codec.AppendBool(answer, h.handle(claim.Group).log.State().Term <= claim.Term)
	}
	request.Reply(answer)
}
