package shell

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A source yields lines that end in "\n", and then io.EOF.
type source interface {
	readLine(prompt string) (string, error)
}

// A script is a file or pipe. Byte-order marks and CRLF line ends make no difference to its lines.
type script struct {
	reader *bufio.Reader
	line   int
}

func newScript(r io.Reader) *script {
	return &script{reader: bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
}

func (s *script) readLine(string) (string, error) {
	line, err := s.reader.ReadString('\n')
	if err != nil && (line == "" || !errors.Is(err, io.EOF)) {
		return "", err
	}
	s.line++
	if strings.ContainsRune(line, 0) {
		return "", errors.New("the input contains a NUL byte; save it as UTF-8")
	}
	return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r") + "\n", nil
}

// errInterrupted is Ctrl-C at the prompt.
var errInterrupted = errors.New("interrupted")

// A terminal edits lines and keeps their history. It is in raw mode only while it reads, so that
// Ctrl-C during a query is a signal.
type terminal struct {
	in, out     *os.File
	editor      *term.Terminal
	interrupted bool
}

func newTerminal(in, out *os.File) *terminal {
	t := &terminal{in: in, out: out}
	t.editor = term.NewTerminal(t, "")
	return t
}

// Read turns Ctrl-C, which the editor takes for the end of input, into the keys that clear and
// submit the line.
func (t *terminal) Read(p []byte) (int, error) {
	const ctrlC, clearAndSubmit = 3, "\x05\x15\r"
	n, err := t.in.Read(p)
	if bytes.IndexByte(p[:n], ctrlC) >= 0 {
		t.interrupted = true
		n = copy(p, clearAndSubmit)
	}
	return n, err
}

func (t *terminal) Write(p []byte) (int, error) { return t.out.Write(p) }

func (t *terminal) readLine(prompt string) (string, error) {
	fd := int(t.in.Fd())
	if width, height, err := term.GetSize(fd); err == nil && width > 0 {
		if err := t.editor.SetSize(width, height); err != nil {
			return "", err
		}
	}
	saved, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	t.editor.SetPrompt(prompt)
	line, err := t.editor.ReadLine()
	if t.interrupted {
		t.interrupted, err = false, errInterrupted
	}
	return line + "\n", errors.Join(err, term.Restore(fd, saved))
}

// copyData reads the rows of a COPY FROM STDIN, up to a line `\.` or the end of the input.
type copyData struct {
	from    source
	pending string
	ended   bool
}

func (c *copyData) Read(p []byte) (int, error) {
	n := 0
	for n < len(p) && !c.ended {
		if c.pending == "" {
			line, err := c.from.readLine(">> ")
			if c.ended = line == "\\.\n" || errors.Is(err, io.EOF); c.ended {
				break
			}
			if err != nil {
				return n, err
			}
			c.pending = line
		}
		copied := copy(p[n:], c.pending)
		c.pending = c.pending[copied:]
		n += copied
	}
	if c.ended {
		return n, io.EOF
	}
	return n, nil
}
