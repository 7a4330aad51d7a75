package settings

import (
	"math"
	"strconv"
	"time"

	"github.com/spandreldb/spandrel/sql/pgerr"
	"github.com/spandreldb/spandrel/txn"
)

// Cluster is the context of a parameter that only ALTER SYSTEM changes, for all nodes.
const Cluster Context = "sighup"

var clusterSettings = []*Setting{
	clusterWide("spandrel.range_max_size", txn.RangeMaxSize, "kB", 1<<10, 64),
	clusterWide("spandrel.replace_node_after", txn.ReplaceNodeAfter, "s", int64(time.Second), 1),
	clusterWide("spandrel.history_retention", txn.HistoryRetention, "s", int64(time.Second), 1),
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
