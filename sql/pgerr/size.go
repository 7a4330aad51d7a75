package pgerr

import (
	"runtime"
	"runtime/metrics"
	"sync"
)

// MaxValueSize bounds the bytes of one value, as in PostgreSQL.
const MaxValueSize = 1<<30 - 1

// LargeValue is the size from which a value is made only if the node has the memory for it.
const LargeValue = 8 << 20

// ErrTooLarge refuses a value of more than MaxValueSize bytes.
var ErrTooLarge = New(ProgramLimitExceeded, "requested length too large")

// admitting keeps two sessions from counting on the same free memory.
var admitting sync.Mutex

// admit fails unless the heap's limit leaves room for some copies of a value. Sending or storing it takes one.
func admit(bytes, copies int) error {
	if bytes > MaxValueSize {
		return ErrTooLarge
	}
	fits := func() bool {
		heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
		metrics.Read(heap)
		return heap[0].Value.Uint64()+uint64(copies*bytes) <= heap[1].Value.Uint64()
	}
	if fits() {
		return nil
	}
	if runtime.GC(); fits() {
		return nil
	}
	return New(OutOfMemory, "out of memory").WithDetail("Failed on a value of %d bytes.", bytes).
		WithHint("A value and a copy of it must fit in what is free of the node's --memory.")
}

// CheckSize refuses to make a value that is past the limit, or that the node has no memory for.
func CheckSize(bytes int) error {
	if bytes < LargeValue {
		return nil
	}
	return admit(bytes, 2)
}

// CheckMade is CheckSize for a large value that has been made already.
func CheckMade(bytes int) error { return admit(bytes, 1) }

// Count adds to the size of a value that is being gathered in parts, and checks it now and then.
func Count(size *int, more int) error {
	before := *size
	if *size += more; before/LargeValue == *size/LargeValue {
		return nil
	}
	return CheckSize(*size)
}

// Grow returns a buffer with room for more bytes of a value, unless CheckSize would refuse that.
// A large one doubles, since the smaller steps of append would copy it many times over.
func Grow(buffer []byte, more int) ([]byte, error) {
	size := len(buffer) + more
	switch {
	case size <= min(cap(buffer), MaxValueSize):
		return buffer, nil
	case size >= LargeValue:
		admitting.Lock()
		defer admitting.Unlock()
		if err := admit(size, 2); err != nil {
			return nil, err
		}
	}
	return append(make([]byte, 0, min(max(size, 2*len(buffer)), MaxValueSize)), buffer...), nil
}

// Append appends parts to a buffer by way of Grow.
func Append(buffer []byte, parts ...string) (_ []byte, err error) {
	more := 0
	for _, part := range parts {
		more += len(part)
	}
	if buffer, err = Grow(buffer, more); err != nil {
		return nil, err
	}
	for _, part := range parts {
		buffer = append(buffer, part...)
	}
	return buffer, nil
}

// Bounded returns a buffer that is being filled with the parts of a value, with room for the next
// if it is large, and panics with the error of Grow. Printing has no other way to fail, and a small
// value can have an enormous text. The session recovers, and gives up its transaction.
func Bounded(buffer []byte) []byte {
	if len(buffer) < LargeValue {
		return buffer
	}
	return mustGrow(buffer)
}

func mustGrow(buffer []byte) []byte {
	buffer, err := Grow(buffer, max(0, min(len(buffer)/8, MaxValueSize-len(buffer))))
	if err != nil {
		panic(err)
	}
	return buffer
}
