package pgerr

import (
	"runtime/debug"
	"testing"
)

func TestSizes(t *testing.T) {
	const limit = 256 << 20
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	for size, want := range map[int]Code{limit/2 + 1: OutOfMemory, MaxValueSize + 1: ProgramLimitExceeded} {
		_, grown := Grow(nil, size)
		for _, err := range []error{grown, CheckSize(size), Count(new(0), size)} {
			if !Is(err, want) {
				t.Errorf("%d bytes: got %v, want %s", size, err, want)
			}
		}
	}
	if buffer, err := Grow([]byte("kept"), LargeValue); err != nil || string(buffer) != "kept" || cap(buffer) < 4+LargeValue {
		t.Errorf("a value that fits got %q with room for %d (%v)", buffer, cap(buffer), err)
	}
}
