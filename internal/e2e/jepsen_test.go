package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A short run has time for a few outages only. `spandrel jepsen` with its defaults draws them all.
func TestShortRunUnderFaults(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	out, err := spandrel(t, "jepsen", "--seed=1", "--time=20s", "--fault-time=3s", "--rate=5", "--out", dir).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "\nvalid: 3 nodes") {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, name := range []string{"report.html", "append-serializable.edn", "bank-read-committed.jsonl"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() == 0 {
			t.Errorf("%s is missing or empty: %v", name, err)
		}
	}
}

func TestPostgresIsValidAtItsOwnLevels(t *testing.T) {
	needPostgres(t)
	out, err := spandrel(t, "jepsen", "--url", *postgresURL, "--time=5s", "--out", t.TempDir()).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestPostgresIsFlaggedAboveItsLevel(t *testing.T) {
	needPostgres(t)
	for _, c := range []struct{ level, judge, anomaly string }{
		{"read-committed", "repeatable-read", "G-single"},
		{"repeatable-read", "serializable", "G2-item"},
	} {
		out, err := spandrel(t, "jepsen", "--url", *postgresURL, "--workload=append", "--isolation", c.level, "--judge", c.judge,
			"--time=8s", "--clients=4", "--rate=1000", "--out", t.TempDir()).CombinedOutput()
		if err == nil || !strings.Contains(string(out), c.anomaly) {
			t.Errorf("%s judged as %s: %v\n%s", c.level, c.judge, err, out)
		}
	}
}
