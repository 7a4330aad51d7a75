// Package datetime reads, prints and computes with dates, times and intervals as PostgreSQL does.
//
// A date counts days, and a timestamp microseconds, from 2000-01-01 in the proleptic Gregorian
// calendar, where year 0 is 1 BC. Early and Late stand for the infinities of both. An offset counts
// seconds east of Greenwich.
package datetime

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spandreldb/spandrel/sql/pgerr"
)

// Settings is the state of a session that dates depend on. The zero value is UTC with ISO output.
type Settings struct {
	// Now is the timestamp at which the transaction began.
	Now int64
	// Zone is nil for UTC.
	Zone *Zone

	style         dateStyle
	order         dateOrder
	intervalStyle intervalStyle
}

type (
	dateStyle     uint8
	dateOrder     uint8
	intervalStyle uint8
)

const (
	styleISO dateStyle = iota
	styleSQL
	stylePostgres
	styleGerman
)

const (
	orderMDY dateOrder = iota
	orderDMY
	orderYMD
)

const (
	intervalPostgres intervalStyle = iota
	intervalVerbose
	intervalStandard
	intervalISO
)

var (
	styleNames         = []string{"ISO", "SQL", "Postgres", "German"}
	orderNames         = []string{"MDY", "DMY", "YMD"}
	intervalStyleNames = []string{"postgres", "postgres_verbose", "sql_standard", "iso_8601"}

	styleWords = map[string]dateStyle{"iso": styleISO, "sql": styleSQL, "postgres": stylePostgres, "postgresql": stylePostgres, "german": styleGerman}
	orderWords = map[string]dateOrder{
		"mdy": orderMDY, "us": orderMDY, "noneuro": orderMDY, "noneuropean": orderMDY,
		"dmy": orderDMY, "euro": orderDMY, "european": orderDMY, "ymd": orderYMD,
	}
)

func badSetting(name, value string) error {
	return pgerr.New(pgerr.InvalidParameterValue, `invalid value for parameter "%s": "%s"`, name, value)
}

// SetDateStyle changes the parts of DateStyle that value names, and returns the whole setting.
func (s *Settings) SetDateStyle(value string) (string, error) {
	style, order, haveStyle, haveOrder := s.style, s.order, false, false
	for word := range strings.SplitSeq(strings.ToLower(value), ",") {
		word = strings.Trim(word, ` "`)
		if named, ok := styleWords[word]; ok && (!haveStyle || named == style) {
			if style, haveStyle = named, true; style == styleGerman && !haveOrder {
				order = orderDMY
			}
		} else if named, ok := orderWords[word]; ok && (!haveOrder || named == order) {
			order, haveOrder = named, true
		} else if word != "default" {
			return "", badSetting("DateStyle", value)
		} else {
			if !haveStyle {
				style = styleISO
			}
			if !haveOrder {
				order = orderMDY
			}
		}
	}
	s.style, s.order = style, order
	return styleNames[style] + ", " + orderNames[order], nil
}

// SetIntervalStyle sets IntervalStyle, and returns it as SHOW gives it.
func (s *Settings) SetIntervalStyle(value string) (string, error) {
	i := slices.Index(intervalStyleNames, strings.ToLower(value))
	if i < 0 {
		return "", badSetting("IntervalStyle", value)
	}
	s.intervalStyle = intervalStyle(i)
	return intervalStyleNames[i], nil
}

// SetTimeZone sets TimeZone from a name, a POSIX rule, hours east of Greenwich or INTERVAL '...',
// and returns it as SHOW gives it.
func (s *Settings) SetTimeZone(value string) (string, error) {
	var zone *Zone
	if text, ok := strings.CutPrefix(strings.ToLower(value), "interval"); ok {
		if iv, err := s.ParseInterval(strings.Trim(text, " '"), AllFields); err == nil && iv.Months == 0 && iv.Days == 0 {
			zone = offsetZone(float64(iv.Micros / Second))
		}
	} else if hours, err := strconv.ParseFloat(value, 64); err == nil {
		zone = offsetZone(hours * 3600)
	} else {
		zone = LoadZone(value)
	}
	if zone == nil {
		return "", badSetting("TimeZone", value)
	}
	s.Zone = zone
	return zone.Name, nil
}

func offsetZone(seconds float64) *Zone {
	if !(math.Abs(seconds) < 168*3600) {
		return nil
	}
	east, west := AppendOffset(nil, int(seconds)), AppendOffset(nil, -int(seconds))
	if int(seconds) == 0 {
		west[0] = '-'
	}
	return LoadZone(fmt.Sprintf("<%s>%s", east, west))
}
