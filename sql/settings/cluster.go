package settings

import (
	"math"
	"strconv"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/sql/types"
	"github.com/spandreldb/spandrel/txn"
)

// Cluster is the context of a parameter that only ALTER SYSTEM changes, for all nodes.
const Cluster Context = "sighup"

var clusterSettings = []*Setting{
	clusterWide("spandrel.range_max_size", txn.RangeMaxSize, "kB", 1<<10, 64),
	clusterWide("spandrel.replace_node_after", txn.ReplaceNodeAfter, "s", int64(time.Second), 1),
	clusterWide("spandrel.history_retention", txn.HistoryRetention, "s", int64(time.Second), 1),
	clusterWide("spandrel.slot_retention", txn.SlotRetention, "s", int64(time.Second), 1),
	clusterWide("spandrel.range_max_load", txn.RangeMaxLoad, "", 1, 100),
	clusterWide("spandrel.snapshot_rate", txn.SnapshotRate, "kB", 1<<10, 8<<10),
	clusterWide("spandrel.scrub_interval", txn.ScrubInterval, "s", int64(time.Second), 1),
}

// A stored is where the cluster keeps a parameter, and how many of its units make one of the parameter's.
type stored struct {
	setting txn.Setting
	scale   int64
}

func clusterWide(name string, setting txn.Setting, unit string, scale int64, low float64) *Setting {
	s := integer(name, int(setting.Default()/scale), low, math.MaxInt32, unit).by(Cluster)
	s.stored = stored{setting, scale}
	s.show = func(v *Values) string {
		if v.Cluster == nil {
			return s.Default
		}
		return strconv.FormatInt(v.Cluster.Setting(setting)/scale, 10)
	}
	return s
}

// ForCluster checks a value that ALTER SYSTEM gives s, and returns what the cluster should store.
func (s *Setting) ForCluster(text string) (txn.Setting, int64, error) {
	if s.Context != Cluster {
		return 0, 0, pgerr.Unsupported("ALTER SYSTEM for parameter %q", s.Name).WithHint("Use ALTER DATABASE or ALTER ROLE.")
	}
	value, err := s.normalize(text)
	if err != nil {
		return 0, 0, err
	}
	return s.stored.setting, int64(number(value)) * s.stored.scale, nil
}

// readAt applies spandrel.read_at: nothing, a negative interval, or a time. A time is kept in UTC, so that it stays the same moment.
func readAt(v *Values, value string) (string, error) {
	const day, mostDays = 24 * time.Hour, 100 * 365
	invalid := pgerr.New(pgerr.InvalidParameterValue, `invalid value for parameter "spandrel.read_at": "%s"`, value).
		WithHint("Give a time, an interval into the past such as '-10s', or '' for the present.")
	if value == "" {
		v.ReadAt = txn.Past{}
		return value, nil
	}
	if parsed, err := types.Interval.Parse(v.env, value, types.NoTypmod); err == nil {
		iv := parsed.Interval()
		days := -(30*float64(iv.Months) + float64(iv.Days) + float64(iv.Micros)/float64(day.Microseconds()))
		if days <= 0 || days > mostDays {
			return "", invalid
		}
		v.ReadAt = txn.Past{Ago: time.Duration(math.Ceil(days * float64(day)))}
		return value, nil
	}
	parsed, err := types.TimestampTZ.Parse(v.env, value, types.NoTypmod)
	if micros := parsed.Int(); err != nil || micros < 0 || micros > mostDays*day.Microseconds() {
		return "", invalid
	}
	at := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(parsed.Int()) * time.Microsecond)
	v.ReadAt = txn.Past{At: txn.Timestamp(at.UnixNano())}
	return at.Format("2006-01-02 15:04:05.999999-07"), nil
}
