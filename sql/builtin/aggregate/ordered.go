package aggregate

import (
	"math"
	"slices"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func declareOrdered(t *builtin.Table) {
	ordered := func(signature string, direct int, finish func(c *call, direct value, sorted []value) (value, error)) {
		t.Add(signature+" nonstrict", builtin.Func{Kind: builtin.KindAggregate, Aggregate: &builtin.Aggregate{
			Ordered: true, Direct: direct,
			New: func(*call) accumulator { return &sortedSet{finish: finish} },
		}})
	}
	ordered("mode(anyelement) anyelement", 0, mode)
	for _, array := range []string{"", "[]"} {
		ordered("percentile_cont(float8"+array+", float8) float8"+array, 1, percentiles(continuous))
		ordered("percentile_cont(float8"+array+", interval) interval"+array, 1, percentiles(continuous))
	}
	ordered("percentile_disc(float8, anyelement) anyelement", 1, percentiles(discrete))
	ordered("percentile_disc(float8[], anyelement) anyarray", 1, percentiles(discrete))

	hypothetical := func(name, result string, finish func(*standing) value) {
		t.Add(name+"(variadic any) "+result+" nonstrict", builtin.Func{Kind: builtin.KindAggregate, Aggregate: &builtin.Aggregate{
			Ordered: true, Hypothetical: true, New: func(*call) accumulator { return &standing{finish: finish} },
		}})
	}
	hypothetical("rank", "int8", func(s *standing) value { return types.NewInt(s.before + 1) })
	hypothetical("dense_rank", "int8", func(s *standing) value { return types.NewInt(s.distinctBefore + 1) })
	hypothetical("percent_rank", "float8", func(s *standing) value { return types.NewFloat(float64(s.before) / float64(max(s.rows, 1))) })
	hypothetical("cume_dist", "float8", func(s *standing) value { return types.NewFloat(float64(s.before+s.peers+1) / float64(s.rows+1)) })
}

// sortedSet keeps the direct argument, and the sorted values that are not NULL.
type sortedSet struct {
	direct value
	values collection
	finish func(c *call, direct value, sorted []value) (value, error)
}

func (s *sortedSet) Add(c *call, args []value) error {
	if args[len(args)-1].IsNull() {
		return nil
	} else if len(s.values.rows) == 0 {
		s.direct = args[0].Clone()
	}
	return s.values.Add(c, args[len(args)-1:])
}

func (s *sortedSet) Result(c *call) (value, error) {
	if s.direct.IsNull() {
		return types.Null, nil
	}
	return s.finish(c, s.direct, s.values.rows)
}

func mode(c *call, _ value, sorted []value) (value, error) {
	best, bestLength, first := 0, 0, 0
	for i, v := range sorted {
		if c.Result.Compare(sorted[first], v, nil) != 0 {
			first = i
		}
		if i-first+1 > bestLength {
			best, bestLength = first, i-first+1
		}
	}
	return sorted[best], nil
}

func percentiles(pick func(t *types.Type, fraction float64, sorted []value) (value, error)) func(*call, value, []value) (value, error) {
	return func(c *call, direct value, sorted []value) (value, error) {
		one := func(fraction value) (value, error) {
			if fraction.IsNull() {
				return types.Null, nil
			} else if f := fraction.Float(); f < 0 || f > 1 || math.IsNaN(f) {
				return types.Null, pgerr.New(pgerr.NumericValueOutOfRange, "percentile value %g is not between 0 and 1", f)
			}
			return pick(c.Args[1], fraction.Float(), sorted)
		}
		if c.Args[0].Elem != nil {
			return direct.Array().Map(one)
		}
		return one(direct)
	}
}

func discrete(_ *types.Type, fraction float64, sorted []value) (value, error) {
	return sorted[max(int(math.Ceil(fraction*float64(len(sorted))))-1, 0)], nil
}

func continuous(t *types.Type, fraction float64, sorted []value) (value, error) {
	whole, part := math.Modf(fraction * float64(len(sorted)-1))
	low := sorted[int(whole)]
	if part == 0 {
		return low, nil
	}
	high := sorted[int(whole)+1]
	if t == types.Float8 {
		return types.NewFloat(low.Float() + part*(high.Float()-low.Float())), nil
	}
	gap, err := high.Interval().Sub(low.Interval())
	if err == nil {
		gap, err = gap.Mul(part)
	}
	if err == nil {
		gap, err = gap.Add(low.Interval())
	}
	return types.NewInterval(gap), err
}

// standing counts where a hypothetical row would fall among the sorted rows.
type standing struct {
	rows, before, distinctBefore, peers int64
	previous                            []value
	finish                              func(*standing) value
}

func (s *standing) Add(c *call, args []value) error {
	width := len(args) / 2
	order := func(a, b []value) int {
		for i := range width {
			if sign := c.Args[width+i].CompareIn(a[i], b[i], c.Orders[i]); sign != 0 {
				return sign
			}
		}
		return 0
	}
	s.rows++
	switch row := args[width:]; order(row, args[:width]) {
	case 0:
		s.peers++
	case -1:
		if s.before++; s.previous == nil || order(row, s.previous) != 0 {
			s.distinctBefore, s.previous = s.distinctBefore+1, slices.Clone(row)
			for i, v := range row {
				s.previous[i] = v.Clone()
			}
		}
	}
	return nil
}

func (s *standing) Result(*call) (value, error) { return s.finish(s), nil }
