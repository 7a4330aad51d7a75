// Package elle checks histories of transactions that append to lists and read them, by the method of
// Kingsbury and Alvaro's Elle. Every element is appended once, so a read names the transactions
// before it and their order. From those the checker derives Adya's dependency graph, and looks for
// the cycles that an isolation level forbids.
//
// It is sound: each edge holds in every execution that could explain the history. Only acknowledged
// transactions' reads are trusted, and a transaction of unknown outcome counts once it has been read.
package elle

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/spandreldb/spandrel/internal/jepsen/history"
)

// A Step appends one element to a list, or reads all of it.
type Step struct {
	Key     int
	Element int   // to append; 0 in a read
	List    []int // what was read; nil until known
}

// IsRead reports whether s reads.
func (s Step) IsRead() bool { return s.Element == 0 }

// MarshalJSON gives Elle's ["append", key, element] or ["r", key, list].
func (s Step) MarshalJSON() ([]byte, error) {
	if s.IsRead() {
		return json.Marshal([]any{"r", s.Key, s.List})
	}
	return json.Marshal([]any{"append", s.Key, s.Element})
}

// A Txn is one transaction of a history.
type Txn = history.Op[[]Step]

// A list is all that the history says of one key. Transactions are positions in the history.
type list struct {
	key     int
	writers map[int]int // element to transaction
	reads   []read
}

type read struct {
	txn      int
	elements []int
}

type checker struct {
	txns  []Txn
	level history.Level
	graph graph
	found history.Anomalies
}

// Check returns the anomalies in txns that level forbids.
func Check(txns []Txn, level history.Level) history.Anomalies {
	c := &checker{txns: txns, level: level, graph: make(graph, len(txns))}
	lists := map[int]*list{}
	for t, txn := range txns {
		for _, step := range txn.Out {
			l := lists[step.Key]
			if l == nil {
				l = &list{key: step.Key, writers: map[int]int{}}
				lists[step.Key] = l
			}
			if !step.IsRead() {
				l.writers[step.Element] = t
			} else if txn.Outcome == history.OK {
				l.reads = append(l.reads, read{t, step.List})
			}
		}
		if txn.Outcome == history.OK {
			c.checkInternal(txn)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(lists)) {
		l := lists[key]
		if level >= history.RepeatableRead {
			c.checkLostUpdates(l)
		}
		if order, ok := c.versionOrder(l); ok {
			c.addDependencies(l, order)
		}
	}
	c.addRealTime()
	c.findCycles()
	return c.found
}

// checkInternal checks a transaction's reads against its own earlier steps.
func (c *checker) checkInternal(txn Txn) {
	suffix, whole := map[int][]int{}, map[int]bool{}
	for _, step := range txn.Out {
		want := suffix[step.Key]
		if !step.IsRead() {
			suffix[step.Key] = append(slices.Clip(want), step.Element)
			continue
		}
		extra := len(step.List) - len(want)
		if extra < 0 || extra > 0 && whole[step.Key] || !slices.Equal(step.List[extra:], want) {
			c.found.Add("internal", "%v read %v from key %d, where its own earlier steps imply %v", txn.Call, step.List, step.Key, want)
		}
		if c.level >= history.RepeatableRead {
			suffix[step.Key], whole[step.Key] = step.List, true
		}
	}
}

// lastAppend returns the last element that transaction t appends to key, or 0.
func (c *checker) lastAppend(t, key int) int {
	for _, step := range slices.Backward(c.txns[t].Out) {
		if step.Key == key && !step.IsRead() {
			return step.Element
		}
	}
	return 0
}

func (c *checker) checkLostUpdates(l *list) {
	updaters := map[string]int{}
	for _, r := range l.reads {
		afterOwn := len(r.elements) > 0 && l.writers[r.elements[len(r.elements)-1]] == r.txn
		if afterOwn || c.lastAppend(r.txn, l.key) == 0 {
			continue
		}
		version := fmt.Sprint(r.elements)
		if other, ok := updaters[version]; ok && other != r.txn {
			c.found.Add("lost update", "%v and %v both read %s from key %d, and both appended to it",
				c.txns[other].Call, c.txns[r.txn].Call, version, l.key)
		}
		updaters[version] = r.txn
	}
}

// versionOrder returns the longest read of l, and whether it is a sound order of its elements.
func (c *checker) versionOrder(l *list) (order []int, ok bool) {
	var longest read
	for _, r := range l.reads {
		if len(r.elements) > len(longest.elements) {
			longest = r
		}
	}
	ok = true
	flag := func(name string, r read, format string, args ...any) {
		c.found.Add(name, "%v read %v from key %d, but %s", c.txns[r.txn].Call, r.elements, l.key, fmt.Sprintf(format, args...))
		ok = false
	}
	for i, element := range longest.elements {
		switch writer, written := l.writers[element]; {
		case !written:
			flag("garbage read", longest, "nobody appended %d", element)
		case c.txns[writer].Outcome == history.Fail:
			flag("G1a", longest, "%d is from %v", element, c.txns[writer].Call)
		case slices.Contains(longest.elements[:i], element):
			flag("duplicate element", longest, "%d was appended once", element)
		}
	}
	for _, r := range l.reads {
		if !slices.Equal(r.elements, longest.elements[:len(r.elements)]) {
			flag("incompatible order", r, "%v read %v", c.txns[longest.txn].Call, longest.elements)
		} else if len(r.elements) > 0 {
			last := r.elements[len(r.elements)-1]
			if w, written := l.writers[last]; written && w != r.txn && c.lastAppend(w, l.key) != last {
				flag("G1b", r, "%v went on to append %d", c.txns[w].Call, c.lastAppend(w, l.key))
			}
		}
	}
	return longest.elements, ok
}

func (c *checker) addDependencies(l *list, order []int) {
	// An acknowledged element that nobody read can only come after all that were read.
	var unread []int
	for _, element := range slices.Sorted(maps.Keys(l.writers)) {
		if c.txns[l.writers[element]].Outcome == history.OK && !slices.Contains(order, element) {
			unread = append(unread, element)
		}
	}
	after := func(n int) []int {
		if n < len(order) {
			return order[n : n+1]
		}
		return unread
	}
	for i, element := range order {
		for _, next := range after(i + 1) {
			c.graph.add(edge{l.writers[element], l.writers[next], ww, l.key, next})
		}
	}
	for _, r := range l.reads {
		n := len(r.elements)
		if n > 0 {
			c.graph.add(edge{l.writers[order[n-1]], r.txn, wr, l.key, order[n-1]})
		}
		for _, next := range after(n) {
			c.graph.add(edge{r.txn, l.writers[next], rw, l.key, next})
		}
		// READ COMMITTED allows cycles through rw edges, but not this one.
		reader := c.txns[r.txn].Call
		for _, missed := range slices.Concat(order[n:], unread) {
			if writer := c.txns[l.writers[missed]].Call; writer.Precedes(reader) {
				c.found.Add("stale read", "%v read %v from key %d, after %v had appended %d", reader, r.elements, l.key, writer, missed)
				break
			}
		}
	}
}
