package types

import (
	"cmp"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/collate"
	"golang.org/x/text/language"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Collation is an order of text. All are deterministic: only identical strings are equal.
type Collation struct {
	OID  OID
	Name string
	// ASCII says that only ASCII letters have case.
	ASCII bool
	// casing, if not nil, is the language by whose rules a change of case may also change the length.
	casing *language.Tag
	// collators is nil for byte order. A collator holds state, so each caller borrows one.
	collators *sync.Pool
}

// The collations that sort by code point.
var (
	DefaultCollation = &Collation{OID: 100, Name: "default"}
	CCollation       = &Collation{OID: 950, Name: "C", ASCII: true}
)

// Indeterminate is the collation of a value made from others of different implicit collations.
var Indeterminate = &Collation{Name: "indeterminate"}

// ErrIndeterminate refuses a value whose collation is needed, and is Indeterminate.
var ErrIndeterminate = pgerr.New(pgerr.IndeterminateCollation, "could not determine which collation to use").
	WithHint("Use the COLLATE clause to set the collation explicitly.")

// Collations lists every collation.
var Collations = sync.OnceValue(func() []*Collation {
	all := []*Collation{
		DefaultCollation, CCollation,
		{OID: 951, Name: "POSIX", ASCII: true},
		{OID: 962, Name: "ucs_basic", ASCII: true},
		{OID: 811, Name: "pg_c_utf8"},
		{OID: 6411, Name: "pg_unicode_fast", casing: &language.Und},
		{OID: 12000, Name: "C.utf8"},
		languageCollation(963, "unicode", language.Und),
	}
	// OIDs are stored, so this list only grows at its end.
	const locales = "und en en-US en-GB de de-DE fr fr-FR fr-CA es es-ES it it-IT pt pt-BR pt-PT nl nl-NL " +
		"sv sv-SE da da-DK nb nb-NO fi fi-FI pl pl-PL cs cs-CZ hu hu-HU ro ro-RO tr tr-TR el el-GR " +
		"ru ru-RU uk uk-UA ar he he-IL hi hi-IN th th-TH vi vi-VN ja ja-JP ko ko-KR zh zh-CN " +
		"de-AT de-CH en-AU en-CA en-IE en-IN en-NZ es-AR es-MX fr-BE fr-CH nl-BE zh-TW bg bg-BG bn ca ca-ES et et-EE fa fa-IR " +
		"hr hr-HR id id-ID is is-IS lt lt-LT lv lv-LV sk sk-SK sl sl-SI sr sr-RS ta"
	for i, locale := range strings.Fields(locales) {
		tag, oid := language.MustParse(locale), OID(12010+3*i)
		all = append(all, languageCollation(oid, locale+"-x-icu", tag))
		if name := strings.Replace(locale, "-", "_", 1); name != locale {
			all = append(all, languageCollation(oid+1, name, tag), languageCollation(oid+2, name+".utf8", tag))
		}
	}
	return all
})

func languageCollation(oid OID, name string, tag language.Tag) *Collation {
	c := &Collation{OID: oid, Name: name, collators: &sync.Pool{New: func() any { return collate.New(tag) }}}
	if !strings.Contains(name, "_") { // Those named as in the C library change one character at a time.
		c.casing = &tag
	}
	return c
}

// CollationByName returns the named collation, or nil.
func CollationByName(name string) *Collation {
	for _, c := range Collations() {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func (c *Collation) linguistic() bool { return c != nil && c.collators != nil }

// Bytewise reports whether c, which may be nil, sorts strings as their bytes.
func (c *Collation) Bytewise() bool { return !c.linguistic() }

// Compare orders two strings. c may be nil.
func (c *Collation) Compare(a, b string) int {
	if !c.linguistic() {
		return strings.Compare(a, b)
	}
	// Through keys, so that a sort and an index cannot disagree.
	return cmp.Compare(string(c.appendKey(nil, a)), string(c.appendKey(nil, b)))
}

func (c *Collation) appendKey(dst []byte, s string) []byte {
	if c.linguistic() {
		collator := c.collators.Get().(*collate.Collator)
		defer c.collators.Put(collator)
		dst = escapeKey(append(dst, collator.KeyFromString(new(collate.Buffer), s)...), len(dst))
	}
	return append(dst, s...)
}

// Lower returns s in lower case. c may be nil, here and below.
func (c *Collation) Lower(s string) string { return c.mapCase(s, cases.Lower, unicode.ToLower) }

// Upper returns s in upper case.
func (c *Collation) Upper(s string) string { return c.mapCase(s, cases.Upper, unicode.ToUpper) }

// Fold returns s without distinctions of case.
func (c *Collation) Fold(s string) string {
	return c.mapCase(s, func(language.Tag, ...cases.Option) cases.Caser { return cases.Fold() },
		func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) })
}

// Title returns s with the first letter of each word in upper case, and the others in lower.
func (c *Collation) Title(s string) string {
	inWord := false
	return c.mapCase(s, cases.Title, func(r rune) rune {
		first := !inWord
		if inWord = c.hasCase(r) && (unicode.IsLetter(r) || unicode.IsDigit(r)); first {
			return unicode.ToUpper(r)
		}
		return unicode.ToLower(r)
	})
}

func (c *Collation) hasCase(r rune) bool { return r <= unicode.MaxASCII || c == nil || !c.ASCII }

func (c *Collation) mapCase(s string, whole func(language.Tag, ...cases.Option) cases.Caser, each func(rune) rune) string {
	if c != nil && c.casing != nil {
		return whole(*c.casing).String(s)
	}
	return strings.Map(func(r rune) rune {
		if changed := each(r); c.hasCase(r) {
			return changed
		}
		return r
	}, s)
}
