// Package spool keeps a list of rows to be read again in any order. Past a bound, rows go to a file
// that has no name, and what stays in memory is under a hundredth of them.
package spool

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"sort"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// bufferSize is how much is written at a time, and read by a reader that goes in order.
	bufferSize = 128 << 10
	// blockSize is about how much is read to find one row.
	blockSize = 2 << 10
	// headerSize is that of the length before each row.
	headerSize = 4
	checkEvery = 4 << 20
)

// A place is where a row begins.
type place struct{ row, offset int64 }

// A Spool is a list of rows.
type Spool struct {
	coder
	dir    string
	blocks []place
	rows   int64

	file    *os.File
	written int64
	checkAt int64  // how much may be written before the next look at the disk's free space
	tail    []byte // the rows after those in the file

	window      []byte // the part of the file that was last read
	windowStart int64
	// next is the row after the one that was last read, in a block that ends before the row nextBlock.
	next      place
	nextBlock int64
	row       []types.Value
}

// New returns an empty spool for rows of the given types. Any file that it needs is made in dir.
func New(columns []*types.Type, dir string) *Spool {
	return &Spool{coder: coder{columns: columns}, dir: dir, row: make([]types.Value, len(columns))}
}

// Len returns the number of rows.
func (s *Spool) Len() int64 { return s.rows }

// Append adds a copy of a row.
func (s *Spool) Append(row []types.Value) error {
	start := len(s.tail)
	tail := s.appendRow(append(s.tail, 0, 0, 0, 0), row)
	size := len(tail) - start - headerSize
	if size > math.MaxUint32 {
		return pgerr.New(pgerr.ProgramLimitExceeded, "row is too big: size %d, maximum size %d", size, math.MaxUint32)
	}
	binary.LittleEndian.PutUint32(tail[start:], uint32(size))
	// No block lies partly in the file.
	if offset := s.written + int64(start); start == 0 || offset-s.blocks[len(s.blocks)-1].offset >= blockSize {
		s.blocks = append(s.blocks, place{s.rows, offset})
	}
	if s.tail, s.rows = tail, s.rows+1; len(s.tail) < bufferSize {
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
	if s.written >= s.checkAt {
		if err := checkSpace(filepath.Dir(s.file.Name())); err != nil {
			return err
		}
		s.checkAt = s.written + checkEvery
	}
	_, err = s.file.Write(s.tail)
	// Values that were read may alias the old tail.
	s.written, s.tail = s.written+int64(len(s.tail)), make([]byte, 0, bufferSize+bufferSize/8)
	return err
}

// checkSpace leaves a part of the disk to the node's data, since a node that cannot write that must stop.
func checkSpace(dir string) error {
	const mostKept, shareKept = 2 << 30, 20
	usage, err := vfs.Default.GetDiskUsage(dir)
	if err == nil && usage.AvailBytes < min(mostKept, usage.TotalBytes/shareKept) {
		return &os.PathError{Op: "write", Path: dir, Err: syscall.ENOSPC}
	}
	return nil // Where the space cannot be told, writing tells.
}

func ioError(err error) error {
	if err == nil {
		return nil
	}
	code := pgerr.IOError
	if errors.Is(err, syscall.ENOSPC) {
		code = pgerr.DiskFull
	}
	return pgerr.New(code, "could not use a temporary file: %v", errors.Unwrap(err))
}

// Row returns row i, counted from 0. The next call reuses the slice, but the values stay valid.
func (s *Spool) Row(i int64) ([]types.Value, error) {
	if i < s.next.row || i >= s.nextBlock {
		if err := s.seek(i); err != nil {
			return s.row, ioError(err)
		}
	}
	for {
		data := s.window[s.next.offset-s.windowStart:]
		end := headerSize + int64(binary.LittleEndian.Uint32(data))
		if s.next = (place{s.next.row + 1, s.next.offset + end}); s.next.row > i {
			return s.row, s.loadRow(data[headerSize:end:end], s.row)
		}
	}
}

// seek goes to the start of the block that has row i, and sees that the window holds it.
func (s *Spool) seek(i int64) error {
	block, inOrder := sort.Search(len(s.blocks), func(b int) bool { return s.blocks[b].row > i })-1, i == s.next.row
	start, end := s.blocks[block], place{s.rows, s.written + int64(len(s.tail))}
	if block+1 < len(s.blocks) {
		end = s.blocks[block+1]
	}
	s.next, s.nextBlock = start, end.row
	switch {
	case start.offset >= s.written:
		s.window, s.windowStart = s.tail, s.written
	case start.offset < s.windowStart || end.offset > s.windowStart+int64(len(s.window)):
		if inOrder {
			end.offset = min(max(end.offset, start.offset+bufferSize), s.written)
		}
		s.window, s.windowStart = make([]byte, end.offset-start.offset), start.offset
		if _, err := s.file.ReadAt(s.window, start.offset); err != nil {
			s.window, s.nextBlock = nil, 0
			return err
		}
	}
	return nil
}

// Close frees the spool's file.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close() // Its contents are not wanted.
	}
}
