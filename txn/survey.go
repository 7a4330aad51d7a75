package txn

import (
	"time"

	"github.com/spandreldb/spandrel/internal/codec"
	"github.com/spandreldb/spandrel/internal/rpc"
)

func codeBytes(item *[]byte, c *codec.Coder) { c.Bytes(item) }

// Answer has f make this node's answer to each Survey by a method.
func (db *DB) Answer(method rpc.Method, f func() []byte) {
	answer(db.cluster.Endpoint(), method, codeBytes, func([][]byte) [][]byte { return [][]byte{f()} })
}

// Survey returns the answers of all nodes that give one in good time, this one included.
func (db *DB) Survey(method rpc.Method) [][]byte { return askAll(db, method, codeBytes) }

// Uncertainty returns how far the slowest member's clock may be behind this node's.
func (db *DB) Uncertainty() time.Duration { return db.cluster.Uncertainty() }
