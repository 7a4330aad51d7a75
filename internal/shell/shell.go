// Package shell is the SQL client behind `spandrel sql`. It works on any PostgreSQL server.
//
// Statements run one at a time, in order. A script stops at its first error; a terminal carries on.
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
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"golang.org/x/term"
)

const help = `End a statement with a semicolon. Ctrl-C cancels it.
  \timing  show or hide how long statements take
  \?       this help
  \q       quit
`

const invalidPassword = "28P01"

var errQuit = errors.New("quit")

// A Shell is one connection, and where its results and messages go.
type Shell struct {
	conn          *pgconn.PgConn
	database      string
	out, messages io.Writer
	timing        bool
}

// Connect opens a shell on url. password is used if neither url nor libpq's variables give one.
func Connect(ctx context.Context, url, password string, out, messages io.Writer) (*Shell, error) {
	config, err := pgconn.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	if config.Password == "" {
		config.Password = password
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 10 * time.Second
	}
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) {
		fmt.Fprintf(messages, "%s: %s\n", n.Severity, printable(n.Message))
	}
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: 5 * time.Second}
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == invalidPassword && config.Password == "" && OnTerminal() {
		if config.Password, err = askPassword(config.User, messages); err == nil {
			conn, err = pgconn.ConnectConfig(ctx, config)
		}
	}
	if err != nil {
		// pgconn gives a line to each attempt, with and without TLS. The last one decided.
		attempts := strings.Split(err.Error(), "\n\t")
		return nil, fmt.Errorf("cannot connect as %s: %s", config.User, attempts[len(attempts)-1])
	}
	return &Shell{conn: conn, database: config.Database, out: out, messages: messages}, nil
}

func askPassword(user string, messages io.Writer) (string, error) {
	fmt.Fprintf(messages, "Password for %s: ", user)
	defer fmt.Fprintln(messages)
	password, err := term.ReadPassword(int(os.Stdin.Fd()))
	return string(password), err
}

// Conn returns the connection, for queries whose results are not to be printed.
func (s *Shell) Conn() *pgconn.PgConn { return s.conn }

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
	var split splitter
	for {
		line, err := in.readLine("")
		ended := errors.Is(err, io.EOF)
		var statements []statement
		switch {
		case ended && split.comments > 0:
			err = errors.New("unterminated /* comment")
		case ended:
			statements, err = split.flush(), nil
		case err != nil:
		case split.idle() && isCommand(line):
			err = s.command(line)
		default:
			statements = split.feed(line, in.line)
		}
		if errors.Is(err, errQuit) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s:%d: %w", name, in.line, err)
		}
		for _, st := range statements {
			if err := s.execute(ctx, st, in); err != nil {
				return fmt.Errorf("%s:%d: %w", name, st.line, err)
			}
		}
		if ended {
			return nil
		}
	}
}

// Interact reads statements from the terminal until the user quits, or the connection or ctx ends.
func (s *Shell) Interact(ctx context.Context) error {
	fd := int(os.Stdin.Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return err
	}
	// A read of the terminal cannot be cancelled, only abandoned.
	done := make(chan error, 1)
	go func() { done <- s.interact(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return term.Restore(fd, state)
	}
}

func (s *Shell) interact(ctx context.Context) error {
	in := newTerminal(os.Stdin, os.Stdout)
	fmt.Fprintln(s.out, `Type \? for help, \q to quit.`)
	var split splitter
	for !s.conn.IsClosed() {
		line, err := in.readLine(s.prompt(split.idle()))
		switch {
		case errors.Is(err, errInterrupted):
			split, err = splitter{}, nil
		case errors.Is(err, io.EOF):
			fmt.Fprintln(s.out)
			return nil
		case err != nil:
			return err
		case split.quote == "" && isCommand(line):
			err = s.command(line)
		default:
			err = s.executeInterruptibly(ctx, split.feed(line, 0), in)
		}
		if errors.Is(err, errQuit) {
			return nil
		} else if err != nil {
			fmt.Fprintln(s.messages, err)
		}
	}
	return errors.New("the connection was lost")
}

// prompt marks an open transaction with *, and a failed one with !.
func (s *Shell) prompt(idle bool) string {
	mark := "-"
	if idle {
		mark = "="
	}
	return printable(s.database) + mark + map[byte]string{'T': "*", 'E': "!"}[s.conn.TxStatus()] + "> "
}

func isCommand(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), `\`) }

func (s *Shell) command(line string) error {
	switch name := strings.Fields(line)[0]; name {
	case `\q`:
		return errQuit
	case `\?`:
		fmt.Fprint(s.out, help)
	case `\timing`:
		s.timing = !s.timing
	case `\restrict`, `\unrestrict`:
		// pg_dump wraps its output in these to disable psql's commands that this shell lacks.
	default:
		return fmt.Errorf(`unknown command %s; \? lists them, and psql has more`, printable(name))
	}
	return nil
}

func (s *Shell) executeInterruptibly(ctx context.Context, statements []statement, in source) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	for _, st := range statements {
		if err := s.execute(ctx, st, in); err != nil {
			return err
		}
	}
	return nil
}

func (s *Shell) execute(ctx context.Context, st statement, in source) error {
	start := time.Now()
	output, err := s.send(ctx, st, in)
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return serverError{failure}
	} else if err != nil {
		return err
	}
	if s.timing {
		output += fmt.Sprintf("Time: %.3f ms\n", time.Since(start).Seconds()*1000)
	}
	_, err = io.WriteString(s.out, output)
	return err
}

// send runs a statement and returns what to print for it.
func (s *Shell) send(ctx context.Context, st statement, in source) (string, error) {
	switch st.copy {
	case copyIn:
		tag, err := s.conn.CopyFrom(ctx, &copyData{from: in}, st.text)
		return tag.String() + "\n", err
	case copyOut:
		_, err := s.conn.CopyTo(ctx, s.out, st.text)
		return "", err
	}
	var output string
	results := s.conn.Exec(ctx, st.text)
	for results.NextResult() {
		reader := results.ResultReader()
		fields := reader.FieldDescriptions()
		result := reader.Read()
		if len(fields) > 0 {
			output += formatTable(fields, result.Rows)
		} else {
			output += result.CommandTag.String() + "\n"
		}
	}
	return output, results.Close()
}

// A serverError prints the detail and hint that pgconn leaves out.
type serverError struct{ *pgconn.PgError }

func (e serverError) Unwrap() error { return e.PgError }

func (e serverError) Error() string {
	text := printable(e.PgError.Error())
	if e.Detail != "" {
		text += "\nDETAIL: " + printable(e.Detail)
	}
	if e.Hint != "" {
		text += "\nHINT: " + printable(e.Hint)
	}
	return text
}
