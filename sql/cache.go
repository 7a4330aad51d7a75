package sql

import "github.com/spandreldb/spandrel/sql/parse"

// A session's cache is bounded by the number of its statements, and by their
// text, with which the size of their trees and plans grows.
const (
	maxCachedStatements = 256
	maxCachedText       = 256 << 10
	maxCachedStatement  = maxCachedText / 4
)

// A planCache holds a session's recent statements. Each is checked against the catalog when it is used.
type planCache struct {
	entries map[string]*cacheEntry
	size    int

	// These are reused by each lookup.
	shape parse.Shape
	key   []byte
}

// A cacheEntry is a statement, or under the key of a shape only the family that leads to one.
type cacheEntry struct {
	statement *statement
	slots     []parse.Slot // the literals that are its parameters
	family    *family
}

func (c *planCache) put(key []byte, entry *cacheEntry) {
	if len(key) > maxCachedStatement {
		return
	}
	if c.entries == nil {
		c.entries = map[string]*cacheEntry{}
	}
	if c.entries[string(key)] == nil {
		c.size += len(key)
	}
	// A map yields its entries in random order, and evicting at random needs no work on a hit.
	for victim := range c.entries {
		if len(c.entries) < maxCachedStatements && c.size <= maxCachedText {
			break
		}
		if victim != string(key) {
			delete(c.entries, victim)
			c.size -= len(victim)
		}
	}
	c.entries[string(key)] = entry
}
