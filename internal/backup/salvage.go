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
type remains struct{ *salvage.Remains }

func (r remains) Read(_ context.Context, op *wire.History) error { return r.History(op) }

func (r remains) Plan(context.Context, clock.Timestamp) (physical.Plan, error) {
	// No backup of the running cluster may build on this one, or the reverse.
	return physical.MakePlan(r.Cluster+" salvaged", max(r.Horizon, r.LastActive.Add(-salvagedBefore)), r.LastActive.Add(salvagedAfter), r.History)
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
			names = append(names, relation.Noun()+" "+strconv.Quote(relation.Name))
		}
	})
	return names, err
}

// Salvage writes a backup of what is left in the folders of stopped nodes, and says what may have been
// lost. Unless partial is set, it fails if they have no replica of some table's keys.
func Salvage(ctx context.Context, dirs []string, store Store, partial bool, progress Progress) (m *Manifest, losses string, err error) {
	found, err := salvage.Open(dirs)
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, found.Close()) }()
	r := remains{found}
	names, err := r.incomplete()
	if err != nil {
		return nil, "", err
	}
	if len(names) > 0 && !partial {
		return nil, "", fmt.Errorf("no replica is left of parts of %s: add another node's folder, or go without them by --partial", strings.Join(names, ", "))
	}
	if m, err = Take(ctx, r, store, true, progress); err != nil {
		return nil, "", err
	}

	losses = fmt.Sprintf(`These nodes last knew the cluster to be in use at about %s.
Any commit that had not reached them is missing, even if it was acknowledged. One that spanned several
ranges may be there in part. If they were in touch with the others until the end, that concerns only the
last moments, and restore --at a few seconds earlier gives a consistent state.
`, FormatTime(r.LastActive))
	if len(r.InDoubt) > 0 {
		losses += fmt.Sprintf("Transactions left out because their outcome is unknown: %d, the first from %s.\n",
			len(r.InDoubt), FormatTime(slices.Min(slices.Collect(maps.Values(r.InDoubt)))))
	}
	if len(names) > 0 {
		losses += "LOST, in whole or part: " + strings.Join(names, ", ") + ".\nAfter the restore, REINDEX those tables, check their foreign keys, and set those sequences.\n"
	}
	return m, losses, nil
}
