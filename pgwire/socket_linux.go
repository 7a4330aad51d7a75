package pgwire

import (
	"errors"
	"io"
	"iter"
	"net"
	"syscall"
	"unsafe"
)

// A socket serves a request with one read and one write.
//
// A net.Conn forgets at each Read what the poller has seen, so it must try the descriptor before it
// waits: a wasted system call, since a client that was just answered has not sent more yet. A socket
// stays inside a single RawConn.Read, where no event is forgotten, and runs that as a coroutine.
// Its calls never block, so it also spares them the scheduler's hand-offs.
type socket struct {
	net.Conn
	raw syscall.RawConn

	next   func() (int, error, bool)
	stop   func()
	target []byte
	// answered is set by a write. A close that came with the last input causes no event of its
	// own, so it is safe to wait without reading only after a write, which a closed peer refuses.
	answered bool

	unsent    []byte
	sendError error
	send      func(fd uintptr) bool
}

func tune(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	s := &socket{Conn: conn, raw: raw}
	s.next, s.stop = iter.Pull2(s.reads)
	s.send = s.sendSome
	return s
}

func transfer(call, fd uintptr, p []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
		if errno != syscall.EINTR {
			return int(n), errno
		}
	}
}

// reads yields the outcome of each read into s.target.
func (s *socket) reads(yield func(int, error) bool) {
	for wanted := true; wanted; {
		err := s.raw.Read(func(fd uintptr) (done bool) {
			for wanted {
				n, errno := transfer(syscall.SYS_RECVFROM, fd, s.target, 0)
				drained := n < len(s.target)
				s.answered = false
				switch {
				case errno == syscall.EAGAIN:
					return false
				case errno != 0:
					wanted = yield(0, errno)
				case n == 0:
					wanted = yield(0, io.EOF)
				default:
					if wanted = yield(n, nil); wanted && drained && s.answered {
						return false
					}
				}
			}
			return true
		})
		wanted = wanted && yield(0, err)
	}
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.target = p
	n, err, open := s.next()
	if !open {
		return 0, net.ErrClosed
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.unsent, s.sendError, s.answered = p, nil, true
	err := errors.Join(s.raw.Write(s.send), s.sendError)
	n := len(p) - len(s.unsent)
	s.unsent = nil
	return n, err
}

func (s *socket) sendSome(fd uintptr) (done bool) {
	for len(s.unsent) > 0 {
		n, errno := transfer(syscall.SYS_SENDTO, fd, s.unsent, syscall.MSG_NOSIGNAL)
		if errno == syscall.EAGAIN {
			return false
		}
		if errno != 0 {
			s.sendError = errno
			break
		}
		s.unsent = s.unsent[n:]
	}
	return true
}

// Close is for the goroutine that reads.
func (s *socket) Close() error {
	s.stop()
	return s.Conn.Close()
}
