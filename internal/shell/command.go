package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spandreldb/spandrel/sql/password"
)

// maxDepth bounds files that include files.
const maxDepth = 64

// A Command is a backslash command. One with no Help is left out of \?.
type Command struct {
	Names      string // separated by spaces
	Args, Help string
	Run        func(ctx context.Context, s *Shell, c Call) error
}

// A Call is one use of a command.
type Call struct {
	// Args are the words after the name, less their single quotes.
	Args      []string
	rest      string    // the same, as it was written
	statement statement // the unfinished one that came before the command, if any
	in        source
}

func (c Call) arg(i int) string {
	if i < len(c.Args) {
		return c.Args[i]
	}
	return ""
}

func (s *Shell) commands() []Command {
	return slices.Concat(s.Extra, describeCommands(), []Command{
		{`\c \connect`, "[DATABASE [USER]]", "connect anew", connect},
		{`\conninfo`, "", "show where the shell is connected", func(_ context.Context, s *Shell, _ Call) error {
			fmt.Fprintf(s.screen, "Connected to database %q as %q at %s.\n", s.database(), s.config.User, s.conn.Conn().RemoteAddr())
			return nil
		}},
		{`\password`, "[ROLE]", "change a password, without sending or showing it", changePassword},
		{`\copy`, "TABLE FROM|TO FILE [OPTIONS]", "COPY with a file on this machine", copyFile},
		{`\i \include`, "FILE", "run a file", include},
		{`\o \out`, "[FILE]", "send results to a file, or to the screen again", redirect},
		{`\echo`, "TEXT", "print text", func(_ context.Context, s *Shell, c Call) error {
			_, err := fmt.Fprintln(s.screen, strings.Join(c.Args, " "))
			return err
		}},
		{`\g`, "", "run the statement, or the last one again", again},
		{`\gx`, "", "the same, with a line for each value", func(ctx context.Context, s *Shell, c Call) error {
			defer func(before style) { s.style = before }(s.style)
			s.style.expanded = true
			return again(ctx, s, c)
		}},
		{`\watch`, "[SECONDS]", "run it again and again, until Ctrl-C", watch},
		{`\format`, "table|csv|json", "choose how results are printed", func(_ context.Context, s *Shell, c Call) error { return s.SetFormat(c.arg(0)) }},
		{`\pset`, "format|null VALUE", "the same, or choose how a table shows NULL", setOption},
		{`\x`, "[on|off]", "print a line for each value", toggle(func(s *Shell) *bool { return &s.style.expanded })},
		{`\t`, "[on|off]", "print rows only", toggle(func(s *Shell) *bool { return &s.style.bare })},
		{`\timing`, "[on|off]", "show how long statements take", toggle(func(s *Shell) *bool { return &s.timing })},
		{`\?`, "", "this help", help},
		{`\q \quit`, "", "quit", func(context.Context, *Shell, Call) error { return errQuit }},
		{`\set`, "", "", func(_ context.Context, _ *Shell, c Call) error {
			if c.arg(0) != "ON_ERROR_STOP" || !slices.Contains([]string{"", "on", "1", "true"}, c.arg(1)) {
				return errors.New("this shell has no variables, and a script always stops at its first error; psql has both")
			}
			return nil
		}},
		// pg_dump wraps its output in these, so that nothing in a dump can pass for a command.
		{`\restrict`, "", "", func(_ context.Context, s *Shell, c Call) error { s.restriction = c.arg(0); return nil }},
		{`\unrestrict`, "", "", func(_ context.Context, s *Shell, c Call) error {
			if c.arg(0) != s.restriction {
				return errors.New(`\unrestrict: wrong key`)
			}
			s.restriction = ""
			return nil
		}},
	})
}

// argument matches a word, with any parts in single or double quotes.
var argument = regexp.MustCompile(`(?:'(?:[^']|'')*'|"[^"]*"|\S)+`)

func unquote(word string) string {
	if len(word) < 2 || word[0] != '\'' || word[len(word)-1] != '\'' {
		return word
	}
	return strings.ReplaceAll(word[1:len(word)-1], "''", "'")
}

func (s *Shell) command(ctx context.Context, st statement, in source) error {
	line := strings.TrimRight(st.command, "; \t\r\n")
	name := strings.Fields(line)[0]
	call := Call{rest: strings.TrimSpace(line[len(name):]), statement: st, in: in}
	for _, word := range argument.FindAllString(call.rest, -1) {
		call.Args = append(call.Args, unquote(word))
	}
	if s.restriction != "" && name != `\unrestrict` {
		return errors.New(`backslash commands are restricted; only \unrestrict is allowed`)
	}
	for _, c := range s.commands() {
		if slices.Contains(strings.Fields(c.Names), strings.TrimSuffix(name, "+")) {
			return c.Run(ctx, s, call)
		}
	}
	return fmt.Errorf(`unknown command %s; \? lists them, and psql has more`, printable(name))
}

