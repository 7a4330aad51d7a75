package shell

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// keywords are the ones worth offering: a list of all would bury them.
var keywords = strings.Fields(`add all alter analyze and as asc begin between by call cascade case check column commit concurrently conflict
	constraint copy create cross database default delete desc distinct do drop else end except execute exists explain extension false
	foreign from full function grant group having ilike in index inner insert intersect into is isolation join key lateral left level
	like limit listen lock materialized merge not nothing notify null offset on or order outer over partition prepare primary procedure
	references refresh rename replace returning revoke right role rollback savepoint schema select sequence serializable set show table
	temporary then to transaction trigger true truncate type union unique update using values view when where window with`)

const namesQuery = `SELECT c.oid::regclass::text, quote_ident(a.attname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	JOIN pg_attribute a ON a.attrelid = c.oid WHERE c.relkind IN ('r', 'p', 'v', 'm') AND a.attnum > 0 AND NOT a.attisdropped
	AND (` + ownSchemas + ` OR c.relname IN ('pg_stat_activity', 'pg_stat_statements', 'pg_locks', 'pg_settings'))`

func (s *Shell) loadNames(ctx context.Context) map[string][]string {
	if s.names == nil {
		for _, row := range s.lookUp(ctx, namesQuery) {
			if s.names == nil {
				// The catalog does not list these.
				s.names = map[string][]string{"spandrel.nodes": nil, "spandrel.ranges": nil, "spandrel.throughput": nil}
			}
			if relation, column := string(row[0]), string(row[1]); printable(relation+column) == relation+column {
				s.names[relation] = append(s.names[relation], column)
			}
		}
	}
	return s.names
}

const nameCharacters = `(?:[\pL\pN_$.\\]|"[^"\n]*")`

var (
	namePattern  = regexp.MustCompile(nameCharacters + `+`)
	typedPattern = regexp.MustCompile(nameCharacters + `*$`)
)

// complete returns the word that ends the text before the cursor, and what it could become.
func complete(before, after string, relations map[string][]string, commands []Command) (typed string, candidates []string) {
	typed = typedPattern.FindString(before)
	earlier := namePattern.FindAllString(strings.TrimSuffix(before, typed), -1)
	words, previous := append(earlier, namePattern.FindAllString(after, -1)...), ""
	if len(earlier) > 0 {
		previous = strings.ToLower(earlier[len(earlier)-1])
	}
	switch qualifier, _, qualified := strings.Cut(typed, "."); {
	case strings.HasPrefix(typed, `\`):
		for _, c := range commands {
			candidates = append(candidates, strings.Fields(c.Names)...)
		}
	case slices.Contains([]string{"from", "join", "into", "update", "table", "truncate", "references", "copy", `\copy`}, previous), strings.HasPrefix(previous, `\d`):
		candidates = slices.Collect(maps.Keys(relations))
	case qualified:
		for _, column := range relations[relationCalled(qualifier, words, relations)] {
			candidates = append(candidates, qualifier+"."+column)
		}
	default:
		for _, word := range words {
			candidates = append(candidates, relations[word]...)
		}
		for _, keyword := range keywords {
			if typed == strings.ToUpper(typed) {
				keyword = strings.ToUpper(keyword)
			}
			candidates = append(candidates, keyword)
		}
	}
	candidates = slices.DeleteFunc(candidates, func(c string) bool { return !strings.HasPrefix(c, typed) })
	slices.Sort(candidates)
	return typed, slices.Compact(candidates)
}

// relationCalled resolves an alias among the words of a statement.
func relationCalled(alias string, words []string, relations map[string][]string) string {
	words = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.EqualFold(word, "as") })
	for i := 1; i < len(words); i++ {
		if words[i] == alias && relations[words[i-1]] != nil {
			return words[i-1]
		}
	}
	return alias
}
