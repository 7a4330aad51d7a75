package usage

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestEachDurationIsInItsBucket(t *testing.T) {
	var h Histogram
	for micros := uint64(0); micros < 1<<31; micros += 1 + micros/37 {
		d, bucket := time.Duration(micros)*time.Microsecond, bucketOf(micros)
		if limit := h.Limit(bucket); d >= limit || bucket > 0 && d < h.Limit(bucket-1) || limit > d+d/4+time.Microsecond {
			t.Fatalf("%v is in a bucket up to %v", d, limit)
		}
	}
	h[bucketOf(100)], h[bucketOf(5000)] = 99, 1
	if p99, worst := h.Quantile(0.99), h.Quantile(1); p99 != 112*time.Microsecond || worst != 5120*time.Microsecond {
		t.Errorf("got %v and %v", p99, worst)
	}
}

func TestRareStatementsMakeRoom(t *testing.T) {
	m := (&Recorder{entries: map[Key]*Entry{}}).NewMeter()
	common, rare := m.Entry(nil, 1, 1, "SELECT 1"), m.Entry(nil, 1, 1, "SELECT rare")
	for _, micros := range []uint64{10, 30} {
		m.Time(common, micros, 1, false)
	}
	for i := range 2 * maxEntries {
		m.Time(m.Entry(nil, 1, 1, fmt.Sprint("SELECT c", i)), 1, 0, false)
	}
	if len(m.entries) > maxEntries || m.Entry(common, 1, 1, "") != common || m.Entry(rare, 1, 1, "SELECT rare") == rare {
		t.Errorf("%d entries are kept, and not the right ones", len(m.entries))
	}
	for _, s := range m.statements() {
		if s.Key == common.Key && (s.Calls != 2 || s.Least != 10 || s.Most != 30 || s.Deviation() != 10) {
			t.Errorf("got %+v", s)
		}
	}
}

func TestNormalize(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT a1,\n  2.5, $2 /* note */ FROM \"t 3\" WHERE b='x'": `SELECT a1, $3, $2 FROM "t 3" WHERE b=$4`,
		"ALTER ROLE r PASSWORD E'a\\'b'\n'c'":                       "ALTER ROLE r PASSWORD $1",
		"DO $x$ ALTER ROLE r PASSWORD 'p' $x$":                      "DO $1",
		"CREATE USER u PASSWORD 'cut sho":                           "CREATE USER u PASSWORD $1",
	} {
		if got := Normalize(text); got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func FuzzNormalize(f *testing.F) {
	f.Add("SELECT " + strings.Repeat("1, é", 5000))
	f.Add("U&'a' $99999999999999999999 /* /* */ \"")
	f.Fuzz(func(t *testing.T, text string) {
		if got := Normalize(text); len(got) > 8*maxText || !utf8.ValidString(got) {
			t.Errorf("got %d bytes: %q", len(got), got)
		}
	})
}
