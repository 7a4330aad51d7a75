package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/reeflective/readline"
	"golang.org/x/term"
)

// A terminal yields the lines of what the user enters, which is whole statements unless it is COPY's data.
type terminal struct {
	editor  *readline.Shell
	pending []string
	copying bool
}

func (t *terminal) readLine() (string, error) {
	if len(t.pending) == 0 {
		entered, err := t.editor.Readline()
		if err != nil {
			return "", err
		}
		t.pending = slices.Collect(strings.Lines(entered + "\n"))
	}
	line := t.pending[0]
	t.pending = t.pending[1:]
	return line, nil
}

// finished reports whether text ends outside any statement, or in the data of a COPY.
func finished(text string) bool {
	var split splitter
	for line := range strings.Lines(text + "\n") {
		if slices.ContainsFunc(split.feed(line, 0), func(st statement) bool { return st.copy == copyIn || strings.HasPrefix(st.command, `\q`) }) {
			return true
		}
	}
	return split.idle()
}

var secretive = regexp.MustCompile(`(?i)password|://[^/ ]*:[^/ ]*@`)

// A discreet history keeps out what mentions a password, and COPY's data.
type discreet struct {
	readline.History
	terminal *terminal
}

func (h discreet) Write(entered string) (int, error) {
	if h.terminal.copying || secretive.MatchString(entered) {
		return h.Len(), nil
	}
	return h.History.Write(entered)
}

// makeRoom scrolls, if need be, until there are two rows below the cursor, and leaves that in its place in the text.
// The editor steps down to clear what follows an entry, which on the window's last row would clear the entry instead.
const makeRoom = "\x1bD\x1bD\x1bM\x1bM"

func (s *Shell) newTerminal(ctx context.Context, historyFile string) *terminal {
	t := &terminal{editor: readline.NewShell()}
	history := readline.NewInMemoryHistory()
	if historyFile != "" {
		history, _ = readline.NewHistoryFromFile(historyFile) // The first write makes a missing file.
	}
	t.editor.History.Add("history", discreet{history, t})
	for option, on := range map[string]bool{
		"enable-bracketed-paste": true,
		// The editor drops the keys that arrive along with the terminal's answer.
		"cursor-position-probe": false,
		// Without these, text other than ASCII is taken for Meta keys.
		"convert-meta": false, "input-meta": true, "output-meta": true,
	} {
		_ = t.editor.Config.Set(option, on) // It only stores the value.
	}
	t.editor.SyntaxHighlighter = func(text []rune) string { return string(text) + makeRoom }
	t.editor.Prompt.Primary(func() string {
		switch {
		case t.copying:
			return ">> "
		case s.conn.IsClosed():
			return "(not connected)> "
		}
		return printable(s.database()) + "=" + map[byte]string{'T': "*", 'E': "!"}[s.conn.TxStatus()] + "> "
	})
	t.editor.AcceptMultiline = func(text []rune) bool { return t.copying || finished(string(text)) }
	t.editor.Completer = func(text []rune, cursor int) readline.Completions {
		typed, candidates := complete(string(text[:cursor]), string(text[cursor:]), s.loadNames(ctx), s.commands())
		if typed == "" && cursor > 0 && text[cursor-1] != ' ' {
			return readline.Completions{} // The editor would match them against the punctuation.
		}
		completions := readline.CompleteValues(candidates...)
		completions.PREFIX = typed
		return completions
	}
	return t
}

// Interact reads statements from the terminal until the user quits or ctx ends. The history is kept in a file, if one is named.
func (s *Shell) Interact(ctx context.Context, historyFile string) error {
	fd := int(os.Stdin.Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return err
	}
	// A read of the terminal cannot be cancelled, only abandoned.
	done := make(chan error, 1)
	go func() { done <- s.interact(ctx, s.newTerminal(ctx, historyFile)) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return term.Restore(fd, state)
	}
}

func (s *Shell) interact(ctx context.Context, t *terminal) error {
	fmt.Fprintln(s.screen, `Type \? for help, \q to quit.`)
	s.cluster = s.survey(ctx)
	for split := (splitter{}); ; {
		line, err := t.readLine()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, readline.ErrInterrupt):
			return err
		case err == nil:
			err = s.performAll(ctx, split.feed(line, 0), t)
		}
		if errors.Is(err, errQuit) {
			return nil
		}
		if err == nil {
			continue
		}
		// What came after the error in the same entry may depend on what failed.
		if split, t.pending = (splitter{}), nil; !errors.Is(err, readline.ErrInterrupt) {
			fmt.Fprintln(s.messages, err)
		}
		if s.conn.IsClosed() {
			s.Revive(ctx)
		}
	}
}

func (s *Shell) performAll(ctx context.Context, statements []statement, t *terminal) error {
	t.copying = true // Only COPY reads from the terminal meanwhile.
	defer func() { t.copying = false }()
	for _, st := range statements {
		connected := !s.conn.IsClosed()
		err := s.perform(ctx, st, t)
		switch {
		case err == nil:
		case errors.Is(err, errQuit) || !s.conn.IsClosed():
			return err
		case connected:
			return fmt.Errorf("%w\nThe connection was lost. If that was a change or a COMMIT, it may or may not have taken effect.", err)
		default:
			return errors.New("The shell is not connected, so that was not run.")
		}
	}
	return nil
}

// Revive connects to another node if the shell's own has gone, and learns of any new nodes.
func (s *Shell) Revive(ctx context.Context) {
	ctx, stop := interruptible(ctx)
	defer stop()
	if err := s.conn.Ping(ctx); s.conn.IsClosed() && err != nil {
		if err := s.reconnect(ctx); err != nil {
			fmt.Fprintln(s.messages, err)
		}
	} else if found := s.survey(ctx); found.id != "" {
		s.cluster = found
	}
}
