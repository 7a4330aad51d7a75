package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"

	"github.com/spandreldb/spandrel/sql/builtin"
	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
)

func declareUnicode(t *builtin.Table) {
	t.Func("normalize(text, text = 'NFC') text", normalize)
	t.Func("is_normalized(text, text = 'NFC') bool", func(c *call, a []value) (value, error) {
		v, err := normalize(c, a)
		return types.NewBool(v.Text() == a[0].Text()), err
	})
	t.Func("unistr(text) text", builtin.Unary(unistr))
	utf := types.NewText("UTF8")
	t.Func("convert(bytea, name, name) bytea stable", func(_ *call, a []value) (value, error) { return convert(a[0], a[1], a[2]) })
	t.Func("convert_from(bytea, name) text stable", func(_ *call, a []value) (value, error) { return convert(a[0], a[1], utf) })
	t.Func("convert_to(text, name) bytea stable", func(_ *call, a []value) (value, error) { return convert(a[0], utf, a[1]) })
}

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func normalize(_ *call, a []value) (value, error) {
	form, ok := normalForms[strings.ToUpper(a[1].Text())]
	if !ok {
		return types.Null, builtin.BadArgument("invalid normalization form: %s", a[1].Text())
	}
	return types.NewText(form.String(a[0].Text())), nil
}

// charmaps holds the encodings that can be converted. Those with nil need no conversion.
var charmaps = map[string]*charmap.Charmap{
	"UTF8": nil, "UNICODE": nil, "SQLASCII": nil, "LATIN1": charmap.ISO8859_1, "ISO88591": charmap.ISO8859_1,
	"LATIN2": charmap.ISO8859_2, "LATIN9": charmap.ISO8859_15, "KOI8R": charmap.KOI8R,
	"WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252,
}

var withoutSeparators = strings.NewReplacer("-", "", "_", "")

func convert(v, fromName, toName value) (value, error) {
	var maps [2]*charmap.Charmap
	for i, name := range [...]string{fromName.Text(), toName.Text()} {
		var ok bool
		if maps[i], ok = charmaps[withoutSeparators.Replace(strings.ToUpper(name))]; !ok {
			return types.Null, builtin.BadArgument(`invalid encoding name "%s"`, name)
		}
	}
	s, err := v.Text(), error(nil)
	if maps[0] != nil {
		s, err = maps[0].NewDecoder().String(s)
	}
	if invalid := types.CheckText(s); invalid != nil {
		return types.Null, invalid
	}
	if maps[1] != nil && err == nil {
		s, err = maps[1].NewEncoder().String(s)
	}
	if err != nil {
		return types.Null, pgerr.New(pgerr.UntranslatableCharacter, `a character has no equivalent in encoding "%s"`, toName.Text())
	}
	return types.NewText(s), nil
}

func unistr(v value) (value, error) {
	var out []byte
	for s := v.Text(); s != ""; {
		if s[0] != '\\' || strings.HasPrefix(s, `\\`) {
			out, s = append(out, s[0]), s[1+strings.Count(s[:1], `\`):]
			continue
		}
		r, rest, ok := cutCodePoint(s)
		if ok && utf16.IsSurrogate(r) {
			var low rune
			low, rest, _ = cutCodePoint(rest)
			r = utf16.DecodeRune(r, low)
			ok = r != unicode.ReplacementChar
		}
		if !ok {
			return types.Null, pgerr.New(pgerr.SyntaxError, "invalid Unicode escape")
		} else if r <= 0 || r > unicode.MaxRune {
			return types.Null, builtin.BadArgument("invalid Unicode code point: %04X", uint32(r))
		}
		out, s = utf8.AppendRune(out, r), rest
	}
	return types.NewBytes(out), nil
}

func cutCodePoint(s string) (r rune, rest string, ok bool) {
	for _, form := range [...]struct {
		prefix string
		digits int
	}{{`\u`, 4}, {`\+`, 6}, {`\U`, 8}, {`\`, 4}} {
		if digits, found := strings.CutPrefix(s, form.prefix); found && len(digits) >= form.digits {
			n, err := strconv.ParseUint(digits[:form.digits], 16, 32)
			return rune(n), digits[form.digits:], err == nil
		}
	}
	return 0, s, false
}
