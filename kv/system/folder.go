package system

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

const (
	// formatVersion covers the whole data folder.
	formatVersion = "1"
	nodeFile      = "node.db"
	// lockWait lets a process that was just killed finish dying.
	lockWait = 500 * time.Millisecond

	bucketName  = "spandrel"
	keyFormat   = "format"
	keyIdentity = "identity"
	keyBook     = "book"
	keyState    = "system-range"
)

// harmless names may be in a folder that has no node yet, as may hidden files.
var harmless = []string{nodeFile, "password", "cluster-key", "lost+found"}

// An identity says who a folder's node is.
type identity struct {
	token   string     // random; lets a repeated request to join get the same id
	node    rpc.NodeID // zero until the node has founded or joined
	cluster string
	keyHash []byte
	starts  uint64
	// founding holds from the founding of a cluster until its first range is durable.
	founding bool
}

func (id identity) append(dst []byte) []byte {
	dst = codec.AppendUint(codec.AppendBytes(dst, id.token), id.node)
	dst = codec.AppendUint(codec.AppendBytes(codec.AppendBytes(dst, id.cluster), id.keyHash), id.starts)
	return codec.AppendBool(dst, id.founding)
}

func readIdentity(r *codec.Reader) identity {
	return identity{token: r.Text(), node: rpc.NodeID(r.Uint()), cluster: r.Text(), keyHash: r.Bytes(), starts: r.Uint(), founding: r.Bool()}
}

// A folder is a locked data folder and the node's file in it.
type folder struct {
	dir string
	db  *bbolt.DB
}

// CheckFolder reports whether dir holds a node, and fails if it holds other files
// instead. It writes nothing, so call it before putting anything there.
func CheckFolder(dir string) (used bool, err error) {
	if _, err := os.Stat(filepath.Join(dir, nodeFile)); err == nil {
		return true, nil
	}
	return false, checkUnused(dir)
}

func checkUnused(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot read the data folder: %w", err)
	}
	for _, e := range entries {
		if !slices.Contains(harmless, e.Name()) && !strings.HasPrefix(e.Name(), ".") {
			return fmt.Errorf("%s is neither empty nor a Spandrel data folder: it holds %q and no node", dir, e.Name())
		}
	}
	return nil
}

func openFolder(dir string) (*folder, error) {
	if _, err := CheckFolder(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder: %w", err)
	}
	db, err := bbolt.Open(filepath.Join(dir, nodeFile), 0o600, &bbolt.Options{Timeout: lockWait})
	if errors.Is(err, bbolterrors.ErrTimeout) {
		return nil, fmt.Errorf("data folder %s is in use by another process", dir)
	} else if err != nil {
		return nil, fmt.Errorf("cannot open %s in data folder %s: %w", nodeFile, dir, err)
	}
	f := &folder{dir: dir, db: db}
	if err := errors.Join(db.View(f.checkFormat), syncDir(dir), syncDir(filepath.Join(dir, ".."))); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return f, nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil // A parent that cannot be read is not one that was just made.
	} else if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f *folder) checkFormat(tx *bbolt.Tx) error {
	return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		if string(name) != bucketName {
			return fmt.Errorf("%s is not a Spandrel data folder: its %s belongs to another program", f.dir, nodeFile)
		}
		if format := b.Get([]byte(keyFormat)); string(format) != formatVersion {
			return fmt.Errorf("data folder %s has format version %q, and this build reads only version %q", f.dir, format, formatVersion)
		}
		return nil
	})
}

func (f *folder) close() error { return f.db.Close() }

// save writes values durably, all or none. A nil value deletes its key.
func (f *folder) save(values map[string][]byte) error {
	values[keyFormat] = []byte(formatVersion)
	err := f.db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte(bucketName))
		for key, value := range values {
			if err == nil && value == nil {
				err = b.Delete([]byte(key))
			} else if err == nil {
				err = b.Put([]byte(key), value)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("writing to data folder %s: %w", f.dir, err)
	}
	return nil
}

func load[T any](f *folder, key string, read func(*codec.Reader) T) (value T, found bool, err error) {
	err = f.db.View(func(tx *bbolt.Tx) error {
		b := tx.Bucket([]byte(bucketName))
		if found = b != nil && b.Get([]byte(key)) != nil; !found {
			return nil
		}
		r := codec.NewReader(bytes.Clone(b.Get([]byte(key))))
		value = read(r)
		return r.Err()
	})
	if err != nil {
		err = fmt.Errorf("reading the %s in data folder %s: %w", key, f.dir, err)
	}
	return value, found, err
}

// Claim locks the folder of a node that is not running, and returns the identity of its cluster.
func Claim(dir string) (cluster string, release func() error, _ error) {
	if used, err := CheckFolder(dir); err != nil || !used {
		return "", nil, errors.Join(fmt.Errorf("%s holds no node", dir), err)
	}
	f, err := openFolder(dir)
	if err != nil {
		return "", nil, err
	}
	id, _, err := load(f, keyIdentity, readIdentity)
	if err != nil {
		return "", nil, errors.Join(err, f.close())
	}
	return id.cluster, f.close, nil
}
