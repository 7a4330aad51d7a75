package wire

import (
	"errors"
	"fmt"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/lock"
	"github.com/spandreldb/spandrel/kv/system"
	"github.com/spandreldb/spandrel/raftgroup"
)

// The calls between nodes that kv makes.
const (
	MethodRange rpc.Method = 64 + iota // an Op
	MethodReport
	MethodRoutes
	MethodOldest
	MethodClosed
	MethodFrozen
	MethodDigest
)

// An Op is a request to the leader of the range that holds Key, and the place
// for its reply. One that names several keys is served as far as that range goes.
type Op interface {
	Key() []byte
	kind() kind
	request(*codec.Coder)
	reply(*codec.Coder)
}

type kind uint8

const (
	kindGet kind = iota
	kindScan
	kindRefresh
	kindRelease
	kindPrepare
	kindResolve
	kindInquire
	kindLoad
	kindCounter
	kindStageBatch
	kindRecall
	kindSplit
	kindMove
	kindPlace
	kindClear
	kindPending
	kindAssign
	kindMerge
	kindFence
	kindHistory
	kindChanges
)

var newOp = [...]func() Op{
	kindGet:     func() Op { return new(Get) },
	kindScan:    func() Op { return new(Scan) },
	kindRefresh: func() Op { return new(Refresh) },
	kindRelease: func() Op { return new(Release) },
	kindPrepare: func() Op { return new(Prepare) },
	kindResolve: func() Op { return new(Resolve) },
	kindInquire: func() Op { return new(Inquire) },
	kindLoad:    func() Op { return new(Load) },
	kindCounter: func() Op { return new(Counter) },
	kindSplit:   func() Op { return new(Split) },
	kindMove:    func() Op { return new(Move) },
	kindPlace:   func() Op { return new(Place) },

	kindStageBatch: func() Op { return new(StageBatch) },
	kindRecall:     func() Op { return new(Recall) },
	kindClear:      func() Op { return new(Clear) },
	kindPending:    func() Op { return new(Pending) },
	kindAssign:     func() Op { return new(Assign) },
	kindMerge:      func() Op { return new(Merge) },
	kindFence:      func() Op { return new(Fence) },
	kindHistory:    func() Op { return new(History) },
	kindChanges:    func() Op { return new(Changes) },
}

// Errors that a range answers with. After any but ErrUnknown, the operation had no effect.
var (
	ErrConflict  = errors.New("could not serialize access due to concurrent update")
	ErrTryAgain  = errors.New("the attempt to commit was turned away")
	ErrLockLost  = errors.New("a lock was lost")
	ErrUnknown   = errors.New("the range lost its leader before the outcome was known")
	ErrExhausted = errors.New("sequence is exhausted")
	// ErrUnavailable is about another range, on which a prepare that is in the way depends.
	ErrUnavailable = errors.New("cannot reach a majority of the range's replicas")
	ErrTooOld      = errors.New("snapshot too old")
	ErrDamaged     = errors.New("the range's only replica is damaged on disk")
)

// A Redirect says that an operation went to the wrong node or range, and had no effect.
type Redirect struct {
	Leader rpc.NodeID // of the range that holds the key; zero if unknown
	// Route is the node's own range for the key. Its Range is zero if it has none.
	Route system.Route
}

func (*Redirect) Error() string { return "this node does not serve the key" }

// version covers every request and reply of this package.
const version = 1

// A reply's status is one of these, or statusNamed plus an index into named.
const (
	statusOK uint8 = iota
	statusRedirect
	statusOther
	statusNamed
)

var named = []error{
	ErrConflict, ErrTryAgain, ErrLockLost, ErrUnknown, ErrExhausted, ErrUnavailable, ErrTooOld, ErrDamaged,
	lock.ErrBusy, lock.ErrDeadlock, lock.ErrWithdrawn,
}

// EncodeRequest appends op's request to the given range.
func EncodeRequest(dst []byte, id raftgroup.GroupID, op Op) []byte {
	c, k := codec.Encoder(dst), op.kind()
	c.Version(version)
	codec.Uint(c, &id)
	codec.Uint(c, &k)
	op.request(c)
	return c.Output()
}

// DecodeRequest reads what EncodeRequest wrote.
func DecodeRequest(data []byte) (id raftgroup.GroupID, op Op, err error) {
	c := codec.Decoder(data)
	var k kind
	c.Version(version)
	codec.Uint(c, &id)
	codec.Uint(c, &k)
	if int(k) >= len(newOp) {
		return 0, nil, fmt.Errorf("unknown operation %d", k)
	}
	op = newOp[k]()
	op.request(c)
	return id, op, c.Err()
}

// EncodeReply appends op's reply, or err if that is not nil.
func EncodeReply(dst []byte, op Op, err error) []byte {
	if err != nil {
		return EncodeError(dst, err)
	}
	c := codec.Encoder(append(dst, statusOK))
	op.reply(c)
	return c.Output()
}

// DecodeReply reads what EncodeReply wrote into op.
func DecodeReply(data []byte, op Op) error {
	if err := DecodeError(data); err != nil {
		return err
	}
	c := codec.Decoder(data[1:])
	op.reply(c)
	return c.Err()
}

// EncodeError appends err, which may be nil, so that it keeps its identity.
func EncodeError(dst []byte, err error) []byte {
	if err == nil {
		return append(dst, statusOK)
	}
	if redirect, ok := errors.AsType[*Redirect](err); ok {
		return redirect.Route.Append(codec.AppendUint(append(dst, statusRedirect), redirect.Leader))
	}
	for i, candidate := range named {
		if errors.Is(err, candidate) {
			return append(dst, statusNamed+uint8(i))
		}
	}
	return codec.AppendBytes(append(dst, statusOther), err.Error())
}

// DecodeError reads what EncodeError wrote.
func DecodeError(data []byte) (err error) {
	r := codec.NewReader(data)
	switch status := r.Byte(); {
	case status == statusOK:
	case status == statusRedirect:
		err = &Redirect{Leader: rpc.NodeID(r.Uint()), Route: system.ReadRoute(r)}
	case status == statusOther:
		err = rpc.RemoteError(r.Text())
	case int(status-statusNamed) < len(named):
		err = named[status-statusNamed]
	default:
		r.Fail(codec.ErrCorrupt)
	}
	if r.Err() != nil {
		return r.Err()
	}
	return err
}
