// Package backup takes backups of a cluster into a folder or an object store, and restores them.
//
// A backup is a manifest and its files. The files hold wire.Records in key order: the counters, the
// descriptors, and the storage of each table, index and sequence. An incremental backup names its parent.
//
// Invariants:
//   - 1: nothing in a store is ever overwritten, and a manifest is written after all its files are durable.
//   - 2: a manifest holds the checksum of itself and of each file, and no byte is used before it is checked.
//   - 3: a restore checks all that it will need before it sends anything to the cluster.
package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/sql/catalog"
)

const (
	// formatVersion covers the manifest and the files.
	formatVersion  = 1
	manifestSuffix = ".manifest"
	// maxFileSize bounds a file and its contents. It leaves room for the largest row.
	maxFileSize = 1 << 30
)

// ErrDamaged reports a backup that is not as it was written.
var ErrDamaged = errors.New("the backup is damaged")

// A Manifest describes a complete backup, which can restore any time from From to To.
type Manifest struct {
	Name, Cluster string
	Parent        string `json:",omitzero"`
	From, To      clock.Timestamp
	// Storage lists, in order, what a child can build on.
	Storage []catalog.StorageID
	// Changes lists, in order, the storage of which only changes are here. A key that is missing
	// from that is as in the parent. One that is missing from any other does not exist.
	Changes []catalog.StorageID
	Files   []File
}

// A File is one Zstandard frame of records.
type File struct {
	Size, Records int64 // both in bytes
	SHA256        string
}

func (m *Manifest) path(file int) string { return fmt.Sprintf("%s/%06d.zst", m.Name, file+1) }

// Size returns how many bytes the files take.
func (m *Manifest) Size() (size int64) {
	for _, f := range m.Files {
		size += f.Size
	}
	return size
}

// FormatTime prints cluster time as PostgreSQL would.
func FormatTime(t clock.Timestamp) string { return t.Time().Format("2006-01-02 15:04:05.000000-07") }

// ParseTime reads a time as PostgreSQL or RFC 3339 writes it.
func ParseTime(text string) (time.Time, error) {
	for _, zone := range []string{"Z07", "Z07:00"} {
		if t, err := time.Parse("2006-01-02 15:04:05"+zone, strings.Replace(text, "T", " ", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time with a zone, such as '2030-01-31 14:00:00+00'", text)
}

// Covers says which times the backup can restore.
func (m *Manifest) Covers() string {
	if m.From == m.To {
		return FormatTime(m.To)
	}
	return FormatTime(m.From) + " to " + FormatTime(m.To)
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

const headerFormat = "spandrel backup %d sha256 %s"

func (m *Manifest) encode() ([]byte, error) {
	body, err := json.Marshal(m)
	return append(fmt.Appendf(nil, headerFormat+"\n", formatVersion, checksum(body)), body...), err
}

func decodeManifest(data []byte) (*Manifest, error) {
	header, body, _ := bytes.Cut(data, []byte("\n"))
	var version int
	var sum string
	if _, err := fmt.Sscanf(string(header), headerFormat, &version, &sum); err == nil && version != formatVersion {
		return nil, fmt.Errorf("it has format version %d, and this build reads only version %d", version, formatVersion)
	}
	m := new(Manifest)
	if sum != checksum(body) || json.Unmarshal(body, m) != nil {
		return nil, fmt.Errorf("%w: its checksum is wrong", ErrDamaged)
	}
	return m, nil
}

// List returns the complete backups in a store, oldest first. It fails if it cannot read one, since
// passing over the newest would silently restore an older state.
func List(ctx context.Context, store Store) ([]*Manifest, error) {
	names, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	var all []*Manifest
	for path := range names {
		name, isManifest := strings.CutSuffix(path, manifestSuffix)
		if !isManifest || strings.HasPrefix(name, ".") {
			continue
		}
		data, err := store.Get(ctx, path)
		if err != nil {
			return nil, err
		}
		m, err := decodeManifest(data)
		if err == nil && m.Name != name {
			err = fmt.Errorf("it was written as %q", m.Name+manifestSuffix)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot use %s in %s (move it away to use the others): %w", path, store, err)
		}
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b *Manifest) int { return cmp.Compare(a.To, b.To) })
	return all, nil
}

// chainOf returns a backup and its ancestors, newest first. It sees that their files are there.
func chainOf(ctx context.Context, store Store, all []*Manifest, last int) (chain []*Manifest, _ error) {
	for {
		m := all[last]
		sizes, err := store.List(ctx, m.Name)
		if err != nil {
			return nil, err
		}
		for i, f := range m.Files {
			if sizes[m.path(i)] != f.Size {
				return nil, fmt.Errorf("%w: %s is missing or has the wrong size", ErrDamaged, m.path(i))
			}
		}
		if chain = append(chain, m); m.Parent == "" {
			return chain, nil
		}
		if last = slices.IndexFunc(all[:last], func(p *Manifest) bool { return p.Name == m.Parent }); last < 0 {
			return nil, fmt.Errorf("%w: %s builds on %q, which is missing", ErrDamaged, m.Name, m.Parent)
		}
	}
}

// fetch returns a file as it is stored, once it has been checked.
func (m *Manifest) fetch(ctx context.Context, store Store, file int) ([]byte, error) {
	data, err := store.Get(ctx, m.path(file))
	if err == nil && checksum(data) != m.Files[file].SHA256 {
		err = fmt.Errorf("%w: the checksum of %s is wrong", ErrDamaged, m.path(file))
	}
	return data, err
}

func newDecompressor() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxFileSize), zstd.WithDecoderConcurrency(1))
}
