package rpc

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/spandreldb/spandrel/internal/codec"
)

// A link carries frames: a kind (1 byte), a method (1), an id (8), the body's
// length (4), and the body. Each batch of frames begins with a stamp, whose id
// is the sender's epoch and whose body is its clock. A stamp alone is a ping.
const (
	headerSize = 14
	stampSize  = headerSize + 8
)

type kind uint8

const (
	kindStamp kind = iota + 1
	kindRequest
	kindReply
	kindFailure
	kindUnhandled
	kindHello
	kindRefusal
)

type header struct {
	kind   kind
	method Method
	id     uint64
}

func appendFrame(dst []byte, h header, body []byte) []byte {
	dst = append(dst, byte(h.kind), byte(h.method))
	dst = binary.LittleEndian.AppendUint64(dst, h.id)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(body)))
	return append(dst, body...)
}

// readFrame returns a body that the caller owns, except a stamp's, which lasts
// until the next read.
func readFrame(in *bufio.Reader) (header, []byte, error) {
	raw, err := borrow(in, headerSize)
	if err != nil {
		return header{}, nil, err
	}
	h := header{kind: kind(raw[0]), method: Method(raw[1]), id: binary.LittleEndian.Uint64(raw[2:])}
	size := binary.LittleEndian.Uint32(raw[10:])
	if size > MaxBody || h.kind == kindStamp && size != stampSize-headerSize {
		return header{}, nil, codec.ErrCorrupt
	}
	if h.kind == kindStamp {
		body, err := borrow(in, int(size))
		return h, body, err
	}
	body := make([]byte, size)
	_, err = io.ReadFull(in, body)
	return h, body, err
}

func borrow(in *bufio.Reader, n int) ([]byte, error) {
	raw, err := in.Peek(n)
	if err == nil {
		_, err = in.Discard(n)
	}
	return raw, err
}
