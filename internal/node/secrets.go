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
)

// The files in the data folder that hold generated secrets.
const (
	passwordFile   = "password"
	clusterKeyFile = "cluster-key"
)

// secret returns what is stored under name. If nothing is, and generate is set, it stores a new one.
func (c *Config) secret(name string, generate bool) (string, error) {
	path := filepath.Join(c.Data, name)
	stored, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return strings.TrimSpace(string(stored)), err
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
