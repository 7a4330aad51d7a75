package sql

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// maxActivityText is how much of a query others can see.
	maxActivityText = 1024
	// censusPatience is how long a census waits for a node that is thought to be alive.
	censusPatience = time.Second
)

// activity is what other sessions can see of one.
type activity struct {
	status           atomic.Uint32 // as Ready returned it, or zero while a request is served
	transactionStart atomic.Int64

	mu          sync.Mutex
	query       []byte
	queryStart  int64
	application string
}

func (a *activity) startQuery(text string, at int64) {
	a.status.Store(0)
	a.mu.Lock()
	a.query, a.queryStart = append(a.query[:0], text[:min(len(text), maxActivityText)]...), at
	a.mu.Unlock()
}

func (a *activity) setApplication(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.application = name
}

// A sighting is a session of any node, as it was at some moment.
type sighting struct {
	process                                 uint32
	login, database                         catalog.OID
	status                                  byte
	connected, transactionStart, queryStart int64
	application, query                      string
	address                                 net.Addr
}

func (s *Session) appendSighting(dst []byte) []byte {
	a := &s.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range []int64{
		int64(s.key.Process), int64(s.login), int64(s.database), int64(a.status.Load()), s.connected, a.transactionStart.Load(), a.queryStart,
	} {
		dst = codec.AppendUint(dst, uint64(n))
	}
	for _, text := range []string{a.application, strings.ToValidUTF8(string(a.query), ""), s.address.String()} {
		dst = codec.AppendBytes(dst, text)
	}
	return dst
}

func readSighting(in *codec.Reader) sighting {
	s := sighting{
		uint32(in.Uint()), catalog.OID(in.Uint()), catalog.OID(in.Uint()), byte(in.Uint()),
		int64(in.Uint()), int64(in.Uint()), int64(in.Uint()), in.Text(), in.Text(), nil,
	}
	if address, err := netip.ParseAddrPort(in.Text()); err == nil {
		s.address = net.TCPAddrFromAddrPort(address)
	}
	return s
}

// census lists the sessions of all nodes that answer.
func (s *Session) census() (all []sighting, err error) {
	e := s.engine
	nodes, err := e.db.Nodes(s.Context())
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n txn.NodeInfo) bool { return !n.Live })
	id, answers := rand.Uint64(), make(chan []sighting, len(nodes))
	e.mu.Lock()
	e.censuses[id] = answers
	e.mu.Unlock()
	defer func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.censuses, id)
	}()
	e.db.Signal(codec.AppendUint(newSignal(signalCensus), id))
	ctx, cancel := context.WithTimeout(s.Context(), censusPatience)
	defer cancel()
	for range nodes {
		select {
		case some := <-answers:
			all = append(all, some...)
		case <-ctx.Done():
		}
	}
	return all, s.Interrupted()
}

func (e *Engine) answerCensus(id uint64) {
	e.db.Signal(codec.AppendList(codec.AppendUint(newSignal(signalSightings), id), e.allSessions(), (*Session).appendSighting))
}

func (e *Engine) receiveSightings(in *codec.Reader) {
	id, sightings := in.Uint(), codec.ReadList(in, readSighting)
	e.mu.Lock()
	defer e.mu.Unlock()
	select {
	case e.censuses[id] <- sightings:
	default: // Another node asked, or this one has stopped waiting.
	}
}

// signalBackend cancels or terminates a session on any node, and reports whether there is one.
func (s *Session) signalBackend(process int64, kind signalKind) (types.Value, error) {
	all, err := s.census()
	if err != nil {
		return types.Null, err
	}
	i := slices.IndexFunc(all, func(other sighting) bool { return int64(other.process) == process })
	if i < 0 {
		s.warn(pgerr.Warning, "PID %d is not a backend process", process)
		return types.NewBool(false), nil
	}
	user, owner := s.view.User(), all[i].login
	if s.view.IsSuperuser(owner) && !s.view.IsSuperuser(user) || !s.view.ActsAs(user, owner) && !s.view.ActsAs(user, catalog.SignalBackendRole) {
		return types.Null, pgerr.New(pgerr.InsufficientPrivilege, "permission denied to signal the process")
	}
	signal := codec.AppendUint(newSignal(kind), all[i].process)
	if s.engine.session(all[i].process) != nil {
		s.engine.receive(signal)
	} else {
		s.engine.db.Signal(signal)
	}
	return types.NewBool(true), s.Interrupted()
}
