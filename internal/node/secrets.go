package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The files in the data folder that hold generated secrets.
const (
	passwordFile   = "password"
	clusterKeyFile = "cluster-key"
)

// ReadText reads a file of secrets or certificates, less its byte-order mark and last line end.
func ReadText(path string) (string, error) {
	contents, err := os.ReadFile(path)
	if err == nil {
		contents, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), contents)
	}
	return strings.TrimRight(string(contents), "\r\n"), err
}

// secret returns what is stored under name. If nothing is, and generate is set, it stores a new one.
func (c *Config) secret(name string, generate bool) (string, error) {
	path := filepath.Join(c.Data, name)
	stored, err := ReadText(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return stored, err
	}
	if !generate {
		return "", nil
	}
	secret := rand.Text() + rand.Text()
	if err := os.MkdirAll(c.Data, 0o700); err != nil {
		return "", err
	}
	if err := renameio.WriteFile(path, []byte(secret+"\n"), 0o600); err != nil {
		return "", err
	}
	c.Logger.Info("generated a secret", "file", path)
	return secret, nil
}

// findSecrets fills in those that were not given. Only a founding node invents any.
func (c *Config) findSecrets(founding bool) (err error) {
	if c.ClusterKey == "" {
		if c.ClusterKey, err = c.secret(clusterKeyFile, founding); err != nil {
			return err
		}
		if c.ClusterKey == "" {
			return fmt.Errorf("the node in %s needs its cluster's key: set SPANDREL_CLUSTER_KEY", c.Data)
		}
	}
	if c.Password == "" {
		c.Password, err = c.secret(passwordFile, founding)
	}
	return err
}
