package pgbench

import (
	"strings"
	"testing"
)

func TestSplitPassword(t *testing.T) {
	for address, want := range map[string][2]string{
		"postgres://u:p%40ss@h:1/d?sslmode=disable":          {"postgres://u@h:1/d?sslmode=disable", "p@ss"},
		"postgresql://u@h/d?password=a+b&options=-c%20x%3D1": {"postgresql://u@h/d?options=-c%20x%3D1", "a+b"},
		"postgres://h/d": {"postgres://h/d", ""},
	} {
		public, password, err := splitPassword(address)
		if got := [2]string{public, password}; err != nil || got != want {
			t.Errorf("%s: got %q, %v", address, got, err)
		}
	}
	for _, address := range []string{"host=h password=secret", "postgres://u:secret@h:port/d"} {
		if _, _, err := splitPassword(address); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestParse(t *testing.T) {
	got, err := parse(`number of transactions actually processed: 390/400
number of failed transactions: 10 (2.500%)
latency average = 1.250 ms
tps = 3200.500000 (without initial connection time)
`)
	if want := (Result{Processed: 390, Failed: 10, TPS: 3200.5}); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parse("starting vacuum...end."); err == nil {
		t.Error("a report with no result was accepted")
	}
}
