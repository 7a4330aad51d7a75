package datetime

import (
	_ "embed"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // For machines that have no zone files.

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Zone is a time zone. A nil Zone is UTC.
type Zone struct {
	Name     string
	location *time.Location
	// abbreviation is set for a zone that stands for the offset that this name had at the time.
	abbreviation string
}

var (
	// zoneList has the names of the IANA database, which Go cannot list or match without case.
	//go:embed zones.txt
	zoneList string
	// abbreviationList has lines of a name, then an offset and perhaps "dst", or a zone that defines it.
	//go:embed abbreviations.txt
	abbreviationList string
)

// ZoneNames lists the named zones.
func ZoneNames() []string { return strings.Fields(zoneList) }

// AbbreviationNames lists the abbreviations that are known in every zone, in lower case.
func AbbreviationNames() []string { return slices.Sorted(maps.Keys(abbreviations())) }

var namedZones = sync.OnceValue(func() map[string]func() *Zone {
	zones := map[string]func() *Zone{}
	for _, name := range ZoneNames() {
		zones[strings.ToLower(name)] = sync.OnceValue(func() *Zone {
			location, err := time.LoadLocation(name)
			if err != nil {
				return nil
			}
			return &Zone{Name: name, location: location}
		})
	}
	return zones
})

var abbreviations = sync.OnceValue(func() map[string]string {
	meanings := map[string]string{}
	for line := range strings.Lines(abbreviationList) {
		name, meaning, _ := strings.Cut(strings.TrimSpace(line), " ")
		meanings[name] = meaning
	}
	return meanings
})

var posixZone = sync.OnceValue(func() *regexp.Regexp {
	const name, offset = `(<[^>]*>|[^\d,+<-]*)`, `(\d{1,3})(?::([0-5]?\d))?(?::([0-5]?\d))?`
	const rule = `,(?:M\d+\.\d\.\d|J?\d+)(?:/[+-]?[\d:]+)?`
	return regexp.MustCompile(`^` + name + `([+-]?)` + offset + `((?:<[^>]+>|[A-Z]{3,})(?:[+-]?[\d:]+)?(?:` + rule + rule + `)?)?$`)
})

// LoadZone finds a zone by its name or POSIX rule. It returns nil if there is none.
func LoadZone(name string) *Zone {
	if load := namedZones()[strings.ToLower(name)]; load != nil {
		return load()
	}
	name = strings.ToUpper(name)
	m := posixZone().FindStringSubmatch(name)
	if m == nil || len(name) > 255 {
		return nil
	}
	if m[6] != "" {
		// A zone file with one type of time and no transitions leaves everything to the rule at its end.
		block := "TZif2" + strings.Repeat("\x00", 34) + "\x01\x00\x00\x00\x01" + strings.Repeat("\x00", 7)
		location, err := time.LoadLocationFromTZData(name, []byte(block+block+"\n"+name+"\n"))
		if err != nil {
			return nil
		}
		return &Zone{Name: name, location: location}
	}
	seconds := 0
	for _, part := range m[3:6] {
		n, _ := strconv.Atoi(part) // A part that is absent counts as zero.
		seconds = seconds*60 + n
	}
	if seconds >= 168*3600 {
		return nil
	} else if m[2] != "-" {
		seconds = -seconds
	}
	return &Zone{Name: name, location: time.FixedZone(strings.Trim(m[1], "<>"), seconds)}
}

// FixedZone returns the zone that is always at an offset.
func FixedZone(offset int) *Zone { return &Zone{location: time.FixedZone("", offset)} }

// Abbreviation finds a zone by a name such as "est", in lower case. Those of the session's zone come first.
func (s *Settings) Abbreviation(name string) (zone *Zone, daylight bool) {
	meaning, known := abbreviations()[name]
	if s.Zone != nil && (known || name == "lmt") {
		own := &Zone{location: s.Zone.location, abbreviation: strings.ToUpper(name)}
		if t, used := own.lastUse(s.Now); used {
			return own, t.IsDST()
		}
	}
	if !known {
		return nil, false
	}
	meaning, daylight = strings.CutSuffix(meaning, " dst")
	if offset, err := strconv.Atoi(meaning); err == nil {
		return FixedZone(offset), daylight
	} else if zone = LoadZone(meaning); zone == nil {
		return nil, false
	}
	return &Zone{location: zone.location, abbreviation: strings.ToUpper(name)}, false
}

// FindZone finds what AT TIME ZONE names.
func (s *Settings) FindZone(name string) (*Zone, error) {
	zone, _ := s.Abbreviation(strings.ToLower(name))
	if zone == nil {
		if zone = LoadZone(name); zone == nil {
			return nil, unknownZone(name)
		}
	}
	return zone, nil
}

func unknownZone(name string) error {
	return pgerr.New(pgerr.InvalidParameterValue, `time zone "%s" not recognized`, name)
}

// lastUse finds the latest period up to ts in which the zone had its abbreviation, or else the first after.
func (z *Zone) lastUse(ts int64) (time.Time, bool) {
	const horizon = 100 * 365 * Day // Later rules repeat for ever.
	from := ToTime(min(ts, horizon)).In(z.location)
	for _, backward := range [...]bool{true, false} {
		for t := from; FromTime(t) <= horizon || t.Year() < 1; {
			if name, _ := t.Zone(); name == z.abbreviation {
				return t, true
			}
			start, end := t.ZoneBounds()
			if backward && !start.IsZero() {
				t = start.Add(-time.Second)
			} else if !backward && end.After(t) {
				t = end
			} else {
				break
			}
		}
	}
	return from, false
}

// At returns the zone's abbreviation and offset at an instant.
func (z *Zone) At(ts int64) (abbreviation string, offset int) {
	switch {
	case z == nil:
		return "UTC", 0
	case z.abbreviation != "":
		t, _ := z.lastUse(ts)
		return t.Zone()
	}
	return ToTime(ts).In(z.location).Zone()
}

// Offset returns the zone's offset at an instant.
func (z *Zone) Offset(ts int64) int {
	_, offset := z.At(ts)
	return offset
}

// Daylight reports whether daylight saving time is in force at an instant.
func (z *Zone) Daylight(ts int64) bool { return z != nil && ToTime(ts).In(z.location).IsDST() }

// LocalOffset returns the offset for a reading of the zone's clocks. One that they show twice is
// taken as the later, and one that they skip gets the offset from before.
func (z *Zone) LocalOffset(local int64) int {
	if z != nil && z.abbreviation != "" {
		// The zone's own clocks tell when this is, and the abbreviation means what it did then.
		return z.Offset((&Zone{location: z.location}).Instant(local))
	}
	if after := z.Offset(local + Day); z.Offset(local-int64(after)*Second) == after {
		return after
	}
	return z.Offset(local - Day)
}

// Local returns what the zone's clocks read at an instant. It may be just outside the range of timestamps.
func (z *Zone) Local(ts int64) int64 {
	if Infinite(ts) {
		return ts
	}
	return ts + int64(z.Offset(ts))*Second
}

// Instant undoes Local.
func (z *Zone) Instant(local int64) int64 {
	if Infinite(local) {
		return local
	}
	return local - int64(z.LocalOffset(local))*Second
}

func (z *Zone) fixed() bool {
	start, end := ToTime(0).In(z.location).ZoneBounds()
	return start.IsZero() && end.IsZero() || z.abbreviation != ""
}
