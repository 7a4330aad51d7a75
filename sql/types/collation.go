package types

import (
	"cmp"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/text/collate"
	"golang.org/x/text/language"
)

// Collation is an order of text. All are deterministic: only identical strings are equal.
type Collation struct {
	OID  OID
	Name string
	// ASCII says that only ASCII letters have case.
	ASCII bool
	// collators is nil for byte order. A collator holds state, so each caller borrows one.
	collators *sync.Pool
}

// The collations that sort by code point.
var (
	DefaultCollation = &Collation{OID: 100, Name: "default"}
	CCollation       = &Collation{OID: 950, Name: "C", ASCII: true}
)

// Collations lists every collation.
var Collations = sync.OnceValue(func() []*Collation {
	all := []*Collation{
		DefaultCollation, CCollation,
		{OID: 951, Name: "POSIX", ASCII: true},
		{OID: 962, Name: "ucs_basic", ASCII: true},
		{OID: 811, Name: "pg_c_utf8"},
		{OID: 12000, Name: "C.utf8"},
		languageCollation(963, "unicode", language.Und),
	}
	// OIDs are stored, so this list only grows at its end.
	const locales = "und en en-US en-GB de de-DE fr fr-FR fr-CA es es-ES it it-IT pt pt-BR pt-PT nl nl-NL " +
		"sv sv-SE da da-DK nb nb-NO fi fi-FI pl pl-PL cs cs-CZ hu hu-HU ro ro-RO tr tr-TR el el-GR " +
		"ru ru-RU uk uk-UA ar he he-IL hi hi-IN th th-TH vi vi-VN ja ja-JP ko ko-KR zh zh-CN"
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
	return &Collation{OID: oid, Name: name, collators: &sync.Pool{New: func() any { return collate.New(tag) }}}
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

// Lower returns s in lower case. c may be nil.
func (c *Collation) Lower(s string) string { return c.mapCase(s, unicode.ToLower) }

// Upper returns s in upper case. c may be nil.
func (c *Collation) Upper(s string) string { return c.mapCase(s, unicode.ToUpper) }

func (c *Collation) mapCase(s string, to func(rune) rune) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII && c != nil && c.ASCII {
			return r
		}
		return to(r)
	}, s)
}
