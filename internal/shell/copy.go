package shell

import (
	"bufio"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// A lazyFile is created by its first write, so a statement that is refused destroys no earlier file.
type lazyFile struct {
	path string
	file *os.File
}

func (f *lazyFile) Write(p []byte) (_ int, err error) {
	if f.file == nil {
		if f.file, err = os.Create(f.path); err != nil {
			return 0, err
		}
	}
	return f.file.Write(p)
}

func (f *lazyFile) Close() error {
	if f.file == nil {
		return nil
	}
	return f.file.Close()
}

// splitCopy cuts the arguments of \copy around the FROM or TO and the file's name.
func splitCopy(text string) (table, direction, file, options string) {
	var split splitter
	for at := 0; at < len(text); {
		quoted := split.quote != ""
		n, _ := split.scan(text[at:])
		if word := strings.ToLower(text[at : at+n]); !quoted && split.parens == 0 && (word == "from" || word == "to") {
			rest := strings.TrimSpace(text[at+n:])
			file = argument.FindString(rest)
			return text[:at], word, file, rest[len(file):]
		}
		at += n
	}
	return "", "", "", ""
}

func copyFile(ctx context.Context, s *Shell, c Call) error {
	table, direction, file, options := splitCopy(c.rest)
	if file == "" || strings.EqualFold(file, "program") {
		return errors.New(`\copy is written as: \copy people FROM 'people.csv' (FORMAT csv, HEADER)`)
	}
	st := statement{text: "COPY " + table + "FROM STDIN" + options, copy: copyIn}
	if direction == "to" {
		st = statement{text: "COPY " + table + "TO STDOUT" + options, copy: copyOut}
	}
	if strings.EqualFold(file, "stdin") || strings.EqualFold(file, "stdout") {
		return s.execute(ctx, st, c.in)
	}
	path := expandHome(unquote(file))
	return s.timed(st.text, func() error {
		var tag pgconn.CommandTag
		if st.copy == copyIn {
			in, err := os.Open(path)
			if err != nil {
				return err
			}
			tag, err = s.conn.CopyFrom(ctx, in, st.text)
			return s.printTag(tag, errors.Join(err, in.Close()))
		}
		out := &lazyFile{path: path}
		buffered := bufio.NewWriter(out)
		tag, err := s.conn.CopyTo(ctx, buffered, st.text)
		if err == nil {
			_, err = out.Write(nil) // No rows make an empty file.
		}
		return s.printTag(tag, errors.Join(err, buffered.Flush(), out.Close()))
	})
}
