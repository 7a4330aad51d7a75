package raftlog

import (
	"bytes"
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestPaddingStaysAheadOfWhatIsWritten(t *testing.T) {
	fs := paddingFS{vfs.NewMem()}
	file, err := fs.Create("1.log", vfs.WriteCategoryUnspecified)
	var written []byte
	for i := 0; i < 600 && err == nil; i++ {
		record := bytes.Repeat([]byte{byte(1 + i%255)}, []int{100, 5000, 2 * smallWrite, 1}[i%4])
		written = append(written, record...)
		_, err = file.Write(record)
	}
	if err != nil {
		t.Fatal(err)
	}
	if file, err = fs.Open("1.log"); err != nil {
		t.Fatal(err)
	}
	stored, err := io.ReadAll(file)
	if err != nil || !bytes.Equal(bytes.TrimRight(stored, "\x00"), written) || len(stored) == len(written) || len(stored) > len(written)+len(padding) {
		t.Errorf("%d bytes were written, and the file has %d that are not those and some padding: %v", len(written), len(stored), err)
	}
}
