package raftgroup

import (
	"math"

	"github.com/hashicorp/raft"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/raftgroup/raftlog"
)

const formatVersion = 1

const (
	methodAppend   rpc.Method = 16 + iota // entries and the commit index
	methodProbe                           // who leads, and would you vote for me?
	methodVote                            // vote for me
	methodResign                          // I no longer lead; no reply
	methodTakeOver                        // I lead, and want you to
	methodOffer                           // the start of a snapshot
	methodChunk                           // a part of it
	methodAbort                           // its early end; no reply
	methodConfirm                         // are you still in these terms?
)

var libraryHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

// An envelope starts every request. Its version covers the reply too.
type envelope struct {
	group GroupID
	to    ReplicaID
	term  uint64 // the sender's
}

func (e envelope) append(dst []byte) []byte {
	dst = codec.AppendUint(append(dst, formatVersion), e.group)
	return codec.AppendUint(codec.AppendUint(dst, e.to), e.term)
}

func readEnvelope(r *codec.Reader) envelope {
	r.Version(formatVersion)
	return envelope{group: GroupID(r.Uint()), to: ReplicaID(r.Uint()), term: r.Uint()}
}

// A logPoint names an entry.
type logPoint struct{ index, term uint64 }

func (p logPoint) append(dst []byte) []byte {
	return codec.AppendUint(codec.AppendUint(dst, p.index), p.term)
}

func readLogPoint(r *codec.Reader) logPoint { return logPoint{index: r.Uint(), term: r.Uint()} }

// after reports whether a log that ends at p is more up to date than one that ends at q.
func (p logPoint) after(q logPoint) bool {
	return p.term > q.term || p.term == q.term && p.index > q.index
}

func (g *Group) lastPoint() logPoint {
	index, term := g.log.Last()
	return logPoint{index, term}
}

// An append is an envelope, the entry before its first, the commit index, and then
// entries up to its end.

func appendEntry(dst []byte, e raftlog.Entry) []byte {
	return codec.AppendBytes(append(codec.AppendUint(dst, e.Term), byte(e.Kind)), e.Data)
}

func readEntry(r *codec.Reader) raftlog.Entry {
	e := raftlog.Entry{Term: r.Uint(), Kind: raftlog.Kind(r.Byte()), Data: r.Bytes()}
	if len(e.Data) == 0 {
		r.Fail(codec.ErrCorrupt)
	}
	return e
}

type verdict uint8

const (
	refused  verdict = iota
	accepted         // the entries are logged, the vote is granted, or the snapshot is in place
	absent           // the node does not hold the replica, and a snapshot can create it
	more             // the node is ready for the next chunk of the snapshot
)

// A reply answers every call but a probe.
type reply struct {
	verdict verdict
	term    uint64
	index   uint64 // after an append the last entry, and after a snapshot the one applied
}

func (p reply) send(to rpc.Request) {
	var room [21]byte
	to.Reply(codec.AppendUint(codec.AppendUint(append(room[:0], byte(p.verdict)), p.term), p.index))
}

func decodeReply(body []byte, err error) (reply, error) {
	if err != nil {
		return reply{}, err
	}
	r := codec.NewReader(body)
	p := reply{verdict: verdict(r.Byte()), term: r.Uint(), index: r.Uint()}
	return p, r.Err()
}

// A pack is the data of an entry of commands. A command too large for one entry is cut
// into pieces: each but the last is alone in its pack, and the last starts the next.
type pack struct {
	now      clock.Timestamp // the leader's clock
	missing  int             // how many bytes of the only command are still to come
	commands [][]byte
}

func (p pack) encode() []byte {
	size := 24
	for _, c := range p.commands {
		size += 3 + len(c)
	}
	data := codec.AppendInt64(append(make([]byte, 0, size), formatVersion), p.now)
	data = codec.AppendUint(data, p.missing)
	return codec.AppendList(data, p.commands, func(c, dst []byte) []byte { return codec.AppendBytes(dst, c) })
}

func decodePack(data []byte) (pack, error) {
	r := codec.NewReader(data)
	r.Version(formatVersion)
	p := pack{now: clock.Timestamp(r.Int64()), missing: int(r.Uint()), commands: codec.ReadList(r, (*codec.Reader).Bytes)}
	if p.missing < 0 || p.missing > math.MaxInt32 { // The reader reserves that much.
		r.Fail(codec.ErrCorrupt)
	}
	return p, r.Err()
}

func encodePeers(peers []Peer) []byte {
	return codec.AppendList([]byte{formatVersion}, peers, Peer.append)
}

func decodePeers(data []byte) ([]Peer, error) {
	r := codec.NewReader(data)
	r.Version(formatVersion)
	peers := codec.ReadList(r, readPeer)
	return peers, r.Err()
}
