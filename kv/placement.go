package kv

import "github.com/spandreldb/spandrel/kv/place"

// places describes the nodes as this one sees them.
func (s *Store) places() (nodes []place.Node) {
	for _, node := range s.config.Cluster.Nodes() {
		n := place.Node{ID: node.ID, Locality: node.Locality}
		if !node.Live {
			n.Health = place.Silent
		}
		nodes = append(nodes, n)
	}
	return nodes
}
