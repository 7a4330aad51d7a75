package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/clock"
	"github.com/spandreldb/spandrel/kv/salvage"
	"github.com/spandreldb/spandrel/kv/wire"
	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/physical"
)

// A salvaged backup covers the time from before the last activity until a little after, as a
// commit's stamp may come from a range that is lost.
const salvagedBefore, salvagedAfter = 10 * time.Minute, 5 * time.Second

// remains is a Source.
type remains struct {
	*salvage.Remains
	certain clock.Timestamp // all is complete until then
}

func (r remains) Read(_ context.Context, op *wire.History) error { return r.History(op) }

func (r remains) Plan(context.Context, clock.Timestamp) (physical.Plan, error) {
	// No backup of the running cluster may build on this one, or the reverse.
	return physical.MakePlan(r.Cluster+" salvaged", max(r.Horizon, min(r.certain, r.LastActive.Add(-salvagedBefore))), r.LastActive.Add(salvagedAfter), r.History)
}

// incomplete names the relations that have keys in a lost span.
func (r remains) incomplete() (names []string, _ error) {
	lost := func(span wire.Span) bool { return slices.ContainsFunc(r.Lost, span.Overlaps) }
	if lost(catalog.DescriptorSpan) || lost(wire.PointSpan(catalog.Counters[0])) {
		return nil, errors.New("no replica of the catalog is left in these folders: add another node's, or restore the last backup")
	}
	at := r.LastActive.Add(salvagedAfter)
	err := physical.EachRelation(at, at, r.History, func(relation *catalog.Relation) {
		if slices.ContainsFunc(relation.StorageIDs(), func(id catalog.StorageID) bool { return lost(id.Span()) }) {
			names = append(names, titleOf(relation))
		}
	})
	return names, err
}

func titleOf(r *catalog.Relation) string { return r.Noun() + " " + strconv.Quote(r.Name) }

// completeness gives the time until which the catalog, and each relation that has storage, is known to be complete.
func (r remains) completeness() (map[string]clock.Timestamp, error) {
	complete := map[string]clock.Timestamp{"the catalog": r.Complete(catalog.DescriptorSpan)}
	return complete, physical.EachRelation(r.Horizon, r.LastActive.Add(salvagedAfter), r.History, func(relation *catalog.Relation) {
		for _, id := range relation.StorageIDs() {
			title, until := titleOf(relation), r.Complete(id.Span())
			if earlier, found := complete[title]; !found || until < earlier {
				complete[title] = until
			}
		}
	})
}

func (r remains) describe(complete map[string]clock.Timestamp) string {
	titles := map[clock.Timestamp][]string{}
	for _, title := range slices.Sorted(maps.Keys(complete)) {
		titles[complete[title]] = append(titles[complete[title]], title)
	}
	text := "Any commit that had not reached these nodes is missing, even if it was acknowledged. They cannot tell\n" +
		"a range that was idle from one that went on without them, so changes may be missing from these times on:\n"
	for _, since := range slices.Sorted(maps.Keys(titles)) {
		when := "any time"
		if since > 0 {
			when = FormatTime(since)
		}
		text += "  " + when + "  " + strings.Join(titles[since], ", ") + "\n"
	}
	text += "After the first of those times, a transaction may be there in part, and a sequence may repeat values.\n"
	if r.certain > r.Horizon {
		text += "For a consistent state, use restore --at '" + FormatTime(r.certain) + "'.\n"
	} else {
		text += "The versions of that time are no longer kept, so check the data, or prefer an ordinary backup.\n"
	}
	if len(r.InDoubt) > 0 {
		text += fmt.Sprintf("Transactions left out because their outcome is unknown: %d.\n", len(r.InDoubt))
	}
	return text
}

// Salvage writes a backup of what is left in the folders of stopped nodes, and says what may have been
// lost. Unless partial is set, it fails if they have no replica of some table's keys.
func Salvage(ctx context.Context, dirs []string, store Store, partial bool, progress Progress) (m *Manifest, losses string, err error) {
	found, err := salvage.Open(dirs)
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, found.Close()) }()
	r := remains{Remains: found}
	names, err := r.incomplete()
	if err != nil {
		return nil, "", err
	}
	if len(names) > 0 && !partial {
		return nil, "", fmt.Errorf("no replica is left of parts of %s: add another node's folder, or go without them by --partial", strings.Join(names, ", "))
	}
	complete, err := r.completeness()
	if err != nil {
		return nil, "", err
	}
	r.certain = slices.Min(slices.Collect(maps.Values(complete)))
	if m, err = Take(ctx, r, store, true, progress); err != nil {
		return nil, "", err
	}
	losses = r.describe(complete)
	if len(names) > 0 {
		losses += "LOST, in whole or part: " + strings.Join(names, ", ") + ".\nAfter the restore, REINDEX those tables, check their foreign keys, and set those sequences.\n"
	}
	return m, losses, nil
}
