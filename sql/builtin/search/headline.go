package search

import (
	"regexp"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/sql/types/jsonb"
	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

func declareHeadlines(t *builtin.Table) {
	for _, format := range []string{"text", "json", "jsonb"} {
		configured(t, "ts_headline("+format+", tsquery) "+format, headlineOf)
		configured(t, "ts_headline("+format+", tsquery, text) "+format, headlineOf)
	}
}

type headlineOptions struct {
	minWords, maxWords, shortWord, maxFragments int
	startSel, stopSel, delimiter                string
	all                                         bool
}

var optionSyntax = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[\s,]*(?:$|("(?:[^"]|"")*"|[^\s="][^\s=]*)\s*=\s*("(?:[^"]|"")*"|E?'(?:[^']|'')*'|[^\s"'][^\s,]*))`)
})

func unquote(s string) string {
	if strings.HasPrefix(s, "E'") {
		s = s[1:]
	}
	switch s[0] {
	case '\'':
		return strings.NewReplacer(`''`, `'`, `\\`, `\`).Replace(s[1 : len(s)-1])
	case '"':
		return strings.ReplaceAll(s[1:len(s)-1], `""`, `"`)
	}
	return s
}

func parseOptions(list string) (o headlineOptions, err error) {
	o = headlineOptions{minWords: 15, maxWords: 35, shortWord: 3, startSel: "<b>", stopSel: "</b>", delimiter: " ... "}
	numbers := map[string]*int{"minwords": &o.minWords, "maxwords": &o.maxWords, "shortword": &o.shortWord, "maxfragments": &o.maxFragments}
	texts := map[string]*string{"startsel": &o.startSel, "stopsel": &o.stopSel, "fragmentdelimiter": &o.delimiter}
	for rest := list; rest != ""; {
		match := optionSyntax().FindStringSubmatch(rest)
		if match == nil {
			return o, pgerr.New(pgerr.SyntaxError, `invalid parameter list format: "%s"`, list)
		} else if rest = rest[len(match[0]):]; match[1] == "" {
			break
		}
		switch name, text := strings.ToLower(unquote(match[1])), unquote(match[2]); {
		case numbers[name] != nil:
			n, err := types.Int4.Parse(nil, text, types.NoTypmod)
			if *numbers[name] = int(n.Int()); err != nil {
				return o, err
			}
		case texts[name] != nil && len(text) >= 1<<15:
			return o, builtin.BadArgument(`value for "%s" is too long`, match[1])
		case texts[name] != nil:
			*texts[name] = text
		case name == "highlightall":
			o.all = slices.Contains([]string{"1", "on", "true", "t", "y", "yes"}, strings.ToLower(text))
		default:
			return o, builtin.BadArgument(`unrecognized headline parameter: "%s"`, match[1])
		}
	}
	if !o.all && (o.minWords <= 0 || o.minWords >= o.maxWords || o.shortWord < 0 || o.maxFragments < 0) {
		return o, builtin.BadArgument("MinWords must be positive and less than MaxWords, and ShortWord and MaxFragments must not be negative")
	}
	return o, nil
}

func headlineOf(a *analysis, args []value) (value, error) {
	var list string
	if len(args) > 2 {
		list = args[2].Text()
	}
	options, err := parseOptions(list)
	if err != nil {
		return types.Null, err
	}
	q := args[1].TSQuery()
	mark := func(text string) string { return (&headline{analysis: a, headlineOptions: options, query: q}).of(text) }
	switch a.documentType() {
	case types.JSONB:
		return types.JSONB.Parse(a.Env, string(appendMarked(nil, args[0].JSONB(), mark)), types.NoTypmod)
	case types.JSON:
		d, err := jsonb.OpenText(args[0].Text())
		if err != nil {
			return types.Null, err
		}
		return types.NewBytes(appendMarked(nil, d, mark)), nil
	}
	return types.NewText(mark(args[0].Text())), nil
}

func appendMarked[D jsonb.Document[D]](dst []byte, d D, mark func(string) string) []byte {
	return jsonb.AppendCompact(dst, d, func(jsonb.Kind, D) bool { return true }, mark)
}

// piece is a token of the document. One that several words of the query match is there once for each.
type piece struct {
	term
	word          *query
	repeat, shown bool
}

func (p *piece) isWord() bool { return p.kind != blank && p.kind != tag && !p.kind.whole() }
func (p *piece) wanted() bool { return p.word != nil && !p.repeat }

type headline struct {
	*analysis
	headlineOptions
	query  *query
	pieces []piece
	// matched has the indexes of the pieces that have a word.
	matched []int
}

// span is the pieces from first to last, with the counts of its words and of those that are wanted.
type span struct{ first, last, words, wanted int }

// count adds a piece to the counts of s, or with a sign of -1 takes it away.
func (h *headline) count(s *span, i, sign int) {
	if h.pieces[i].isWord() {
		s.words += sign
	}
	if h.pieces[i].wanted() {
		s.wanted += sign
	}
}

// poorEnd reports whether a headline had better not begin or end at a piece.
func (h *headline) poorEnd(i int) bool {
	p := &h.pieces[i]
	numberOrMarkup := slices.Contains([]kind{scientific, version, decimal, signed, unsigned, protocol, entity}, p.kind)
	return !p.wanted() && (!p.isWord() || numberOrMarkup || len(p.text) <= h.shortWord)
}

// maxPieces bounds the tokens of a document, each of which is held in memory.
const maxPieces = 1 << 22

func (h *headline) of(text string) string {
	h.place = 0
	words := h.query.Words()
	for t := range h.terms(text) {
		first := len(h.pieces)
		for _, w := range words {
			if t.lexeme == w.Word || w.Prefix && strings.HasPrefix(t.lexeme, w.Word) {
				h.matched, h.pieces = append(h.matched, len(h.pieces)), append(h.pieces, piece{term: t, word: w, repeat: len(h.pieces) > first})
			}
		}
		if len(h.pieces) == first {
			h.pieces = append(h.pieces, piece{term: t})
		}
		if len(h.pieces) > maxPieces {
			h.err = pgerr.New(pgerr.ProgramLimitExceeded, "a document for ts_headline can have at most %d tokens", maxPieces)
		}
	}
	switch {
	case h.err != nil:
		return ""
	case h.maxFragments != 0 && h.showFragments():
	case h.maxFragments == 0 && h.all:
		h.show(span{last: len(h.pieces) - 1})
	case h.maxFragments != 0 || !h.showBest():
		start := span{last: -1}
		for ; start.last+1 < len(h.pieces) && start.words < h.minWords; start.last++ {
			h.count(&start, start.last+1, 1)
		}
		h.show(start)
	}
	return h.render()
}

func (h *headline) show(s span) {
	for i := s.first; i <= s.last; i++ {
		h.pieces[i].shown = true
	}
}

func (h *headline) render() string {
	size := 0
	var out strings.Builder
	begun, broken := false, false
	for _, p := range h.pieces {
		if p.repeat {
			continue
		} else if !p.shown {
			broken = begun
			continue
		} else if broken {
			out.WriteString(h.delimiter)
		}
		switch begun, broken = true, false; {
		case p.kind == tag && !h.all:
			out.WriteByte(' ')
		case p.kind.whole():
		case p.word != nil:
			out.WriteString(h.startSel + p.text + h.stopSel)
		default:
			out.WriteString(p.text)
		}
		if h.err == nil {
			h.err = pgerr.Count(&size, out.Len()-size)
		} else {
			break
		}
	}
	return out.String()
}

func (h *headline) stretchOf(matched []int) stretch {
	s := stretch{}
	for _, i := range matched {
		s.add(h.pieces[i].word, h.pieces[i].place)
	}
	return s
}

// covers returns the shortest spans that satisfy the query.
func (h *headline) covers() (found []span) {
	if h.query == nil {
		return nil
	}
	lists, _ := h.query.Requirements(h.stretchOf(h.matched).locate)
	from := func(place int) int {
		return sort.Search(len(h.matched), func(i int) bool { return h.pieces[h.matched[i]].place >= place })
	}
	for place := 0; len(lists) > 0 && h.err == nil; h.err = h.Poll() {
		first, last := tsearch.MaxPlace, 0
		for _, l := range lists {
			i := sort.SearchInts(l.Ends, place)
			if i == len(l.Ends) {
				return found
			}
			last = max(last, l.Ends[i])
		}
		for _, l := range lists {
			first = min(first, l.Ends[sort.SearchInts(l.Ends, last+l.Width+1)-1]-l.Width)
		}
		first = max(first, place)
		if within := h.matched[from(first):from(last+1)]; len(within) > 0 && h.query.Matches(h.stretchOf(within).locate) {
			found = append(found, span{first: within[0], last: within[len(within)-1]})
		}
		place = first + 1
	}
	return found
}

// showBest shows the cover that holds the most wanted words once it is fitted to the limits, if there is any.
func (h *headline) showBest() bool {
	var best span
	var bestScore []int
	for _, cover := range h.covers() {
		s := h.fit(cover)
		score := []int{int(types.NewBool(s.last >= cover.last).Int()), s.wanted, int(types.NewBool(!h.poorEnd(s.last)).Int())}
		if slices.Compare(score, bestScore) > 0 {
			best, bestScore = s, score
		}
	}
	if bestScore != nil {
		h.show(best)
	}
	return bestScore != nil
}

// head returns as much of a span's start as has no more than the most words.
func (h *headline) head(whole span) span {
	s := span{first: whole.first, last: whole.first - 1}
	for ; s.last < whole.last && s.words < h.maxWords; s.last++ {
		h.count(&s, s.last+1, 1)
	}
	return s
}

// fit cuts or widens a cover, at its end first, to between the least and the most words.
func (h *headline) fit(cover span) span {
	s := h.head(cover)
	if s.words >= h.maxWords {
		for i := min(s.last+1, cover.last); s.words > h.minWords && h.poorEnd(i); i-- {
			h.count(&s, i, -1)
			s.last = i - 1
		}
		return s
	}
	enough := func(end int) bool { return s.words >= h.maxWords || s.words >= h.minWords && !h.poorEnd(end) }
	for ; !enough(s.last) && s.last+1 < len(h.pieces); s.last++ {
		h.count(&s, s.last+1, 1)
	}
	for more := s.words < h.minWords; more && s.first > 0; more = !enough(s.first) {
		s.first--
		h.count(&s, s.first, 1)
	}
	return s
}

// fragments cuts the covers into spans that are short enough, and that begin and end with wanted words.
func (h *headline) fragments() (all []span) {
	for _, rest := range h.covers() {
		for rest.first <= rest.last {
			for rest.first < rest.last && !h.pieces[rest.first].wanted() {
				rest.first++
			}
			s := h.head(rest)
			if s.last+1 < rest.last {
				for s.last++; s.last > s.first && !h.pieces[s.last].wanted(); s.last-- {
					h.count(&s, s.last, -1)
				}
			} else {
				s.last = rest.last
			}
			all, rest.first = append(all, s), s.last+1
		}
	}
	return all
}

// showFragments shows the fragments with the most wanted words among the fewest others, if there are any.
func (h *headline) showFragments() bool {
	candidates, shown := h.fragments(), 0
	slices.SortStableFunc(candidates, func(a, b span) int { return slices.Compare([]int{b.wanted, a.words}, []int{a.wanted, b.words}) })
	for _, s := range candidates {
		if shown < h.maxFragments && !slices.ContainsFunc(h.pieces[s.first:s.last+1], func(p piece) bool { return p.shown }) {
			h.widen(&s, &s.first, -1, s.words+(h.maxWords-s.words)/2)
			h.widen(&s, &s.last, 1, h.maxWords)
			h.show(s)
			shown++
		}
	}
	return shown > 0
}

// widen moves one end of s outward until it has so many words, and then back to a good place.
func (h *headline) widen(s *span, end *int, step, words int) {
	original := *end
	for next := *end + step; next >= 0 && next < len(h.pieces) && s.words < words && !h.pieces[next].shown; next += step {
		h.count(s, next, 1)
		*end = next
	}
	for ; *end != original && h.poorEnd(*end); *end -= step {
		h.count(s, *end, -1)
	}
}
