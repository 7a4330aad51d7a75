// Package settings holds the run-time parameters that SET changes and SHOW reads.
//
// Invariants:
//   - 1: each parameter is declared once, in table.go.
//   - 2: a stored value is canonical, and applying it again cannot fail.
//   - 3: a parameter is accepted and ignored only if its value could not change a result.
package settings

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Kind is pg_settings.vartype.
type Kind string

// The kinds of parameter.
const (
	Bool    Kind = "bool"
	Integer Kind = "integer"
	Real    Kind = "real"
	Enum    Kind = "enum"
	String  Kind = "string"
)

// Context says who may change a parameter.
type Context string

// The contexts, by their names in pg_settings.
const (
	User      Context = "user"
	Superuser Context = "superuser"
	Internal  Context = "internal"
)

// A Setting describes one parameter.
type Setting struct {
	Name     string
	Kind     Kind
	Context  Context
	Default  string   // in Unit, if it has one
	Unit     string   // "ms", "s" or "kB"
	Min, Max float64  // for numbers
	Options  []string // for enums

	flags  flag
	stored stored // if its Context is Cluster
	// apply checks a value of the right kind, puts it into effect and returns its canonical form.
	apply func(v *Values, value string) (string, error)
	// show reads a parameter whose value is kept only where apply put it.
	show func(v *Values) string
}

type flag uint8

const (
	reported   flag = 1 << iota // the client is told of each change
	list                        // SET takes several values
	quotedList                  // and they are identifiers
	keptByResetAll
)

type unit struct {
	name string
	size float64
}

// Largest first.
var (
	timeUnits   = []unit{{"d", 86400e3}, {"h", 3600e3}, {"min", 60e3}, {"s", 1e3}, {"ms", 1}, {"us", 1e-3}}
	memoryUnits = []unit{{"TB", 1 << 40}, {"GB", 1 << 30}, {"MB", 1 << 20}, {"kB", 1 << 10}, {"B", 1}}
)

// units returns the units that s accepts, and the size of its own.
func (s *Setting) units() ([]unit, float64) {
	for _, units := range [][]unit{timeUnits, memoryUnits} {
		if i := slices.IndexFunc(units, func(u unit) bool { return u.name == s.Unit }); i >= 0 {
			return units, units[i].size
		}
	}
	return nil, 1
}

// ParseBool reads a Boolean as PostgreSQL's parameters and options do.
func ParseBool(text string) (value, ok bool) {
	text = strings.ToLower(text)
	switch abbreviates := func(word string) bool { return text != "" && strings.HasPrefix(word, text) }; {
	case abbreviates("true"), abbreviates("yes"), text == "on", text == "1":
		return true, true
	case abbreviates("false"), abbreviates("no"), text == "of", text == "off", text == "0":
		return false, true
	}
	return false, false
}

func formatBool(b bool) string {
	if b {
		return "on"
	}
	return "off"
}

func (s *Setting) invalid(value string) *pgerr.Error {
	return pgerr.New(pgerr.InvalidParameterValue, `invalid value for parameter "%s": "%s"`, s.Name, value)
}

// normalize checks text against the parameter's kind.
func (s *Setting) normalize(text string) (string, error) {
	switch s.Kind {
	case Bool:
		b, ok := ParseBool(text)
		if !ok {
			return "", pgerr.New(pgerr.InvalidParameterValue, `parameter "%s" requires a Boolean value`, s.Name)
		}
		return formatBool(b), nil
	case Enum:
		value := strings.ToLower(text)
		if b, ok := ParseBool(text); ok {
			value = formatBool(b)
		}
		if !slices.Contains(s.Options, value) {
			return "", s.invalid(text).WithHint("Available values: %s.", strings.Join(s.Options, ", "))
		}
		return value, nil
	case Integer, Real:
		return s.normalizeNumber(text)
	}
	return text, nil
}

func (s *Setting) normalizeNumber(text string) (string, error) {
	digits, scale := strings.TrimSpace(text), 1.0
	units, own := s.units()
	name := digits[len(strings.TrimRight(digits, "BGMTdhikmnsu")):]
	if i := slices.IndexFunc(units, func(u unit) bool { return u.name == name }); i >= 0 {
		digits, scale = strings.TrimSpace(strings.TrimSuffix(digits, name)), units[i].size/own
	}
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil || math.IsNaN(number) {
		return "", s.invalid(text)
	}
	if number *= scale; s.Kind == Integer {
		number = math.RoundToEven(number)
	}
	if number < s.Min || number > s.Max {
		return "", pgerr.New(pgerr.InvalidParameterValue, `%s is outside the valid range for parameter "%s" (%s .. %s)`,
			s.FormatNumber(number), s.Name, s.FormatNumber(s.Min), s.FormatNumber(s.Max))
	}
	return s.FormatNumber(number), nil
}

// FormatNumber prints a value or bound of a numeric parameter.
func (s *Setting) FormatNumber(number float64) string {
	if s.Kind == Integer {
		return strconv.FormatFloat(number+0, 'f', 0, 64)
	}
	return strconv.FormatFloat(number, 'g', 6, 64)
}

// display gives a value in the largest unit that divides it.
func (s *Setting) display(value string) string {
	units, own := s.units()
	if number, err := strconv.ParseFloat(value, 64); err == nil && number > 0 {
		for _, u := range units {
			if math.Mod(number*own, u.size) == 0 {
				return s.FormatNumber(number*own/u.size) + u.name
			}
		}
	}
	return value
}
