package catalog

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/txn"
)

// Regions splits a list of regions, as the parameter of that name has them.
func Regions(list string) []string {
	regions := strings.Split(list, ",")
	for i, region := range regions {
		regions[i] = strings.TrimSpace(region)
	}
	slices.Sort(regions)
	return slices.Compact(regions)
}

// Placement returns what a table's storage parameters say of its replicas, and those of its indexes.
func (r *Relation) Placement() (rule txn.Rule) {
	for _, option := range r.Options {
		name, value, _ := strings.Cut(option, "=")
		count, _ := strconv.Atoi(value) // A number was checked when it was set.
		switch name {
		case "replicas":
			rule.Replicas = count
		case "read_replicas":
			rule.Readers = count
		case "regions":
			rule.Regions = strings.Join(Regions(value), ",")
		case "leader_region":
			rule.LeaderRegion = value
		}
	}
	if rule.Replicas == (txn.Rule{}).Voters() {
		rule.Replicas = 0
	}
	return rule
}

// A zoner tells the store where each table belongs. As it is asked every second, it also keeps
// the node's catalog fresh, which reads of the past need once the node is cut off.
type zoner struct {
	catalog *Catalog
	from    *Snapshot
	zones   *[]txn.Zone
}

func (z *zoner) current(ctx context.Context) (*[]txn.Zone, error) {
	snapshot, err := z.catalog.Snapshot(ctx)
	if err != nil || snapshot == z.from {
		return z.zones, err
	}
	// Most changes of the catalog leave the zones alone, and need no survey.
	zones := snapshot.zones()
	same := func(a, b txn.Zone) bool { return a.Rule == b.Rule && a.Span.Covers(b.Span) && b.Span.Covers(a.Span) }
	if z.from = snapshot; z.zones == nil || !slices.EqualFunc(zones, *z.zones, same) {
		z.zones = &zones
	}
	return z.zones, nil
}

func (s *Snapshot) zones() (zones []txn.Zone) {
	rules, shards, most := map[StorageID]txn.Rule{}, map[StorageID]int{}, txn.Rule{}
	s.entries.Scan(func(e slot) bool {
		if r, ok := e.object.(*Relation); ok && r.OID == e.oid && !r.Virtual {
			rule := s.Root(r).Placement()
			for _, id := range r.StorageIDs() {
				rules[id] = rule
			}
			if r.Persistence != Temporary {
				for _, x := range r.Indexes {
					shards[x.Storage] = max(shards[x.Storage], x.Shards())
				}
				shards[r.Storage] = max(shards[r.Storage], r.Shards())
			}
			if rule.Replicas > most.Voters() {
				most.Replicas = rule.Replicas
			}
		}
		return true
	})
	// No table is of use without the catalog, so that must survive as much as any.
	if most.Replicas != 0 {
		zones = append(zones, txn.Zone{Span: txn.PrefixSpan([]byte{catalogPrefix}), Rule: most})
	}
	var previous txn.Rule
	for _, id := range slices.Sorted(maps.Keys(rules)) {
		rule, span, last := rules[id], id.Span(), len(zones)-1
		switch {
		case shards[id] > 0:
			zones, rule = appendShards(zones, id, shards[id], rule), txn.Rule{}
		case rule == txn.Rule{}:
		case rule == previous:
			zones[last].Span.End = span.End
		default:
			if previous != (txn.Rule{}) {
				zones[last].Span.End = span.Start // The unused ids between need no range of their own.
			}
			zones = append(zones, txn.Zone{Span: span, Rule: rule})
		}
		previous = rule
	}
	return zones
}

// appendShards adds a zone for each shard of some storage, which so has ranges of its own from the start.
func appendShards(zones []txn.Zone, id StorageID, shards int, rule txn.Rule) []txn.Zone {
	span := id.Span()
	for shard := 1; shard < shards; shard++ {
		next := append(id.AppendPrefix(nil), byte(shard))
		zones, span.Start = append(zones, txn.Zone{Span: txn.Span{Start: span.Start, End: next}, Rule: rule}), next
	}
	return append(zones, txn.Zone{Span: span, Rule: rule})
}
