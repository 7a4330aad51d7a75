package system

import (
	"bytes"
	"testing"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
)

// stable checks that what can be read is written again in a form that reads the same.
func stable[T any](t *testing.T, data []byte, read func(*codec.Reader) T, write func(T, []byte) []byte) {
	in := codec.NewReader(data)
	if value := read(in); in.Err() == nil {
		if first := write(value, nil); !bytes.Equal(first, write(read(codec.NewReader(first)), nil)) {
			t.Errorf("%+v changed", value)
		}
	}
}

func FuzzMessages(f *testing.F) {
	founded := foundingState("token", Node{PeerAddress: "host:1"})
	f.Add(founded.append(nil))
	f.Add(founded.book.append(nil))
	f.Add(clock.Gossip{}.Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		stable(t, data, readState, state.append)
		stable(t, data, readBook, book.append)
		stable(t, data, clock.ReadGossip, clock.Gossip.Append)
		stable(t, data, clock.ReadChange, clock.Change.Append)
	})
}
