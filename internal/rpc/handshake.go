package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/internal/codec"
)

const (
	// protocolVersion covers the frames and every body that they carry. It is the
	// id of a connection's first frame, whose header no version may change.
	protocolVersion  = 1
	handshakeTimeout = 2 * time.Second
	answerTimeout    = 5 * time.Second
	acceptRetry      = 50 * time.Millisecond
)

// A Refusal says why two nodes will not talk. Trying again does not help.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// A hello opens a connection. It comes from a node that wants a link, or, with
// no sender and a question, from Ask.
type hello struct {
	cluster  string
	from, to NodeID
	address  string
	question []byte
}

func (h hello) append(dst []byte) []byte {
	dst = codec.AppendBytes(dst, h.cluster)
	dst = codec.AppendUint(codec.AppendUint(dst, h.from), h.to)
	return codec.AppendBytes(codec.AppendBytes(dst, h.address), h.question)
}

func readHello(r *codec.Reader) hello {
	return hello{cluster: r.Text(), from: NodeID(r.Uint()), to: NodeID(r.Uint()), address: r.Text(), question: r.Bytes()}
}

// exchange sends a hello and returns the answer. It closes w if it fails.
func (w *wire) exchange(ctx context.Context, version uint64, h hello) (answer []byte, err error) {
	defer context.AfterFunc(ctx, w.close)()
	defer func() {
		if err != nil {
			w.close()
		}
	}()
	if _, err := w.tls.Write(appendFrame(nil, header{kind: kindHello, id: version}, h.append(nil))); err != nil {
		return nil, err
	}
	reply, body, err := readFrame(w.in)
	switch {
	case err != nil:
		return nil, err
	case reply.kind == kindRefusal:
		return nil, Refusal(body)
	case reply.kind != kindReply:
		return nil, RemoteError(body)
	}
	return body, nil
}

// Ask puts one question to the Answer function of the node at address. It needs
// only the key, so a node can use it before it has an id. If cluster is not
// empty, a node of another cluster refuses.
func Ask(ctx context.Context, dial Dialer, address, key, cluster string, question []byte) ([]byte, error) {
	secure, err := deriveTLS(key)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout+answerTimeout)
	defer cancel()
	w, err := dialWire(ctx, dial, address, secure)
	if err != nil {
		return nil, err
	}
	defer w.close()
	return w.exchange(ctx, protocolVersion, hello{cluster: cluster, question: question})
}

func (e *Endpoint) greet(to NodeID, address string) (*wire, error) {
	if e.withdrawn.Load() {
		return nil, errWithdrawn
	}
	ctx, cancel := context.WithTimeout(e.ctx, handshakeTimeout)
	defer cancel()
	w, err := dialWire(ctx, e.config.Dial, address, e.tls.Load())
	if err != nil {
		return nil, err
	}
	now, err := w.exchange(ctx, protocolVersion, hello{cluster: e.config.Cluster, from: e.config.Self, to: to, address: e.config.Address})
	if err != nil {
		return nil, err
	}
	e.config.Clock.Observe(clock.Timestamp(codec.NewReader(now).Int64()))
	return w, nil
}

// Serve accepts other nodes in the background, until Close closes listener.
func (e *Endpoint) Serve(listener net.Listener) {
	e.running.Go(func() {
		<-e.ctx.Done()
		_ = listener.Close()
	})
	e.running.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				e.running.Go(func() { e.accept(conn) })
			case errors.Is(err, net.ErrClosed):
				return
			default:
				e.config.Logger.Warn("cannot accept a connection from a node", "error", err)
				time.Sleep(acceptRetry)
			}
		}
	})
}

func (e *Endpoint) accept(conn net.Conn) {
	w := newWire(conn, tls.Server, e.tls.Load())
	defer w.close()
	h, err := e.welcome(w)
	var refusal Refusal
	switch {
	case errors.As(err, &refusal):
		// The dialler reports it. It may try several times a second.
		e.config.Logger.Debug("refused a node", "address", conn.RemoteAddr(), "reason", refusal)
	case err != nil || h.from == 0:
	case h.from < e.config.Self:
		e.SetPeer(h.from, h.address)
	default:
		p := e.locate(h.from, h.address)
		e.runLink(p, w)
		p.hurry()
	}
}

// welcome reads a hello and answers it.
func (e *Endpoint) welcome(w *wire) (hello, error) {
	ctx, cancel := context.WithTimeout(e.ctx, handshakeTimeout+answerTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, w.close)()
	first, body, err := readFrame(w.in)
	if err != nil {
		return hello{}, err
	}
	r := codec.NewReader(body)
	h := readHello(r)
	answer := codec.AppendInt64(nil, e.config.Clock.Now())
	switch {
	case first.kind != kindHello || first.id != protocolVersion:
		err = Refusal(fmt.Sprintf("node %d speaks protocol version %d, not %d", e.config.Self, protocolVersion, first.id))
	case e.withdrawn.Load():
		err = errWithdrawn
	case r.Err() != nil:
		err = r.Err()
	case h.cluster != e.config.Cluster && (h.cluster != "" || h.from != 0):
		err = Refusal(fmt.Sprintf("that node belongs to cluster %s, not to cluster %s", e.config.Cluster, h.cluster))
	case h.from == 0 && e.config.Answer != nil:
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		answer, err = e.config.Answer(ctx, h.question)
		cancel()
	case h.to != e.config.Self || h.from == e.config.Self:
		err = Refusal(fmt.Sprintf("that address belongs to node %d, not to node %d", e.config.Self, h.to))
	}

	reply := header{kind: kindReply}
	if err != nil {
		reply.kind, answer = kindFailure, []byte(err.Error())
		if errors.As(err, new(Refusal)) {
			reply.kind = kindRefusal
		}
	}
	_, unsent := w.tls.Write(appendFrame(nil, reply, answer))
	return h, errors.Join(err, unsent)
}
