package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLinkFaults(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { must(t, listener.Close()) }()
	network := New()
	defer network.Close()
	address, err := network.Proxy(Link{1, 2}, listener.Addr().String())
	must(t, err)
	one, err := net.Dial("tcp", address)
	must(t, err)
	two, err := listener.Accept()
	must(t, err)
	defer func() { must(t, errors.Join(one.Close(), two.Close())) }()

	send := func(conn net.Conn) {
		_, err := conn.Write([]byte{1})
		must(t, err)
	}
	receive := func(conn net.Conn, within time.Duration) error {
		must(t, conn.SetReadDeadline(time.Now().Add(within)))
		_, err := conn.Read(make([]byte, 1))
		return err
	}
	const brief, long = 50 * time.Millisecond, 10 * time.Second

	network.Set(map[Link]Condition{{2, 1}: {Cut: true}})
	send(one)
	send(two)
	must(t, receive(two, long))
	if err := receive(one, brief); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("across a cut link: %v", err)
	}
	network.Set(map[Link]Condition{{1, 2}: {Delay: brief}})
	must(t, receive(one, long))

	start := time.Now()
	send(one)
	must(t, receive(two, long))
	if took := time.Since(start); took < brief {
		t.Fatalf("a delayed byte took %v", took)
	}

	network.Drop(2)
	if err := receive(one, long); !errors.Is(err, io.EOF) {
		t.Fatalf("on a dropped connection: %v", err)
	}
}
