package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spandreldb/spandrel/clock"
)

const testKey = "the right key"

func start(t *testing.T, config Config) *Endpoint {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	config.Cluster, config.Key, config.Address = "ours", testKey, listener.Addr().String()
	config.Clock, config.Logger = clock.New(clock.System), slog.New(slog.DiscardHandler)
	e, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	e.Serve(listener)
	return e
}

func TestStrangersAreRefusedWithAReason(t *testing.T) {
	server := start(t, Config{Self: 1})
	for _, c := range []struct {
		key     string
		version uint64
		hello   hello
		want    string
	}{
		{"another key", protocolVersion, hello{cluster: "ours", from: 2, to: 1}, "different cluster keys"},
		{testKey, protocolVersion + 1, hello{cluster: "ours", from: 2, to: 1}, "protocol version 1, not 2"},
		{testKey, protocolVersion, hello{cluster: "theirs", from: 2, to: 1}, "belongs to cluster ours, not to cluster theirs"},
		{testKey, protocolVersion, hello{from: 2, to: 1}, "belongs to cluster ours"},
		{testKey, protocolVersion, hello{cluster: "ours", from: 2, to: 3}, "belongs to node 1, not to node 3"},
	} {
		secure, err := deriveTLS(c.key)
		if err != nil {
			t.Fatal(err)
		}
		w, err := dialWire(t.Context(), nil, server.config.Address, secure)
		if err != nil {
			t.Fatal(err)
		}
		if _, err = w.exchange(t.Context(), c.version, c.hello); !errors.As(err, new(Refusal)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want a refusal with %q", err, c.want)
		}
	}
}

func TestListenerChecksTheDiallersKey(t *testing.T) {
	server := start(t, Config{Self: 1, Answer: func(_ context.Context, question []byte) ([]byte, error) { return question, nil }})
	if answer, err := Ask(t.Context(), nil, server.config.Address, testKey, "", []byte("hi")); err != nil || string(answer) != "hi" {
		t.Fatalf("with the right key: %q, %v", answer, err)
	}
	for _, certificates := range []int{0, 1} {
		trusting, err := deriveTLS("another key")
		if err != nil {
			t.Fatal(err)
		}
		trusting.VerifyConnection = func(tls.ConnectionState) error { return nil }
		trusting.Certificates = trusting.Certificates[:certificates]
		w, err := dialWire(t.Context(), nil, server.config.Address, trusting)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := w.exchange(t.Context(), protocolVersion, hello{question: []byte("hi")}); err == nil {
			t.Errorf("answered a dialler with %d wrong certificates", certificates)
		}
	}
}

// A faultyConn can swallow what is written to it, or read slowly.
type faultyConn struct {
	net.Conn
	mute, slow *atomic.Bool
}

func (c faultyConn) Write(p []byte) (int, error) {
	if c.mute.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c faultyConn) Read(p []byte) (int, error) {
	if c.slow.Load() {
		time.Sleep(pulseInterval / 4)
		p = p[:min(len(p), 1024)]
	}
	return c.Conn.Read(p)
}

// faultyPair links two endpoints, and reports what the second makes of the first.
func faultyPair(t *testing.T, mute, slow *atomic.Bool) (first, second *Endpoint, alive chan bool) {
	first = start(t, Config{Self: 1})
	second = start(t, Config{Self: 2, Dial: func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		return faultyConn{conn, mute, slow}, err
	}})
	alive = make(chan bool, 64)
	second.Watch(func(_ NodeID, up bool) { alive <- up })
	second.SetPeer(1, first.config.Address)
	<-alive
	return first, second, alive
}

func TestOneWayLinkIsNotAlive(t *testing.T) {
	t.Parallel()
	var mute, slow atomic.Bool
	first, second, alive := faultyPair(t, &mute, &slow)
	first.Handle(1, func(r Request) { r.Reply(nil) })
	mute.Store(true)
	if _, err := second.Call(t.Context(), 1, 1, nil); !errors.Is(err, ErrUnreachable) || <-alive {
		t.Fatalf("a call into silence gave %v", err)
	}
	mute.Store(false)
	<-alive
	if _, err := second.Call(t.Context(), 1, 1, nil); err != nil {
		t.Errorf("after healing: %v", err)
	}
}

func TestSlowBodyIsNotSilence(t *testing.T) {
	t.Parallel()
	var mute, slow atomic.Bool
	first, second, _ := faultyPair(t, &mute, &slow)
	const size = 2 * silentPulses * 4 * 1024 // takes twice as long as the silence that ends a link
	first.Handle(1, func(r Request) { r.Reply(make([]byte, size)) })
	slow.Store(true)
	if reply, err := second.Call(t.Context(), 1, 1, nil); err != nil || len(reply) != size {
		t.Errorf("got %d bytes, error %v", len(reply), err)
	}
}
