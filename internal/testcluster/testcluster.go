// Package testcluster runs clusters inside a test's process.
package testcluster

import (
	"testing"

	"github.com/spandreldb/spandrel/txn"
)

// DB returns the gateway of a new one-node cluster, which ends with the test.
func DB(testing.TB) *txn.DB { return txn.OpenMemory() }
