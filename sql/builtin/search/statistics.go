package search

import (
	"maps"
	"slices"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

// Statistics counts words for ts_stat.
type Statistics struct {
	// wanted has the weights that count.
	wanted query
	counts map[string]*tally
	size   int
}

type tally struct{ documents, entries int64 }

// NewStatistics counts the occurrences that have one of some weights, given as letters, or all if there are none.
func NewStatistics(weights string) *Statistics {
	s := &Statistics{counts: map[string]*tally{}}
	for i := range len(weights) {
		if w, ok := tsearch.ParseWeight(weights[i]); ok {
			s.wanted.Weights |= 1 << w
		}
	}
	return s
}

// Add counts a document.
func (s *Statistics) Add(v tsearch.Vector) error {
	const overhead = 200 // About the bytes that a word takes here and in its row.
	for _, l := range v {
		n := len(slices.DeleteFunc(l.Positions, func(p tsearch.Position) bool { return !s.wanted.Accepts(p.Weight()) }))
		if n == 0 && s.wanted.Weights != 0 {
			continue
		}
		t := s.counts[l.Word]
		if t == nil {
			t = &tally{}
			s.counts[strings.Clone(l.Word)] = t
			if err := pgerr.Count(&s.size, len(l.Word)+overhead); err != nil {
				return err
			}
		}
		t.documents, t.entries = t.documents+1, t.entries+int64(max(n, 1))
	}
	return nil
}

// Rows returns a record for each word.
func (s *Statistics) Rows(record *types.Type) (rows []types.Value) {
	for _, word := range slices.Backward(slices.Sorted(maps.Keys(s.counts))) {
		t := s.counts[word]
		rows = append(rows, types.NewRecord(record, []value{types.NewText(word), types.NewInt(t.documents), types.NewInt(t.entries)}))
	}
	return rows
}
