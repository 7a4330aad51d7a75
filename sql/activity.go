package sql

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/monitor"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/usage"
	"github.com/spandreldb/spandrel/sql/xid"
	"github.com/spandreldb/spandrel/txn"
)

const (
	// maxActivityText is how much of a query others can see.
	maxActivityText = 1024
	// censusPatience is how long a census waits for a node that is thought to be alive.
	censusPatience = time.Second
	// beingAssigned stands for the id of a transaction that has asked for one.
	beingAssigned = -1
)

// activity is what other sessions can see of one.
type activity struct {
	status           atomic.Uint32 // as Ready returned it, or zero while a request is served
	transactionStart atomic.Int64
	transactionID    atomic.Int64 // zero if there is none, or beingAssigned
	// census is the last that the session itself took, and the time and place of the statement that asked.
	census struct {
		of [2]int64
		monitor.Report
	}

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

func (s *Session) sighting() monitor.Sighting {
	a := &s.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	address, _ := netip.ParseAddrPort(s.address.String()) // One that is not of TCP is not shown.
	return monitor.Sighting{
		Process: s.key.Process, Session: s.store.ID(), Login: s.login, Database: s.database, Status: byte(a.status.Load()),
		Connected: s.connected, TransactionStart: a.transactionStart.Load(), QueryStart: a.queryStart, TransactionID: a.transactionID.Load(),
		Application: a.application, Query: usage.Redact(strings.ToValidUTF8(string(a.query), "")), Address: address, Progress: s.tables.Meter.Read(),
	}
}

// census gathers the reports of all nodes that answer. The views and functions of one statement share it, so they agree.
func (s *Session) census() (all monitor.Report, err error) {
	e, statement := s.engine, [2]int64{s.call.StatementTime, int64(s.request.index)}
	if last := &s.activity.census; last.of == statement && s.routines.depth == 0 {
		return last.Report, nil
	}
	nodes, err := e.db.Nodes(s.Context())
	if err != nil {
		return all, err
	}
	nodes = slices.DeleteFunc(nodes, func(n txn.NodeInfo) bool { return !n.Live })
	id, answers := rand.Uint64(), make(chan monitor.Report, len(nodes))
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
			all.Sessions, all.Locks, all.Waits = append(all.Sessions, some.Sessions...), append(all.Locks, some.Locks...), append(all.Waits, some.Waits...)
		case <-ctx.Done():
		}
	}
	s.activity.census.of, s.activity.census.Report = statement, all
	return all, s.Interrupted()
}

func (e *Engine) answerCensus(id uint64) {
	var own monitor.Report
	own.Locks, own.Waits = e.db.Locks()
	for _, s := range e.allSessions() {
		own.Sessions = append(own.Sessions, s.sighting())
	}
	text, _ := json.Marshal(own) // It holds only numbers and strings.
	e.db.Signal(append(codec.AppendUint(newSignal(signalSightings), id), text...))
}

func (e *Engine) receiveSightings(in *codec.Reader) {
	id, text := in.Uint(), in.Take(in.Len())
	e.mu.Lock()
	answers := e.censuses[id]
	e.mu.Unlock()
	var answer monitor.Report
	if answers == nil || json.Unmarshal(text, &answer) != nil {
		return // Another node asked, or this one has stopped waiting.
	}
	select {
	case answers <- answer:
	default:
	}
}

// signalBackend cancels or terminates a session on any node, and reports whether there is one.
func (s *Session) signalBackend(process int64, kind signalKind) (types.Value, error) {
	census, err := s.census()
	if err != nil {
		return types.Null, err
	}
	all := census.Sessions
	i := slices.IndexFunc(all, func(other monitor.Sighting) bool { return int64(other.Process) == process })
	if i < 0 {
		s.warn(pgerr.Warning, "PID %d is not a backend process", process)
		return types.NewBool(false), nil
	}
	user, owner := s.view.User(), all[i].Login
	if s.view.IsSuperuser(owner) && !s.view.IsSuperuser(user) || !s.view.ActsAs(user, owner) && !s.view.ActsAs(user, catalog.SignalBackendRole) {
		return types.Null, pgerr.New(pgerr.InsufficientPrivilege, "permission denied to signal the process")
	}
	signal := codec.AppendUint(newSignal(kind), all[i].Process)
	if s.engine.session(all[i].Process) != nil {
		s.engine.receive(signal)
	} else {
		s.engine.db.Signal(signal)
	}
	return types.NewBool(true), s.Interrupted()
}

func (s *Session) transactionID() (id int64, err error) {
	if s.tx.id == 0 {
		s.activity.transactionID.Store(beingAssigned)
		s.tx.id, err = xid.Next(s.Context(), s.engine.db)
		s.activity.transactionID.Store(s.tx.id)
	}
	return s.tx.id, err
}

// isRunning reports whether a session of any node that answers has the transaction with an id that was handed out.
func (s *Session) isRunning(id int64) (bool, error) {
	if slices.ContainsFunc(s.engine.allSessions(), func(own *Session) bool { return own.activity.transactionID.Load() == id }) {
		return true, nil
	}
	// A session that is being given an id may be getting this one, so it is asked again.
	var unsure []uint32
	for first := true; first || len(unsure) > 0; first = false {
		s.activity.census.of = [2]int64{}
		census, err := s.census()
		if err != nil {
			return false, err
		}
		var still []uint32
		for _, other := range census.Sessions {
			if other.TransactionID == id {
				return true, nil
			}
			if other.TransactionID == beingAssigned && (first || slices.Contains(unsure, other.Process)) {
				still = append(still, other.Process)
			}
		}
		unsure = still
	}
	return false, nil
}
