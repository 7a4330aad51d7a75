package rpc

import (
	"bufio"
	"bytes"
	"testing"

	"github.com/spandreldb/spandrel/internal/codec"
)

func FuzzFrames(f *testing.F) {
	f.Add(appendFrame(nil, header{kind: kindHello, id: protocolVersion}, hello{cluster: "ours", from: 2, to: 1}.append(nil)))
	f.Add(appendFrame(nil, header{kind: kindStamp}, make([]byte, 8)))
	f.Fuzz(func(t *testing.T, data []byte) {
		// Only a peer that has the key gets this far, and it may announce up to MaxBody.
		if len(data) >= headerSize {
			data = append(bytes.Clone(data[:headerSize-2]), append([]byte{0, 0}, data[headerSize:]...)...)
		}
		h, body, err := readFrame(bufio.NewReader(bytes.NewReader(data)))
		if readHello(codec.NewReader(body)); err == nil && !bytes.HasPrefix(data, appendFrame(nil, h, body)) {
			t.Errorf("read %+v and %q", h, body)
		}
	})
}