func help(_ context.Context, s *Shell, _ Call) error {
	fmt.Fprintln(s.screen, "End a statement with a semicolon. Tab completes, Ctrl-R searches the history, and Ctrl-C cancels.")
	table := tabwriter.NewWriter(s.screen, 0, 0, 2, ' ', 0)
	for _, c := range s.commands() {
		if c.Help != "" {
			fmt.Fprintf(table, "  %s %s\t%s\n", strings.Fields(c.Names)[0], c.Args, c.Help)
		}
	}
	return table.Flush()
}

func toggle(field func(*Shell) *bool) func(context.Context, *Shell, Call) error {
	return func(_ context.Context, s *Shell, c Call) error {
		value, ok := map[string]bool{"": !*field(s), "on": true, "off": false}[c.arg(0)]
		if !ok {
			return fmt.Errorf("expected on or off, not %q", c.arg(0))
		}
		*field(s) = value
		return nil
	}
}

func setOption(_ context.Context, s *Shell, c Call) error {
	switch c.arg(0) {
	case "format":
		return s.SetFormat(c.arg(1))
	case "null":
		s.style.null = c.arg(1)
	case "pager": // There is none to turn off.
	default:
		return fmt.Errorf(`\pset has format and null, but not %q`, c.arg(0))
	}
	return nil
}

func again(ctx context.Context, s *Shell, c Call) error {
	if len(c.Args) > 0 {
		return errors.New(`\g takes no arguments; \o sends results to a file`)
	}
	if c.statement.text == "" {
		c.statement = s.last
	}
	if c.statement.text == "" {
		return errors.New("there is no statement to run")
	}
	return s.execute(ctx, c.statement, c.in)
}

func watch(ctx context.Context, s *Shell, c Call) error {
	pause, err := time.ParseDuration(cmp.Or(c.arg(0), "2") + "s")
	if err != nil {
		return fmt.Errorf("%q is not a number of seconds", c.arg(0))
	}
	for c.Args = nil; ; {
		fmt.Fprintln(s.remarks(), time.Now().Format(time.TimeOnly))
		if err := again(ctx, s, c); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *Shell) database() string { return cmp.Or(s.config.Database, s.config.User) }

func connect(ctx context.Context, s *Shell, c Call) error {
	config := s.config.Copy()
	config.Database = s.database()
	for i, name := range c.Args {
		switch {
		case i > 1 || strings.Contains(name, "=") || strings.Contains(name, "://"):
			return errors.New(`\c takes a database and a user; start another shell for another server`)
		case name == "-":
		case i == 0:
			config.Database = strings.Trim(name, `"`)
		case strings.Trim(name, `"`) != config.User:
			config.User, config.Password = strings.Trim(name, `"`), ""
		}
	}
	return s.open(ctx, config)
}

func changePassword(ctx context.Context, s *Shell, c Call) error {
	role := cmp.Or(c.arg(0), s.config.User)
	first, err := s.askPassword("New password for " + role + ": ")
	if err != nil {
		return err
	}
	if second, err := s.askPassword("Once more: "); err != nil || second != first || first == "" {
		return errors.Join(errors.New("the passwords differ or are empty, so nothing was changed"), err)
	}
	verifier, err := password.Verifier(first)
	if err != nil {
		return err
	}
	err = s.timed("", func() error {
		return s.conn.Exec(ctx, "ALTER ROLE "+pgx.Identifier{role}.Sanitize()+" PASSWORD '"+verifier+"'").Close()
	})
	if err == nil && role == s.config.User {
		s.config.Password = first
	}
	return err
}

func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}

func include(ctx context.Context, s *Shell, c Call) error {
	if s.depth == maxDepth {
		return fmt.Errorf("files include each other more than %d deep", maxDepth)
	}
	file, err := os.Open(expandHome(c.arg(0)))
	if err != nil {
		return err
	}
	s.depth++
	defer func() { s.depth-- }()
	return errors.Join(s.Run(ctx, c.arg(0), file), file.Close())
}

func redirect(_ context.Context, s *Shell, c Call) (err error) {
	if file, ok := s.out.(*lazyFile); ok {
		err = file.Close()
	}
	if s.out = s.screen; c.arg(0) != "" {
		s.out = &lazyFile{path: expandHome(c.arg(0))}
	}
	return err
}
