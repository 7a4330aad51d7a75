// Package shell is the SQL client behind `spandrel sql`. It works on any PostgreSQL server.
//
// Invariants:
//   - 1: statements run one at a time, in order. A script stops at its first error; a terminal carries on.
//   - 2: no statement is sent twice. A terminal connects again after a loss, and a script does not.
//   - 3: text from the server reaches a terminal only with its control characters spelled out.
package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/term"
)

var errQuit = errors.New("quit")

// A Shell is one connection, and where its results and messages go.
type Shell struct {
	// Extra holds more backslash commands.
	Extra []Command

	config  *pgconn.Config
	conn    *pgconn.PgConn
	cluster cluster
	names   map[string][]string // the columns of each relation, for completion; nil if stale

	screen, messages io.Writer
	out              io.Writer // the screen, or the file of \o
	style            style
	timing           bool

	last        statement // what \g and \watch repeat
	restriction string    // the key of \restrict, while that is in force
	depth       int       // of \i
}

// Conn returns the connection, for queries whose results are not to be printed.
func (s *Shell) Conn() *pgconn.PgConn { return s.conn }

// Config returns what the connection was made with.
func (s *Shell) Config() *pgconn.Config { return s.config }

// Close ends the connection, which rolls back an open transaction.
func (s *Shell) Close() {
	_ = s.conn.Conn().Close() // Unlike the PgConn, the socket may be closed while it is in use.
}

// OnTerminal reports whether a person is at standard input and output.
func OnTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
}

// Run executes a script up to its first error, which it labels with name and a line number.
func (s *Shell) Run(ctx context.Context, name string, r io.Reader) error {
	in := newScript(r)
	return quitting(s.run(ctx, name, in, in))
}

// RunCommand is Run for text from the command line, where COPY FROM STDIN reads data.
func (s *Shell) RunCommand(ctx context.Context, text string, data io.Reader) error {
	return quitting(s.run(ctx, "command", newScript(strings.NewReader(text)), newScript(data)))
}

func quitting(err error) error {
	if errors.Is(err, errQuit) {
		return nil
	}
	return err
}

func (s *Shell) run(ctx context.Context, name string, in, data *script) error {
	var split splitter
	for ended := false; !ended; {
		line, err := in.readLine()
		var statements []statement
		switch ended = errors.Is(err, io.EOF); {
		case ended && split.comments > 0:
			return fmt.Errorf("%s:%d: unterminated /* comment", name, in.line)
		case ended:
			statements = split.flush()
		case err != nil:
			return fmt.Errorf("%s:%d: %w", name, in.line, err)
		default:
			statements = split.feed(line, in.line)
		}
		for _, st := range statements {
			if err := s.perform(ctx, st, data); err != nil {
				return fmt.Errorf("%s:%d: %w", name, st.line, err)
			}
		}
	}
	return nil
}

func interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(ctx, os.Interrupt)
}

// perform runs a statement or a command. SIGINT cancels it.
func (s *Shell) perform(ctx context.Context, st statement, in source) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	if st.command != "" {
		return s.command(ctx, st, in)
	}
	if err := s.execute(ctx, st, in); err != nil || ctx.Err() == nil {
		return err
	}
	return errors.New("interrupted, too late to cancel this statement")
}

func (s *Shell) execute(ctx context.Context, st statement, in source) error {
	s.last, s.names = statement{text: st.text, copy: st.copy}, nil
	return s.timed(st.text, func() error {
		switch st.copy {
		case copyIn:
			return s.printTag(s.conn.CopyFrom(ctx, &copyData{from: in}, st.text))
		case copyOut:
			_, err := s.conn.CopyTo(ctx, s.out, st.text)
			return err
		}
		results := s.conn.Exec(ctx, st.text)
		for results.NextResult() {
			if err := s.printResult(results.ResultReader()); err != nil {
				_ = results.Close() // It repeats the error.
				return err
			}
		}
		return results.Close()
	})
}

// timed runs the statement sql by calling send, and adds to its error or tells its time.
func (s *Shell) timed(sql string, send func() error) error {
	start := time.Now()
	err := send()
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return serverError{failure, sql}
	}
	if s.timing && err == nil {
		fmt.Fprintf(s.remarks(), "Time: %.3f ms\n", time.Since(start).Seconds()*1000)
	}
	return err
}
