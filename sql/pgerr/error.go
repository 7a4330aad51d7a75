// Package pgerr defines the errors that reach a client.
//
// An error gets its SQLSTATE where it arises, and callers find it with errors.As. An error
// without one goes out as XX000, which no input may cause.
package pgerr

import (
	"errors"
	"fmt"
)

// Code is a five-character SQLSTATE.
type Code string

// Error holds the fields of the protocol's error and notice messages.
type Error struct {
	Code    Code
	Message string
	Detail  string
	Hint    string
	// Position counts characters of the statement from 1. Zero means none.
	Position int
	// Where says what was running, such as a line of COPY's input.
	Where      string
	Schema     string
	Table      string
	Column     string
	DataType   string
	Constraint string
}

// New returns an error with a formatted message.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Unsupported refuses a feature by its name.
func Unsupported(format string, args ...any) *Error {
	return New(FeatureNotSupported, "%s is not supported", fmt.Sprintf(format, args...))
}

// TooDeep refuses input that nests past a limit.
func TooDeep() *Error { return New(StatementTooComplex, "stack depth limit exceeded") }

func (e *Error) Error() string { return e.Message }

// WithDetail returns a copy of e with a detail line.
func (e *Error) WithDetail(format string, args ...any) *Error {
	c := *e
	c.Detail = fmt.Sprintf(format, args...)
	return &c
}

// WithHint returns a copy of e with a hint.
func (e *Error) WithHint(format string, args ...any) *Error {
	c := *e
	c.Hint = fmt.Sprintf(format, args...)
	return &c
}

// From returns the Error that err wraps, or an internal error with err's text.
// The result may be shared, so copy it before changing it.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: InternalError, Message: err.Error()}
}

// Is reports whether err carries the given code.
func Is(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// At gives err a position in the statement, unless it has one or is not an Error.
func At(err error, position int) error {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Position != 0 {
		return err
	}
	c := *e
	c.Position = position
	return &c
}

// WithoutPosition is for an error in a text other than the one that the client has just sent.
func WithoutPosition(err error) error {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Position == 0 {
		return err
	}
	c := *e
	c.Position = 0
	return &c
}
