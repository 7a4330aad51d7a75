package bench

import (
	"errors"
	"io"
	"os/exec"
	"testing"
	"time"
)

func TestMedian(t *testing.T) {
	runs := []sample{{rate: 9}, {rate: 1}, {rate: 2, p99: 7}, {rate: 4}}
	if odd, even := median(runs[:3]), median(runs); odd != runs[2] || even != runs[2] {
		t.Errorf("got %v and %v", odd, even)
	}
}

func TestTheSuiteIsValid(t *testing.T) {
	if err := (Config{Rows: Suite, Scale: 1, Rounds: 1, Duration: time.Second}).validate(); err != nil {
		t.Error(err)
	}
}

func TestAMissingProgramIsFoundBeforeAnyRun(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	nowhere := "host=" + t.TempDir()
	for _, script := range []string{"oltp_insert", "tpcb-like", "load", "orders", "shop/by-email"} {
		rows := []Row{{"copy", "", 1, 1}, {script, "simple", 1, 1}}
		c := Config{SpandrelURL: nowhere, PostgresURL: nowhere, Rows: rows, Scale: 1, Rounds: 1, Duration: time.Second}
		if err := Run(t.Context(), c, io.Discard, io.Discard); !errors.Is(err, exec.ErrNotFound) {
			t.Errorf("%s: got %v", script, err)
		}
	}
}

func TestSysbenchReport(t *testing.T) {
	got, err := parseSysbench(`Latency histogram (values are in milliseconds)
       value  ------------- distribution ------------- count
       0.500 |****************                         40
       1.250 |**************************************** 58
      30.000 |*                                        2

SQL statistics:
    transactions:                        100    (812.50 per sec.)
`)
	if want := (sample{rate: 812.5, p50: 1250 * time.Microsecond, p99: 30 * time.Millisecond}); got != want || err != nil {
		t.Errorf("got %v (%v)", got, err)
	}
}
