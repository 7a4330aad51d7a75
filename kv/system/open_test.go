package system

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
)

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func expectRefusal(t *testing.T, config Config, want string) {
	t.Helper()
	c, err := Open(t.Context(), config)
	if err == nil {
		must(t, c.Close())
	}
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, want)
	}
}

func foundIn(t *testing.T, dir string) *Cluster {
	c, err := Open(t.Context(), testConfig(dir))
	must(t, err)
	return c
}

func putInNodeFile(t *testing.T, dir, bucket, key, value string) {
	db, err := bbolt.Open(filepath.Join(dir, nodeFile), 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists([]byte(bucket))
		must(t, err)
		return b.Put([]byte(key), []byte(value))
	}))
	must(t, db.Close())
}

func TestWrongFoldersAreLeftAlone(t *testing.T) {
	t.Parallel()
	for want, prepare := range map[string]func(*Config){
		"neither empty nor": func(c *Config) { must(t, os.WriteFile(filepath.Join(c.Dir, "thesis.tex"), nil, 0o600)) },
		"cannot open node.db": func(c *Config) {
			must(t, os.WriteFile(filepath.Join(c.Dir, nodeFile), []byte(strings.Repeat("text", 9000)), 0o600))
		},
		"belongs to another program": func(c *Config) { putInNodeFile(t, c.Dir, "other", "k", "v") },
		`format version "99"`:        func(c *Config) { putInNodeFile(t, c.Dir, bucketName, keyFormat, "99") },
		"at least 32 characters":     func(c *Config) { c.ClusterKey = "short" },
		"in use by another process": func(c *Config) {
			other := foundIn(t, c.Dir)
			t.Cleanup(func() { must(t, other.Close()) })
		},
		"cluster key is not the one": func(c *Config) {
			must(t, foundIn(t, c.Dir).Close())
			c.ClusterKey += "!"
		},
		"reading the identity": func(c *Config) {
			must(t, foundIn(t, c.Dir).Close())
			putInNodeFile(t, c.Dir, bucketName, keyIdentity, "\xff")
		},
		`holds "data" and no node`: func(c *Config) {
			must(t, os.WriteFile(filepath.Join(c.Dir, nodeFile), nil, 0o600))
			must(t, os.Mkdir(filepath.Join(c.Dir, "data"), 0o700))
		},
	} {
		config := testConfig(t.TempDir())
		prepare(&config)
		before := contents(t, config.Dir)
		expectRefusal(t, config, want)
		maps.DeleteFunc(before, func(_, data string) bool { return data == "" })
		after := contents(t, config.Dir)
		for path, data := range before {
			if after[path] != data {
				t.Errorf("%s: %s changed", want, path)
			}
		}
	}
}

func TestFailedStartsCanBeRepeated(t *testing.T) {
	first := startCluster(t, 1)[0]
	config := testConfig(t.TempDir(), first.PeerAddress())

	busy := config
	busy.Listen = first.PeerAddress()
	expectRefusal(t, busy, "cannot listen")

	wrongKey := config
	wrongKey.ClusterKey += "!"
	expectRefusal(t, wrongKey, "different cluster keys")

	unanswered := config
	unanswered.Dial = func(context.Context, string) (net.Conn, error) { return nil, errors.New("down") }
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Open(ctx, unanswered); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an unanswered join gave %v", err)
	}

	// The folder now holds only the token, as after a crash in mid-joining.
	path := filepath.Join(config.Dir, nodeFile)
	midJoin, err := os.ReadFile(path)
	must(t, err)
	for range 2 {
		must(t, os.WriteFile(path, midJoin, 0o600))
		attempts := 0
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			if attempts++; attempts < 3 {
				return nil, errors.New("not up yet")
			}
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
		c, err := Open(t.Context(), config)
		must(t, err)
		must(t, c.Close())
		if c.Self() != 2 {
			t.Errorf("joined as node %d", c.Self())
		}
	}
}

func TestFolderOfAnotherClusterCannotJoin(t *testing.T) {
	first := startCluster(t, 1)[0]
	dir := t.TempDir()
	must(t, foundIn(t, dir).Close())
	// The check gives way to a slow answer, so a busy machine may need to ask again.
	for range 20 {
		c, err := Open(t.Context(), testConfig(dir, first.PeerAddress()))
		if err != nil && strings.Contains(err.Error(), "belongs to cluster "+first.identity.cluster) {
			return
		}
		must(t, err)
		must(t, c.Close())
	}
	t.Error("a node of another cluster started")
}
