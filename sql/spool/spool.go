// Package spool keeps a list of rows to be read again in any order. Its memory is bounded,
// but for eight bytes a row: past that bound, rows go to a file that has no name.
package spool

import (
	"errors"
	"os"
	"slices"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	memorySize = 1 << 20
	readSize   = 64 << 10
)

// A Spool is a list of rows.
type Spool struct {
	types []*types.Type
	dir   string
	ends  []int64 // the offset of each row's end

	file    *os.File
	written int64
	tail    []byte // the rows after those in the file

	window      []byte // the part of the file that was last read
	windowStart int64
	row         []types.Value
}

// New returns an empty spool for rows of the given types. Any file that it needs is made in dir.
func New(columns []*types.Type, dir string) *Spool {
	return &Spool{types: columns, dir: dir, row: make([]types.Value, len(columns))}
}

// Len returns the number of rows.
func (s *Spool) Len() int64 { return int64(len(s.ends)) }

// Append adds a copy of a row.
func (s *Spool) Append(row []types.Value) error {
	for i, t := range s.types {
		s.tail = t.AppendFramed(s.tail, row[i])
	}
	if s.ends = append(s.ends, s.written+int64(len(s.tail))); len(s.tail) < memorySize {
		return nil
	}
	return ioError(s.spill())
}

func (s *Spool) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, "spool"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	_, err = s.file.Write(s.tail)
	s.written, s.tail = s.written+int64(len(s.tail)), nil
	return err
}

func ioError(err error) error {
	if err == nil {
		return nil
	}
	return pgerr.New(pgerr.IOError, "could not use a temporary file: %v", errors.Unwrap(err))
}

// Row returns row i, counted from 0. The next call reuses the slice, but the values stay valid.
func (s *Spool) Row(i int64) ([]types.Value, error) {
	var start int64
	if i > 0 {
		start = s.ends[i-1]
	}
	data, err := s.read(start, s.ends[i])
	for i, t := range s.types {
		if err == nil {
			s.row[i], data, err = t.LoadFramed(data)
		}
	}
	return s.row, err
}

func (s *Spool) read(start, end int64) ([]byte, error) {
	if start >= s.written {
		return slices.Clip(s.tail[start-s.written : end-s.written]), nil
	}
	if start < s.windowStart || end > s.windowStart+int64(len(s.window)) {
		// Only a reader that goes on from the last window, in either direction, is likely to want a whole one.
		first, last := start, end
		if start-s.windowStart <= int64(len(s.window)) && end >= s.windowStart {
			first = start - start%readSize
			last = min(max(end, first+readSize), s.written)
		}
		s.windowStart, s.window = first, make([]byte, last-first)
		if _, err := s.file.ReadAt(s.window, s.windowStart); err != nil {
			s.window = nil
			return nil, ioError(err)
		}
	}
	return s.window[start-s.windowStart : end-s.windowStart], nil
}

// Close frees the spool's file.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close() // Its contents are not wanted.
	}
}
