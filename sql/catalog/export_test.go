package catalog

import (
	"context"

	"github.com/spandreldb/spandrel/txn"
)

// NewCollector returns a function that runs one round of collection.
func NewCollector(db *txn.DB) func(context.Context, txn.Timestamp) error {
	return (&collector{db: db}).collect
}

// ForgetAbandoned loses what a crash would.
func (c *Catalog) ForgetAbandoned() { c.takeAbandoned() }
