package stats

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/spandreldb/spandrel/sql/catalog"
	"github.com/spandreldb/spandrel/sql/tree"
	"github.com/spandreldb/spandrel/sql/types"
)

const (
	// sampleValues bounds the values in a sample, and sampleRows its rows.
	sampleValues, sampleRows = 150_000, 10_000
	// largestValue is the most bytes of a value that is compared with others. A larger one is taken to be unique.
	largestValue = 256
	quantiles    = 200
)

// A sampler keeps an even sample of the rows that it is shown.
type sampler struct {
	relation *catalog.Relation
	random   *rand.Rand
	seen     int64
	sample   []sampledRow
}

type sampledRow struct {
	values []types.Value
	// large marks the values that were not kept.
	large []bool
}

func newSampler(r *catalog.Relation) *sampler {
	// The seed is fixed, so that the same data gets the same plans on every node.
	return &sampler{relation: r, random: rand.New(rand.NewPCG(1, 1))}
}

func (s *sampler) add(row []types.Value) {
	s.seen++
	place := int64(len(s.sample))
	if len(s.sample) < min(sampleRows, sampleValues/max(1, len(row))) {
		s.sample = append(s.sample, sampledRow{make([]types.Value, len(row)), make([]bool, len(row))})
	} else if place = s.random.Int64N(s.seen); place >= int64(len(s.sample)) {
		return
	}
	kept := s.sample[place]
	for i, v := range row {
		if kept.values[i], kept.large[i] = types.Null, v.Size() > largestValue; !kept.large[i] {
			kept.values[i] = v.Clone()
		}
	}
}

func (s *sampler) table() *Table {
	t := &Table{Rows: float64(s.seen), Columns: make([]*tree.Distribution, len(s.relation.Columns))}
	for i, c := range s.relation.Columns {
		if !c.Dropped && len(s.sample) > 0 && c.Type.Ordered() {
			t.Columns[i] = s.column(i, c.Type)
		}
	}
	return t
}

func (s *sampler) column(i int, t *types.Type) *tree.Distribution {
	var values []types.Value
	var large float64
	for _, row := range s.sample {
		if row.large[i] {
			large++
		} else if !row.values[i].IsNull() {
			values = append(values, row.values[i])
		}
	}
	slices.SortFunc(values, func(a, b types.Value) int { return t.Compare(a, b, nil) })
	distinct, once := large, large
	for start, end := 0, 1; start < len(values); end++ {
		if end == len(values) || t.Compare(values[start], values[end], nil) != 0 {
			if distinct++; end-start == 1 {
				once++
			}
			start = end
		}
	}
	present := float64(len(values)) + large
	d := &tree.Distribution{Type: t.OID, Nulls: 1 - present/float64(len(s.sample)), Distinct: 1}
	if total := float64(s.seen) * (1 - d.Nulls); present > 0 {
		// This is the estimator Duj1 of Haas and Stokes.
		d.Distinct = math.Round(present * distinct / (present - once + once*present/total))
	}
	for q := 0; q < quantiles && len(values) > 0; q++ {
		d.Quantiles = append(d.Quantiles, values[(2*q+1)*len(values)/(2*quantiles)])
	}
	return d
}
