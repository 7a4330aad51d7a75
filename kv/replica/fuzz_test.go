package replica

import (
	"bytes"
	"testing"

	"github.com/spandreldb/spandrel/kv/wire"
)

// A command or a state that can be read is written again in a form that reads the same.
func FuzzCommands(f *testing.F) {
	for kind := range kindYield + 1 {
		f.Add((&command{kind: kind, prepare: wire.Prepare{Items: []wire.Item{{Key: []byte("k"), Change: wire.Put}}, Seal: &wire.Seal{}}}).encode())
	}
	f.Add((&state{Span: wire.Everything, Stages: stages{{}}}).append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second command
		if first.decode(data) == nil && (second.decode(first.encode()) != nil || !bytes.Equal(first.encode(), second.encode())) {
			t.Errorf("%+v became %+v", first, second)
		}
		if s, err := readState(data); err == nil {
			if again, err := readState(s.append(nil)); err != nil || !bytes.Equal(again.append(nil), s.append(nil)) {
				t.Errorf("%+v became %+v: %v", s, again, err)
			}
		}
	})
}
