package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/spandreldb/spandrel/internal/rpc"
	"github.com/spandreldb/spandrel/kv/system"
)

// fill gives every exported field a value that is not zero, so that one which is not sent shows.
func fill(v reflect.Value, random *rand.Rand) {
	switch {
	case !v.CanSet():
	case v.CanInt():
		v.SetInt(1 + random.Int64N(100))
	case v.CanUint():
		v.SetUint(1 + random.Uint64N(100))
	case v.Kind() == reflect.String:
		v.SetString("text")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		for i := range v.Len() {
			fill(v.Index(i), random)
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), random)
		}
		switch x := v.Addr().Interface().(type) {
		case *Item:
			x.Check = Unchanged // The others have no Since.
		case *Value:
			x.Touched = false // Only a gateway sets it.
		}
	}
}

func TestOperationsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, create := range newOp {
		op := create()
		fill(reflect.ValueOf(op).Elem(), random)
		request, reply := EncodeRequest(nil, 7, op), EncodeReply(nil, op, nil)
		id, got, err := DecodeRequest(request)
		if err != nil {
			t.Fatalf("%T: %v", op, err)
		}
		if err := DecodeReply(reply, got); err != nil || id != 7 || !reflect.DeepEqual(got, op) {
			t.Errorf("range %d, error %v:\n got %#v\nwant %#v", id, err, got, op)
		}
		for n := range request {
			if _, _, err := DecodeRequest(request[:n]); err == nil {
				t.Errorf("%T: %d bytes of %d pass for a request", op, n, len(request))
			}
		}
		for n := range reply {
			if DecodeReply(reply[:n], create()) == nil {
				t.Errorf("%T: %d bytes of %d pass for a reply", op, n, len(reply))
			}
		}
		request[0]++
		if _, _, err := DecodeRequest(request); err == nil {
			t.Errorf("%T: an unknown version is accepted", op)
		}
	}
}

func TestErrorsKeepTheirIdentity(t *testing.T) {
	redirect := &Redirect{Leader: 2, Route: system.Route{Range: 3, Start: []byte("a"), End: []byte("b"), Generation: 4, Nodes: []rpc.NodeID{1, 2}}}
	for _, want := range append([]error{redirect}, named...) {
		if got := DecodeError(EncodeError(nil, fmt.Errorf("wrapped: %w", want))); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
	// Were it known by its text, it would pass for proof that a prepare had no effect.
	if got := DecodeError(EncodeError(nil, errors.New(ErrConflict.Error()))); got == nil || errors.Is(got, ErrConflict) {
		t.Errorf("an unnamed error became %#v", got)
	}
}

func TestNoBoundaryFollowsLast(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	key := func(lengths ...int) []byte {
		k := bytes.Repeat([]byte{0xff}, lengths[random.IntN(len(lengths))])
		k[0], k[len(k)-1] = byte(1+random.IntN(2)), []byte{0, 1, 2, 0xff}[random.IntN(4)]
		return append([]byte{'k'}, k...)
	}
	for range 5000 {
		boundary := key(1, 2, MaxBoundary-2, MaxBoundary-1)
		span := Span{Start: []byte{'k'}, End: key(1, 2, MaxBoundary-1, MaxBoundary)}
		if last := span.Last(); !span.Contains(last) || span.Contains(boundary) && bytes.Compare(last, boundary) < 0 {
			t.Fatalf("before %x, the last key is %x, and a range may begin at %x", span.End, last, boundary)
		}
	}
}

// A message that can be read is written again in a form that reads the same.
func FuzzOperations(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, create := range newOp {
		op := create()
		fill(reflect.ValueOf(op).Elem(), random)
		f.Add(EncodeRequest(nil, 7, op), EncodeReply(nil, op, nil))
	}
	f.Fuzz(func(t *testing.T, request, reply []byte) {
		id, op, err := DecodeRequest(request)
		if err != nil || DecodeReply(reply, op) != nil {
			return
		}
		request, reply = EncodeRequest(nil, id, op), EncodeReply(nil, op, nil)
		if _, op, err = DecodeRequest(request); err != nil || DecodeReply(reply, op) != nil ||
			!bytes.Equal(request, EncodeRequest(nil, id, op)) || !bytes.Equal(reply, EncodeReply(nil, op, nil)) {
			t.Errorf("%#v changed: %v", op, err)
		}
	})
}
