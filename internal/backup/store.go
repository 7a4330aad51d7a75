package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// A Store keeps files by paths of one or two parts.
type Store interface {
	fmt.Stringer
	// Put stores a file durably, and whole or not at all.
	Put(ctx context.Context, path string, data []byte) error
	Get(ctx context.Context, path string) ([]byte, error)
	// List returns the sizes of the files directly in a folder, by path. The top folder is "".
	List(ctx context.Context, folder string) (map[string]int64, error)
	// RemoveAll removes a folder.
	RemoveAll(ctx context.Context, folder string) error
}

// Open returns the store at a local path, or at s3://BUCKET/PREFIX.
func Open(location string) (Store, error) {
	if location == "" {
		return nil, errors.New("the place of the backups is empty")
	}
	if !strings.Contains(location, "://") {
		return folder(location), nil
	}
	// The URL is not quoted back, as it may hold a secret.
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("backups go to a folder or to s3://BUCKET/PREFIX; the endpoint and credentials come from the AWS_ variables and files")
	}
	return openBucket(u.Host, strings.Trim(u.Path, "/"))
}

func readAll(r io.ReadCloser, name string) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize))
	if err := errors.Join(err, r.Close()); err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return data, nil
}

// A folder is a Store on a file system. Only its owner can read it, since it holds all that the database does.
type folder string

func (f folder) String() string { return string(f) }

func (f folder) Put(_ context.Context, name string, data []byte) error {
	file := filepath.Join(string(f), name)
	if err := makeFolder(filepath.Dir(file)); err != nil {
		return err
	}
	if err := renameio.WriteFile(file, data, 0o600, renameio.WithTempDir(filepath.Dir(file))); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(file))
}

// makeFolder is a durable os.MkdirAll.
func makeFolder(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := makeFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(filepath.Dir(dir))
}

func syncFolder(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func (f folder) Get(_ context.Context, name string) ([]byte, error) {
	file, err := os.Open(filepath.Join(string(f), name))
	if err != nil {
		return nil, err
	}
	return readAll(file, name)
}

func (f folder) List(_ context.Context, dir string) (map[string]int64, error) {
	entries, err := os.ReadDir(filepath.Join(string(f), dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	sizes := map[string]int64{}
	for _, entry := range entries {
		// Another backup may have renamed its temporary file since.
		if info, err := os.Stat(filepath.Join(string(f), dir, entry.Name())); err == nil && !info.IsDir() {
			sizes[path.Join(dir, entry.Name())] = info.Size()
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return sizes, nil
}

func (f folder) RemoveAll(_ context.Context, dir string) error {
	return os.RemoveAll(filepath.Join(string(f), dir))
}
