package txn_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spandreldb/spandrel/txn"
)

// insert is one statement that inserts unique keys, as "a1=x b1=y" names them.
func (c *client) insert(assignments string) error {
	return c.do(func() error {
		for assignment := range strings.FieldsSeq(assignments) {
			key, value, _ := strings.Cut(assignment, "=")
			if err := c.Insert(c.w.t.Context(), []byte(key), []byte(value), true); err != nil {
				return err
			}
		}
		return c.FinishInserts(c.w.t.Context())
	})
}

func (w *world) duplicate(err error, key string) {
	w.t.Helper()
	if duplicate, ok := errors.AsType[*txn.DuplicateError](err); !ok || string(duplicate.Key) != key {
		w.t.Fatalf("got error %v, want a duplicate of %s", err, key)
	}
}

func TestBulkInserts(t *testing.T) {
	var sorted, shuffled []string
	for i := range 90 {
		sorted = append(sorted, fmt.Sprintf("%c%02d=new", 'a'+i/30, i))
	}
	for i := range sorted {
		shuffled = append(shuffled, sorted[i*7%len(sorted)])
	}
	all, many := strings.Join(sorted, " "), strings.Join(shuffled, " ")
	w := newStagingWorld(t)
	run := func(name string, scenario func(*world)) {
		w.run(name, func(w *world) {
			scenario(w)
			w.awaitNoStages()
		})
	}
	for _, node := range []int{sometimes, buffering} {
		run(fmt.Sprint("keys are seen, locked and committed through node ", node), func(w *world) {
			c := w.begin(node, repeatable)
			w.must(c.insert(many))
			w.equal(c.scan("a", "d", txn.AtSnapshot), all)
			w.locked("b35", txn.ForUpdate, true)
			w.holds(eager, "")
			w.must(c.commit())
			w.holds(eager, all)
		})
	}
	for name, taken := range map[string]func(*client) error{
		"committed after the snapshot": func(c *client) error { return c.w.begin(buffering, committed).setAndCommit("b35=old") },
		"buffered":                     func(c *client) error { return c.set("b35=old") },
		"inserted":                     func(c *client) error { return c.insert("b35=old") },
	} {
		run("a key that was "+name+" is a duplicate", func(w *world) {
			c := w.begin(sometimes, repeatable)
			c.sees("b35", absent)
			w.must(taken(c))
			point := c.Savepoint()
			w.duplicate(c.insert(many), "b35")
			c.RollbackTo(point)
			w.must(c.setAndCommit("a00=kept"))
			w.holds(eager, "a00=kept b35=old")
		})
	}
	for _, again := range []string{"b35=again " + many, "b35=1 b35=2 " + many, many + " b35=again"} {
		run("a key that is given twice is a duplicate", func(w *world) {
			c := w.begin(sometimes, repeatable)
			w.duplicate(c.insert(again), "b35")
			c.Rollback()
		})
	}
	run("a key that the transaction deleted is free", func(w *world) {
		w.store("a03=old c70=old")
		c := w.begin(sometimes, repeatable)
		w.must(c.set("a03=- c70=-"))
		w.must(c.insert(many))
		w.must(c.commit())
		w.holds(eager, all)
	})
	for _, node := range []int{eager, buffering} {
		run(fmt.Sprint("a key that is being written through node ", node, " is waited for"), func(w *world) {
			holder, c := w.begin(node, committed), w.begin(sometimes, committed)
			w.must(holder.insert("b35=other"))
			inserting := start(func() error { return c.insert(many) })
			w.awaitQueued(1)
			w.must(holder.commit())
			w.duplicate(<-inserting, "b35")
			c.Rollback()
			w.holds(eager, "b35=other")
		})
	}
	run("a statement that runs again inserts once", func(w *world) {
		c, runs := w.begin(sometimes, repeatable), 0
		w.must(c.do(func() error {
			for _, assignment := range shuffled {
				w.must(c.Insert(w.t.Context(), []byte(assignment[:3]), []byte(assignment[4:]), true))
			}
			if runs++; runs == 1 {
				return txn.ErrRestart
			}
			return c.FinishInserts(w.t.Context())
		}))
		w.must(c.commit())
		w.holds(eager, all)
	})
}
