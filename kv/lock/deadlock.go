package lock

import (
	"cmp"
	"slices"

	"github.com/spandreldb/spandrel/clock"
)

type waitID struct {
	owner Owner
	since clock.Timestamp
}

func (w Wait) id() waitID { return waitID{w.Owner, w.Since} }

// Lasting returns the waits, with their blockers, that are in both lists.
func Lasting(first, second []Wait) (lasting []Wait) {
	before := map[waitID][]Owner{}
	for _, w := range first {
		before[w.id()] = w.Blockers
	}
	for _, w := range second {
		w.Blockers = slices.DeleteFunc(slices.Clone(w.Blockers), func(o Owner) bool { return !slices.Contains(before[w.id()], o) })
		lasting = append(lasting, w)
	}
	return lasting
}

// Victims returns those of the suspects that must fail to leave waits without a
// cycle. A victim is a wait that closed one, so all nodes pick the same.
func Victims(suspects, waits []Wait) (victims []Wait) {
	waits = slices.SortedFunc(slices.Values(waits), func(a, b Wait) int {
		return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Owner.Session, b.Owner.Session))
	})
	earlier := map[uint64][]Wait{}
	for _, w := range waits {
		if !closesCycle(w, earlier) {
			earlier[w.Owner.Session] = append(earlier[w.Owner.Session], w)
		} else if slices.ContainsFunc(suspects, func(s Wait) bool { return s.id() == w.id() }) {
			victims = append(victims, w)
		}
	}
	return victims
}

func closesCycle(last Wait, bySession map[uint64][]Wait) bool {
	seen := map[Owner]bool{}
	for pending := slices.Clone(last.Blockers); len(pending) > 0; {
		blocker := pop(&pending)
		if seen[blocker] {
			continue
		}
		if seen[blocker] = true; blocker.stalledBy(last) {
			return true
		}
		for _, w := range bySession[blocker.Session] {
			if blocker.stalledBy(w) {
				pending = append(pending, w.Blockers...)
			}
		}
	}
	return false
}

// stalledBy reports whether o cannot release its locks while w lasts. The locks
// of a session's earlier transaction are already on their way out.
func (o Owner) stalledBy(w Wait) bool {
	return o.Session == w.Owner.Session && (o.Txn == w.Owner.Txn || o.Txn == 0 || w.Owner.Txn == 0)
}
