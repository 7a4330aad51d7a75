package system

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/spandreldb/spandrel/internal/rpc"
)

func checkKeyLengths(text string) error {
	keys := rpc.SplitKeys(text)
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return len(key) < MinKeyLength }) {
		return fmt.Errorf("the cluster key must have at least %d characters", MinKeyLength)
	}
	return nil
}

func (id identity) hash(key string) []byte {
	sum := sha256.Sum256([]byte(id.token + key))
	return sum[:]
}

// adoptKeys makes the first of keys the folder's own. The one that it had must be among them, so
// a node is never cut off by a key that was meant for another cluster, or by a step left out.
func (c *Cluster) adoptKeys(id *identity, text string) error {
	keys := rpc.SplitKeys(text)
	if id.node != 0 && !slices.ContainsFunc(keys, func(key string) bool { return bytes.Equal(id.hash(key), id.keyHash) }) {
		return fmt.Errorf("the cluster key is not the one that data folder %s last used; to change it, give the old key on a second line", c.config.Dir)
	}
	id.keyHash = id.hash(keys[0])
	return nil
}

// SetKeys changes the cluster keys of a running node.
func (c *Cluster) SetKeys(keys string) error {
	c.saving.Lock()
	defer c.saving.Unlock()
	if err := checkKeyLengths(keys); err != nil {
		return err
	}
	id := c.identity
	if err := c.adoptKeys(&id, keys); err != nil {
		return err
	}
	if err := c.folder.save(map[string][]byte{keyIdentity: id.append(nil)}); err != nil {
		return err
	}
	c.identity.keyHash = id.keyHash
	return c.endpoint.SetKeys(keys)
}

// ID returns the cluster's identity, which is random.
func (c *Cluster) ID() string { return c.identity.cluster }
