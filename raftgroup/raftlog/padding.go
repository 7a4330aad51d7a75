package raftlog

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A sync that makes a file longer must write the file's size too, which can double its cost. So
// write-ahead files grow by a run of zeros at a time. Pebble reads those as it does the stale end of a reused file.
type paddingFS struct{ vfs.FS }

var padding [256 << 10]byte

// smallWrite bounds the writes that are worth padding for. Larger ones come with few syncs.
const smallWrite = 16 << 10

func (fs paddingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".log") {
		return file, err
	}
	return &paddedFile{File: file}, nil
}

func (fs paddingFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := fs.FS.ReuseForWrite(old, name, category)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &paddedFile{File: file, size: info.Size()}, nil
}

type paddedFile struct {
	vfs.File
	written, size int64
}

func (f *paddedFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	if f.written += int64(n); err == nil && f.written > f.size && n < smallWrite {
		_, err = f.WriteAt(padding[:], f.written)
		f.size = f.written + int64(len(padding))
	}
	return n, err
}
