package sql

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
	"unicode/utf8"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/usage"
	"github.com/spandreldb/spandrel/txn"
)

// maxRetries bounds how often one request is tried again after conflicts.
const maxRetries = 100

var storeErrors = []struct {
	err  error
	code pgerr.Code
	hint string
}{
	{txn.ErrOutcomeUnknown, pgerr.StatementCompletionUnknown, "Check whether the transaction took effect before trying it again."},
	{txn.ErrSerialization, pgerr.SerializationFailure, "The transaction might succeed if retried."},
	{txn.ErrRestart, pgerr.SerializationFailure, "The transaction might succeed if retried."},
	{txn.ErrDeadlock, pgerr.DeadlockDetected, ""},
	{txn.ErrLockUnavailable, pgerr.LockNotAvailable, ""},
	{txn.ErrLockTimeout, pgerr.LockNotAvailable, ""},
	{txn.ErrUnavailable, pgerr.CannotConnectNow, "Most of the cluster's nodes are down or cut off from this one. Nothing was committed."},
	{txn.ErrLocksLost, pgerr.AdminShutdown, "Connect again, and take the locks anew."},
	{txn.ErrTooOld, pgerr.SnapshotTooOld, "The versions that it reads are past spandrel.history_retention."},
	{txn.ErrFuture, pgerr.InvalidParameterValue, "Set spandrel.read_at to an earlier time."},
	{txn.ErrDamaged, pgerr.DataCorrupted, "Restore a backup."},
	{txn.ErrTooLarge, pgerr.ProgramLimitExceeded, ""},
	{txn.ErrSequenceExhausted, pgerr.SequenceGeneratorLimitExceeded, ""},
}

// translate gives an error of any layer its SQLSTATE.
func translate(err error) *pgerr.Error {
	for _, known := range storeErrors {
		if errors.Is(err, known.err) {
			return &pgerr.Error{Code: known.code, Message: err.Error(), Hint: known.hint}
		}
	}
	return pgerr.From(err)
}

// Abort deals with the error of a message. It returns what to tell the client,
// or nil if it has instead had the client's connection replay the transaction.
func (s *Session) Abort(err error) *pgerr.Error {
	s.interrupts.disarm(&s.interrupts.timer)
	if errors.Is(err, txn.ErrSerialization) && s.retry() {
		s.timing.entry = nil
		s.timing.count(usage.Retry)
		return nil
	}
	if errors.Is(err, context.Canceled) && s.Interrupted() != nil {
		err = s.Interrupted()
	}
	s.forgetCancel()
	s.reveal()
	if unpublished := s.publish(); unpublished != nil {
		err = unpublished
	}
	if errors.Is(err, txn.ErrLocksLost) {
		s.interrupt(interruption{translate(err), true})
	}
	s.fail()
	report := *translate(err)
	s.stopTiming(&report)
	s.timing.count(usage.Failure)
	if report.Code == pgerr.InternalError {
		s.engine.config.Logger.Error("a statement failed with an internal error", "error", err)
	}
	if text := s.request.text; report.Position > len(text)+1 {
		report.Position = 0
	} else if report.Position > 0 {
		report.Position = utf8.RuneCountInString(text[:report.Position-1]) + 1
	}
	s.request.several, s.request.index = false, 0
	return &report
}

func (s *Session) retry() bool {
	if !s.tx.repeatable || s.request.retries == maxRetries || s.Interrupted() != nil || !s.client.Replay() {
		return false
	}
	s.rollback()
	s.prepared.undo()
	s.request.resumeAt, s.request.index = s.tx.firstIndex, 0
	s.request.retries++
	// The first retry is at once, as its rival has most likely committed.
	time.Sleep(rand.N(1 + time.Duration(s.request.retries-1)*500*time.Microsecond))
	return true
}

// Recover returns the error for a panic during a message. It gives up the whole
// transaction and every open portal, since the panic may have left them in any state.
func (s *Session) Recover(panicked any) error {
	inBlock := s.tx.state == block || s.tx.state == failed
	s.portals = portalSet{}
	s.tx.running, s.routines.calls = false, calls{}
	s.applyRoles()
	s.rollback()
	if inBlock {
		s.tx.state = failed
	}
	if e, ok := panicked.(*pgerr.Error); ok {
		return e
	}
	return pgerr.New(pgerr.InternalError, "internal error: %v", panicked)
}
