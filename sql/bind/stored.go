package bind

import (
	"sync"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// mostStoredText bounds the text of the trees that a syntaxCache holds.
const mostStoredText = 128 << 10

// A syntaxCache holds the trees of texts from the catalog, which every plan of their table needs. It starts anew when it is full.
type syntaxCache struct {
	mu    sync.Mutex
	trees map[string]*pg.Node
	size  int
}

var storedExprs, storedQueries syntaxCache

func (c *syntaxCache) get(text string, parse func(string) (*pg.Node, error)) (*pg.Node, error) {
	c.mu.Lock()
	node := c.trees[text]
	c.mu.Unlock()
	if node != nil {
		return node, nil
	}
	node, err := parse(text)
	if err != nil || len(text) > mostStoredText {
		return node, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.size += len(text); c.trees == nil || c.size > mostStoredText {
		c.trees, c.size = map[string]*pg.Node{}, len(text)
	}
	c.trees[text] = node
	return node, nil
}
