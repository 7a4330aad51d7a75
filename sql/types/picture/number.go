package picture

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types/numeric"
)

// Number is a template for numbers.
type Number struct {
	items []item
	has   map[string]bool
	// whole and fraction count the places for digits. V adds shift more whole ones.
	whole, fraction, shift int
	// The places from firstZero up to endZero always show a digit.
	firstZero, endZero int
	// wholeAtSign is how many whole places come before S.
	wholeAtSign int
}

var numberKeywords = strings.Fields(", . 0 9 B C D EEEE FM G L MI PL PR RN SG SP S TH V")

// conflicts lists, for a keyword, those that may not come before it.
var conflicts = map[string]string{
	"9": "PR", "0": "PR", ".": ". V", "V": ".", "S": "S PL MI SG PR", "MI": "S", "PL": "S", "SG": "S", "PR": "S PL MI SG",
	"RN": "RN", "EEEE": "FM S PR MI PL SG RN V",
}

// NewNumber reads a template.
func NewNumber(template string) (*Number, error) {
	n := &Number{items: split(template, numberKeywords), has: map[string]bool{}, firstZero: -1}
	for i := range n.items {
		it := &n.items[i]
		if it.key == "D" {
			it.key = "."
		} else if it.key == "G" {
			it.key = ","
		}
		if it.key != "" && (n.has["EEEE"] || n.hasAny(conflicts[it.key])) {
			return nil, pgerr.New(pgerr.SyntaxError, `"%s" cannot follow what comes before it in the format`, it.text)
		}
		n.count(it.key)
		n.has[it.key] = true
	}
	if n.has["RN"] && n.hasAny("0 . S PR MI PL SG V") {
		return nil, pgerr.New(pgerr.SyntaxError, `"RN" is incompatible with other formats`)
	}
	return n, nil
}

func (n *Number) hasAny(keys string) bool {
	return slices.ContainsFunc(strings.Fields(keys), func(k string) bool { return n.has[k] })
}

func (n *Number) count(key string) {
	switch {
	case key == "S":
		n.wholeAtSign = n.whole
	case key != "9" && key != "0":
	case n.has["V"] && key == "9":
		n.shift++
	case n.has["."]:
		n.fraction++
	default:
		if key == "0" && n.firstZero < 0 {
			n.firstZero = n.whole
		}
		n.whole++
	}
	if key == "0" {
		n.endZero = n.whole + n.fraction
	}
}

// Format prints d with at most so many significant digits after those of its whole part, if that is positive.
func (n *Number) Format(d numeric.Decimal, significant int) string {
	if n.has["EEEE"] {
		return n.scientific(d)
	}
	p := printer{Number: n, fraction: n.fraction, last: -1}
	if d = d.Shift(n.shift); significant > 0 {
		p.fraction = min(p.fraction, max(significant-len(d.Abs().Round(0).String()), 0))
	}
	d = d.Round(p.fraction)
	p.negative, p.digits = d.Sign() < 0, d.Abs().String()
	whole, _, _ := strings.Cut(p.digits, ".")
	if p.blanks = n.whole + n.shift - len(whole); p.blanks < 0 {
		p.blanks, p.digits = 0, strings.Repeat("#", n.whole+n.shift)+"."+strings.Repeat("#", p.fraction)
	}
	if n.has["RN"] {
		if p.digits = strings.Repeat("#", 15); d.Sign() > 0 && d.Cmp(numeric.FromInt(4000)) < 0 {
			p.digits = roman(int(d.Small))
		}
	}
	return p.print()
}

func (n *Number) scientific(d numeric.Decimal) string {
	if d.Form != numeric.Finite {
		return " " + strings.Repeat("#", n.whole) + "." + strings.Repeat("#", n.fraction+4)
	}
	_, exponent := d.Digits(nil)
	exponent = (exponent - 1) * d.Sign() * d.Sign()
	text := fmt.Sprintf("%se%+03d", d.Shift(-exponent).Round(n.fraction), exponent)
	if d.Sign() < 0 {
		return text
	}
	return " " + text
}

// printer lays the digits of one number into the places of a template.
type printer struct {
	*Number
	out      []byte
	fraction int
	negative bool
	digits   string
	// blanks counts the places before the first digit. place and next are those reached in the
	// template and in digits. last is the last digit that FM keeps, or -1.
	blanks, place, next, last int
	signDone, started         bool
}

// filler appends a space, except under FM.
func (p *printer) filler() {
	if !p.has["FM"] {
		p.out = append(p.out, ' ')
	}
}

func (p *printer) sign() byte {
	if p.negative {
		return '-'
	}
	return '+'
}

func (p *printer) print() string {
	p.signDone = p.hasAny("MI SG") || !p.negative && p.has["FM"] && !p.hasAny("S PL")
	if point := strings.IndexByte(p.digits, '.'); p.has["FM"] && p.has["."] && point >= 0 {
		p.last = max(len(strings.TrimRight(p.digits, "0"))-1, min(p.endZero-p.blanks, len(p.digits)-1))
	}
	places := p.whole + p.shift + p.fraction - 1
	if !p.signDone || p.blanks > 0 {
		places++
	}
	if p.has["."] {
		places++
	}
	for _, it := range p.items {
		switch k := it.key; {
		case k == "":
			p.out = append(p.out, it.text...)
		case (k == "9" || k == "0" || k == ".") && !p.has["RN"]:
			p.digit(k == "0", places)
		case k == "," && p.started:
			p.out = append(p.out, ',')
		case k == "SG", k == "MI" && p.negative, k == "PL" && !p.negative:
			p.out = append(p.out, p.sign())
		case k == "," || k == "MI" || k == "PL":
			p.filler()
		case k == "L":
			p.out = append(p.out, ' ')
		case k == "RN":
			for range 15 - len(p.digits) {
				p.filler()
			}
			p.out = append(p.out, it.cased(p.digits)...)
		case k == "TH" && !p.hasAny("RN .") && !p.negative && isDigit(p.digits[0]):
			p.out = append(p.out, ordinalSuffix(p.digits, it.text)...)
		}
	}
	text, _, _ := strings.Cut(string(p.out), "\x00")
	return text
}

