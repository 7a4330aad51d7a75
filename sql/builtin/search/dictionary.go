package search

import (
	"cmp"
	_ "embed"
	"iter"
	"regexp"
	"strings"
	"sync"

	snowball "github.com/blevesearch/snowballstem"
	"github.com/blevesearch/snowballstem/danish"
	"github.com/blevesearch/snowballstem/dutch"
	"github.com/blevesearch/snowballstem/english"
	"github.com/blevesearch/snowballstem/finnish"
	"github.com/blevesearch/snowballstem/french"
	"github.com/blevesearch/snowballstem/german"
	"github.com/blevesearch/snowballstem/hungarian"
	"github.com/blevesearch/snowballstem/italian"
	"github.com/blevesearch/snowballstem/norwegian"
	"github.com/blevesearch/snowballstem/portuguese"
	"github.com/blevesearch/snowballstem/russian"
	"github.com/blevesearch/snowballstem/spanish"
	"github.com/blevesearch/snowballstem/swedish"
	"github.com/blevesearch/snowballstem/turkish"

	"github.com/spandreldb/spandrel/sql/types/tsearch"
)

var stemmers = map[string]func(*snowball.Env) bool{
	"danish": danish.Stem, "dutch": dutch.Stem, "english": english.Stem, "finnish": finnish.Stem, "french": french.Stem,
	"german": german.Stem, "hungarian": hungarian.Stem, "italian": italian.Stem, "norwegian": norwegian.Stem,
	"portuguese": portuguese.Stem, "russian": russian.Stem, "spanish": spanish.Stem, "swedish": swedish.Stem, "turkish": turkish.Stem,
}

//go:embed stopwords.txt
var stopWordList string

type stopWord struct{ language, word string }

var stopWords = sync.OnceValue(func() map[stopWord]bool {
	all := map[stopWord]bool{}
	for line := range strings.Lines(stopWordList) {
		if language, words, _ := strings.Cut(line, ": "); stemmers[language] != nil {
			for word := range strings.FieldsSeq(words) {
				all[stopWord{language, word}] = true
			}
		}
	}
	return all
})

// maxStemmed bounds the bytes of a word that is stemmed.
const maxStemmed = 1000

// lexize returns what the dictionary of a configuration makes of a word, which is empty for a stop word.
func lexize(dictionary *tsearch.Config, word string) string {
	word = strings.ToLower(word)
	stem := stemmers[dictionary.Name]
	switch {
	case stem == nil || len(word) > maxStemmed:
		return word
	case stopWords()[stopWord{dictionary.Name, word}]:
		return ""
	}
	env := snowball.NewEnv(respell(dictionary.Name, word))
	stem(env)
	if dictionary.Name == "english" && keepsDouble().MatchString(word) {
		return word[:len("add")]
	}
	return cmp.Or(env.Current(), word)
}

// These follow rules that Snowball gained after the version that the library has.
var (
	keepsDouble = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[aeo](bb|dd|ff|gg|mm|nn|pp|rr|tt)(ed|ing)(ly|s)?$`) })
	umlauts     = strings.NewReplacer("aue", "aue", "eue", "eue", "äue", "äue", "que", "que", "ae", "ä", "oe", "ö", "ue", "ü")
)

func respell(language, word string) string {
	switch language {
	case "russian":
		return strings.ReplaceAll(word, "ё", "е")
	case "german":
		return umlauts.Replace(word)
	}
	return word
}

// dictionaryFor returns the dictionary to which a configuration gives a kind of token, or nil.
func dictionaryFor(config *tsearch.Config, k kind) *tsearch.Config {
	switch k {
	case blank, tag, protocol, entity:
		return nil
	case asciiWord, asciiPart, asciiCompound:
		if config.Name == "russian" {
			return tsearch.ConfigNamed("english")
		}
		return config
	case word, wordPart, compound:
		return config
	}
	return tsearch.Simple
}

// term is a token with its lexeme, which is empty if it has none. Stop words have places all the same.
type term struct {
	token
	lexeme string
	place  int
}

// analysis turns text into terms for one call.
type analysis struct {
	*call
	config *tsearch.Config
	// place is that of the last word. nodes is the size of the query that is being made.
	place, nodes int
	// err is why the analysis was cut short.
	err error
}

func (a *analysis) terms(text string) iter.Seq[term] {
	return func(yield func(term) bool) {
		for t := range tokens(text) {
			if a.err == nil {
				a.err = a.Poll()
			}
			if len(t.text) > tsearch.MaxWord && a.err == nil {
				continue
			}
			next := term{token: t}
			if dictionary := dictionaryFor(a.config, t.kind); dictionary != nil {
				a.place++
				next.lexeme, next.place = lexize(dictionary, t.text), min(a.place, tsearch.MaxPlace)
			}
			if a.err != nil || !yield(next) {
				return
			}
		}
	}
}
