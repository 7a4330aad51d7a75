package socket

import (
	"errors"
	"io"
	"iter"
	"net"
	"syscall"
	"unsafe"
)

// A duplex keeps its callbacks and their arguments, so that a call allocates nothing.
type duplex struct {
	net.Conn
	raw syscall.RawConn

	target    []byte
	received  int
	readError error
	receive   func(fd uintptr) bool

	unsent    []byte
	sendError error
	send      func(fd uintptr) bool
}

// Duplex returns conn for one reader and one writer at a time. Anyone may close it.
func Duplex(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	d := &duplex{Conn: conn, raw: raw}
	d.receive, d.send = d.receiveSome, d.sendSome
	return d
}

func transfer(call, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
		if errno != syscall.EINTR {
			return int(n), errno
		}
	}
}

func (d *duplex) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	d.target = p
	if err := d.raw.Read(d.receive); err != nil {
		return 0, err
	}
	return d.received, d.readError
}

func (d *duplex) receiveSome(fd uintptr) (done bool) {
	switch n, errno := transfer(syscall.SYS_RECVFROM, fd, d.target, 0); {
	case errno == syscall.EAGAIN:
		return false
	case errno != 0:
		d.received, d.readError = 0, errno
	case n == 0:
		d.received, d.readError = 0, io.EOF
	default:
		d.received, d.readError = n, nil
	}
	return true
}

func (d *duplex) Write(p []byte) (int, error) {
	d.unsent, d.sendError = p, nil
	err := errors.Join(d.raw.Write(d.send), d.sendError)
	n := len(p) - len(d.unsent)
	d.unsent = nil
	return n, err
}

func (d *duplex) sendSome(fd uintptr) (done bool) {
	for len(d.unsent) > 0 {
		n, errno := transfer(syscall.SYS_SENDTO, fd, d.unsent, syscall.MSG_NOSIGNAL)
		if errno == syscall.EAGAIN {
			return false
		}
		if errno != 0 {
			d.sendError = errno
			break
		}
		d.unsent = d.unsent[n:]
	}
	return true
}

// An answerer serves a request with one read and one write.
//
// A net.Conn forgets at each Read what the poller has seen, so it must try the descriptor before it
// waits: a wasted system call, since a client that was just answered has not sent more yet. An answerer
// stays inside a single RawConn.Read, where no event is forgotten, and runs that as a coroutine.
type answerer struct {
	*duplex
	next func() (int, error, bool)
	stop func()
	// answered is set by a write. A close that came with the last input causes no event of its
	// own, so it is safe to wait without reading only after a write, which a closed peer refuses.
	answered bool
}

// Answering returns conn for one goroutine, which reads, writes and closes it in turn.
func Answering(conn net.Conn) net.Conn {
	d, ok := Duplex(conn).(*duplex)
	if !ok {
		return conn
	}
	a := &answerer{duplex: d}
	a.next, a.stop = iter.Pull2(a.reads)
	return a
}

// reads yields the outcome of each read into a.target.
func (a *answerer) reads(yield func(int, error) bool) {
	for wanted := true; wanted; {
		err := a.raw.Read(func(fd uintptr) (done bool) {
			for wanted {
				if a.answered = false; !a.receiveSome(fd) {
					return false
				}
				drained := a.readError == nil && a.received < len(a.target)
				if wanted = yield(a.received, a.readError); wanted && drained && a.answered {
					return false
				}
			}
			return true
		})
		wanted = wanted && yield(0, err)
	}
}

func (a *answerer) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	a.target = p
	n, err, open := a.next()
	if !open {
		return 0, net.ErrClosed
	}
	return n, err
}

func (a *answerer) Write(p []byte) (int, error) {
	a.answered = true
	return a.duplex.Write(p)
}

func (a *answerer) Close() error {
	a.stop()
	return a.Conn.Close()
}
