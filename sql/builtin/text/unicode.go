package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding"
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
	t.Func("unicode_version() text", func(*call, []value) (value, error) {
		return types.NewText(strings.TrimSuffix(unicode.Version, ".0")), nil
	})
	t.Func("unicode_assigned(text) bool", func(_ *call, a []value) (value, error) {
		return types.NewBool(!strings.ContainsFunc(a[0].Text(), func(r rune) bool { return unicode.Is(unicode.Cn, r) })), nil
	})
	t.Func("to_ascii(text) text", func(*call, []value) (value, error) {
		return types.Null, pgerr.Unsupported("encoding conversion from UTF8 to ASCII")
	})
	utf := types.NewText("UTF8")
	t.Func("convert(bytea, name, name) bytea stable", func(_ *call, a []value) (value, error) { return convert(a[0], a[1], a[2]) })
	t.Func("convert_from(bytea, name) text stable", func(_ *call, a []value) (value, error) { return convert(a[0], a[1], utf) })
	t.Func("length(bytea, name) int4 stable", func(_ *call, a []value) (value, error) {
		v, err := convert(a[0], a[1], utf)
		return types.NewInt(int64(utf8.RuneCountInString(v.Text()))), err
	})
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

// encodings holds those that can be converted. Those with nil need no conversion.
var encodings = map[string]encoding.Encoding{
	"UTF8": nil, "UNICODE": nil, "SQLASCII": nil,
	"LATIN1": charmap.ISO8859_1, "ISO88591": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "ISO88592": charmap.ISO8859_2,
	"LATIN3": charmap.ISO8859_3, "LATIN4": charmap.ISO8859_4, "LATIN5": charmap.ISO8859_9, "LATIN6": charmap.ISO8859_10,
	"LATIN7": charmap.ISO8859_13, "LATIN8": charmap.ISO8859_14, "LATIN9": charmap.ISO8859_15, "ISO885915": charmap.ISO8859_15,
	"LATIN10": charmap.ISO8859_16, "ISO88595": charmap.ISO8859_5, "ISO88596": charmap.ISO8859_6, "ISO88597": charmap.ISO8859_7,
	"ISO88598": charmap.ISO8859_8, "KOI8R": charmap.KOI8R, "KOI8U": charmap.KOI8U, "WIN866": charmap.CodePage866,
	"WIN874": charmap.Windows874, "WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252,
	"WIN1253": charmap.Windows1253, "WIN1254": charmap.Windows1254, "WIN1255": charmap.Windows1255, "WIN1256": charmap.Windows1256,
	"WIN1257": charmap.Windows1257, "WIN1258": charmap.Windows1258,
}

var withoutSeparators = strings.NewReplacer("-", "", "_", "")

func convert(v, fromName, toName value) (value, error) {
	var maps [2]encoding.Encoding
	for i, name := range [...]string{fromName.Text(), toName.Text()} {
		var ok bool
		if maps[i], ok = encodings[withoutSeparators.Replace(strings.ToUpper(name))]; !ok {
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
