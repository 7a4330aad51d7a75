package socket

import (
	"errors"
	"io"
	"iter"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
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

func transfer(call, fd uintptr, p unsafe.Pointer, size int, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(call, fd, uintptr(p), uintptr(size), flags, 0, 0)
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
	return d.noteReceived(transfer(syscall.SYS_RECVFROM, fd, unsafe.Pointer(&d.target[0]), len(d.target), 0))
}

func (d *duplex) noteReceived(n int, errno syscall.Errno) (done bool) {
	switch {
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
		n, errno := transfer(syscall.SYS_SENDTO, fd, unsafe.Pointer(&d.unsent[0]), len(d.unsent), syscall.MSG_NOSIGNAL)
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
	// answered is set by a write. A reset that came with the last input causes no event of its
	// own, so it is safe to wait without reading only after a write, which would have failed.
	answered bool

	message unix.Msghdr
	vector  unix.Iovec
	// queue is where TCP_INQ says how much is left to read. The end of the input counts as a byte.
	queue struct {
		unix.Cmsghdr
		left int32
	}
}

// Answering returns conn for one goroutine, which reads, writes and closes it in turn.
func Answering(conn net.Conn) net.Conn {
	d, ok := Duplex(conn).(*duplex)
	if !ok {
		return conn
	}
	var refused error
	if err := d.raw.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_INQ, 1) }); err != nil || refused != nil {
		return d
	}
	a := &answerer{duplex: d}
	a.message = unix.Msghdr{Iov: &a.vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&a.queue))}
	a.next, a.stop = iter.Pull2(a.reads)
	return a
}

// reads yields the outcome of each read into a.target.
func (a *answerer) reads(yield func(int, error) bool) {
	for wanted := true; wanted; {
		err := a.raw.Read(func(fd uintptr) (done bool) {
			for wanted {
				a.answered, a.vector.Base, a.queue.left = false, &a.target[0], 1
				a.vector.SetLen(len(a.target))
				a.message.SetControllen(int(unsafe.Sizeof(a.queue)))
				if !a.noteReceived(transfer(syscall.SYS_RECVMSG, fd, unsafe.Pointer(&a.message), 0, 0)) {
					return false
				}
				drained := a.readError == nil && a.queue.left == 0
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
