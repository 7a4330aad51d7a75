package sql

import (
	"bytes"
	"crypto/subtle"
	"maps"
	"slices"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/sql/catalog"
)

// A CancelKey lets a client cancel a session's statement from another connection, to any node.
type CancelKey struct{ Process, Secret uint32 }

// CancelKey returns the session's key.
func (s *Session) CancelKey() CancelKey { return s.key }

// Engines reach each other's sessions by signals, which every node receives.
const signalVersion = 1

type signalKind byte

const (
	signalCancelByKey signalKind = iota + 1
	signalCancel
	signalTerminate
	signalEvict
	signalNotify
	signalCensus
	signalSightings
	signalStatistics
	signalStreaming
)

func newSignal(kind signalKind) []byte { return []byte{signalVersion, byte(kind)} }

// Cancel cancels the statement of the session with the given key, if there is one.
func (e *Engine) Cancel(key CancelKey) {
	if !e.cancelHere(key) {
		e.db.Signal(codec.AppendUint(codec.AppendUint(newSignal(signalCancelByKey), key.Process), key.Secret))
	}
}

func (e *Engine) session(process uint32) *Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sessions[process]
}

func (e *Engine) allSessions() []*Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Values(e.sessions))
}

func (e *Engine) interrupt(process uint32, why interruption) {
	if s := e.session(process); s != nil {
		s.interrupt(why)
	}
}

// cancelHere reports whether the process is on this node.
func (e *Engine) cancelHere(key CancelKey) bool {
	s := e.session(key.Process)
	if s != nil && subtle.ConstantTimeEq(int32(s.key.Secret), int32(key.Secret)) == 1 {
		s.interrupt(errCanceled)
	}
	return s != nil
}

func (e *Engine) receive(signal []byte) {
	in := codec.NewReader(signal)
	in.Version(signalVersion)
	switch signalKind(in.Byte()) {
	case signalCancelByKey:
		e.cancelHere(CancelKey{uint32(in.Uint()), uint32(in.Uint())})
	case signalCancel:
		e.interrupt(uint32(in.Uint()), errCanceled)
	case signalTerminate:
		e.interrupt(uint32(in.Uint()), errTerminated)
	case signalEvict:
		database := catalog.OID(in.Uint())
		for _, s := range e.allSessions() {
			if s.database == database {
				s.Terminate()
			}
		}
	case signalCensus:
		go e.answerCensus(in.Uint())
	case signalSightings:
		e.receiveSightings(in)
	case signalStreaming:
		e.streamed.Store(int64(e.db.Now()))
	case signalStatistics:
		go e.statistics.Receive(bytes.Clone(in.Take(in.Len())))
	case signalNotify:
		e.notifications.Signaled(in)
	}
	if err := in.Err(); err != nil {
		e.config.Logger.Warn("cannot read a signal from another node", "error", err)
	}
}
