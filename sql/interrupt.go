package sql

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// An interruption is a reason to stop a session's statement, and perhaps the session.
type interruption struct {
	err   *pgerr.Error
	fatal bool
}

var (
	errCanceled         = interruption{err: pgerr.New(pgerr.QueryCanceled, "canceling statement due to user request")}
	errStatementTimeout = interruption{err: pgerr.New(pgerr.QueryCanceled, "canceling statement due to statement timeout")}

	errTerminated         = interruption{pgerr.New(pgerr.AdminShutdown, "terminating connection due to administrator command"), true}
	errMailOverflow       = interruption{pgerr.New(pgerr.ProgramLimitExceeded, "terminating connection because too many notifications wait for it"), true}
	errIdleSession        = interruption{pgerr.New(pgerr.IdleSessionTimeout, "terminating connection due to idle-session timeout"), true}
	errIdleInTransaction  = interruption{pgerr.New(pgerr.IdleInTransactionSessionTimeout, "terminating connection due to idle-in-transaction timeout"), true}
	errTransactionTimeout = interruption{pgerr.New(pgerr.TransactionTimeout, "terminating connection due to transaction timeout"), true}
)

// interrupts is how other goroutines reach a session. One context serves all its
// statements until one is canceled, so a statement costs no context of its own.
type interrupts struct {
	canceled atomic.Bool // ctx has ended; this is cheaper to poll
	ended    atomic.Pointer[pgerr.Error]
	draining atomic.Bool

	mu     sync.Mutex
	ctx    context.Context // only the session's goroutine writes it
	cancel context.CancelCauseFunc

	timer            alarm // for a statement, or for the wait for one
	transactionTimer alarm
}

// An alarm is armed only where a timeout is set. The session's goroutine writes it, under the mutex.
type alarm struct {
	timer *time.Timer
}

func (s *Session) interrupt(why interruption) {
	s.interrupts.mu.Lock()
	defer s.interrupts.mu.Unlock()
	s.interruptLocked(why)
}

func (s *Session) interruptLocked(why interruption) {
	in := &s.interrupts
	if why.fatal {
		in.ended.CompareAndSwap(nil, why.err)
	}
	in.cancel(why.err)
	in.canceled.Store(true)
	s.client.Wake(why.fatal)
}

// forgetCancel drops a request to cancel that has been obeyed, or came too late.
func (s *Session) forgetCancel() {
	if s.interrupts.canceled.Load() {
		s.renewContext()
	}
}

func (s *Session) renewContext() {
	in := &s.interrupts
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.ended.Load() == nil {
		in.ctx, in.cancel = context.WithCancelCause(s.engine.ctx)
		in.canceled.Store(false)
		s.exec.Ctx = in.ctx
	}
}

// arm has the session interrupted after d, unless d is zero or the alarm is first disarmed.
func (s *Session) arm(a *alarm, d time.Duration, why interruption) {
	in := &s.interrupts
	if in.disarm(a); d == 0 {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if a.timer == timer {
			s.interruptLocked(why)
		}
	})
	a.timer = timer
}

func (in *interrupts) disarm(a *alarm) {
	if a.timer != nil {
		in.mu.Lock()
		defer in.mu.Unlock()
		a.timer.Stop()
		a.timer = nil
	}
}

func (in *interrupts) stop() {
	in.disarm(&in.timer)
	in.cancel(errTerminated.err)
}

// Interrupted returns an error once the running statement has been canceled.
func (s *Session) Interrupted() error {
	if !s.interrupts.canceled.Load() {
		return nil
	}
	return context.Cause(s.interrupts.ctx)
}

// Ended returns why the session must close, if it must.
func (s *Session) Ended() error {
	if err := s.interrupts.ended.Load(); err != nil {
		return err
	}
	if s.interrupts.draining.Load() && !s.request.open && s.tx.state == idle {
		return errTerminated.err
	}
	return nil
}

// Terminate ends the session, whatever it is doing. Any goroutine may call it.
func (s *Session) Terminate() { s.interrupt(errTerminated) }

// Drain ends the session once it is outside a transaction. Any goroutine may call it.
func (s *Session) Drain() {
	s.interrupts.draining.Store(true)
	s.client.Wake(false)
}
