package shell

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A source yields lines that end in "\n", and then io.EOF.
type source interface {
	readLine() (string, error)
}

// A script is a file or pipe. Byte-order marks and CRLF line ends make no difference to its lines.
type script struct {
	reader *bufio.Reader
	line   int
	crlf   bool // the first line ends so. In any other file a carriage return is data.
}

func newScript(r io.Reader) *script {
	return &script{reader: bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
}

func (s *script) readLine() (string, error) {
	line, err := s.reader.ReadString('\n')
	if err != nil && (line == "" || !errors.Is(err, io.EOF)) {
		return "", err
	}
	s.line++
	if strings.ContainsRune(line, 0) {
		return "", errors.New("the input contains a NUL byte; save it as UTF-8")
	}
	line = strings.TrimSuffix(line, "\n")
	if s.crlf = s.crlf || s.line == 1 && strings.HasSuffix(line, "\r"); s.crlf {
		line = strings.TrimSuffix(line, "\r")
	}
	return line + "\n", nil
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
			line, err := c.from.readLine()
			if c.ended = line == "\\.\n" || line == "\\.\r\n" || errors.Is(err, io.EOF); c.ended {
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