func (p *printer) digit(forced bool, places int) {
	zeroed := p.firstZero >= 0 && p.place >= p.firstZero
	// The zero of 0.5 shows only if it is asked for, or if no other digit would.
	hidden := p.firstZero < 0 && p.next == 0 && p.digits[0] == '0' && p.fraction > 0
	onlyZero := p.last >= 0 && p.digits[p.last] == '.'
	trailingSign := p.has["S"] && p.wholeAtSign >= p.whole+p.shift && (p.whole > 0 || p.items[0].key != "S")
	if !p.signDone && (p.place >= p.blanks || zeroed) && (!hidden || onlyZero) && !trailingSign {
		switch p.signDone = true; {
		case p.negative && p.has["PR"]:
			p.out = append(p.out, '<')
		case p.negative || p.has["S"]:
			p.out = append(p.out, p.sign())
		default:
			p.filler()
		}
	}
	p.started = false
	switch c := (p.digits + "\x00")[p.next]; {
	case p.place < p.blanks && !zeroed:
		p.filler()
	case p.place < p.blanks:
		p.out, p.started = append(p.out, '0'), true
	case p.last >= 0 && p.next > p.last && !forced:
	case hidden && !onlyZero:
		p.filler()
	default:
		p.out, p.started = append(p.out, c), c != '.' && !hidden
	}
	if p.place >= p.blanks {
		p.next = min(p.next+1, len(p.digits))
	}
	if p.place++; p.place == places && p.last != p.next {
		switch {
		case trailingSign:
			p.out = append(p.out, p.sign())
		case p.has["PR"] && p.signDone && p.negative:
			p.out = append(p.out, '>')
		case p.has["PR"] && p.signDone:
			p.filler()
		}
	}
}

// Parse reads the number in s.
func (n *Number) Parse(s string) (numeric.Decimal, error) {
	if n.has["EEEE"] {
		return numeric.Decimal{}, pgerr.New(pgerr.FeatureNotSupported, `"EEEE" not supported for input`)
	}
	r := numberReader{Number: n, rest: s, scale: -1}
	for _, it := range n.items {
		switch k := it.key; {
		case r.rest == "":
		case k == "":
			r.rest = skipCharacter(r.rest)
		case k == "9" || k == "0" || k == ".":
			r.place()
		case k == "," && !n.has["FM"]:
			r.rest = strings.TrimPrefix(r.rest, ",")
		case (k == "MI" || k == "SG") && r.takeSign("-"), (k == "PL" || k == "SG") && r.takeSign("+"):
		case k == "L" || k == "MI" || k == "PL" || k == "SG":
			r.skipOther()
		case k == "TH" && !n.has["."] && r.sign != "-":
			r.skipOther()
			r.skipOther()
		case k == "RN":
			if err := r.roman(); err != nil {
				return numeric.Decimal{}, err
			}
		}
	}
	d, err := numeric.Parse(r.sign + string(r.digits))
	if scale := max(r.scale, 0); err == nil && !n.has["RN"] {
		d, err = d.Fit(n.whole+n.shift+scale, scale)
	}
	if err != nil || n.shift == 0 {
		return d, err
	}
	factor, err := numeric.FromInt(10).Pow(numeric.FromInt(int64(-n.shift)))
	return d.Mul(factor), err
}

type numberReader struct {
	*Number
	rest, sign string
	digits     []byte
	// scale counts the digits after the point, and is -1 before it.
	scale int
}

func (r *numberReader) takeSign(signs string) bool {
	if r.rest == "" || !strings.Contains(signs, r.rest[:1]) {
		return false
	}
	r.sign, r.rest = strings.Replace(r.rest[:1], "<", "-", 1), r.rest[1:]
	return true
}

func (r *numberReader) skipOther() {
	if r.rest != "" && !strings.Contains("0123456789.,+-", r.rest[:1]) {
		r.rest = skipCharacter(r.rest)
	}
}

func (r *numberReader) place() {
	if r.rest = strings.TrimPrefix(r.rest, " "); r.sign == "" && len(r.digits) == 0 && !r.takeSign("+-") && r.has["PR"] {
		r.takeSign("<")
	}
	switch {
	case r.rest == "":
		return
	case isDigit(r.rest[0]) && r.scale < 0:
		r.digits = append(r.digits, r.rest[0])
	case isDigit(r.rest[0]) && r.scale < r.fraction, r.rest[0] == '.' && r.has["."] && r.scale < 0:
		r.digits, r.scale = append(r.digits, r.rest[0]), r.scale+1
	case r.sign == "" && r.hasAny("MI PL SG") && r.takeSign("+-"):
		return
	}
	if r.rest = r.rest[1:]; r.sign == "" && r.has["S"] && len(r.digits) > 0 {
		r.takeSign("+-")
	}
}

func (r *numberReader) roman() error {
	s := strings.ToUpper(strings.TrimSpace(r.rest))
	numeral := s[:len(s)-len(strings.TrimLeft(s, "IVXLCDM"))]
	for n := 1; n < 4000; n++ {
		if roman(n) == numeral {
			r.digits, r.rest = strconv.AppendInt(r.digits, int64(n), 10), s[len(numeral):]
			return nil
		}
	}
	return pgerr.New(pgerr.InvalidTextRepresentation, "invalid Roman numeral")
}
