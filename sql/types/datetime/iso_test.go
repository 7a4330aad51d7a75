package datetime

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// A leading space sends the same input through the tokens.
func TestISOReadsAsTokensDo(t *testing.T) {
	random, quick := rand.New(rand.NewPCG(1, 1)), 0
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 20_000 {
		input := fmt.Sprintf("%s-%02d-%02d%s%02d:%02d:%02d%s%s", pick("0000", "0001", "0069", "1999", "2024"), random.IntN(14), random.IntN(33),
			pick(" ", "T"), random.IntN(26), random.IntN(62), random.IntN(62), pick("", "", ".", ".5", ".000001", ".9999995", ".1.2"),
			pick("", "", "Z", "+00", "-8", "+05:30", "-0330", "+01:02:03", "+16", "+1:", "+", " BC", "pm", "+1::2"))
		settings := &Settings{Zone: LoadZone("europe/berlin")}
		if r := (reading{Settings: settings}); r.readISO(input) {
			quick++
		}
		got, err := settings.ParseTimestamp(input, true)
		want, wanted := settings.ParseTimestamp(" "+input, true)
		if got != want || (err == nil) != (wanted == nil) {
			t.Fatalf("%q reads as %d, %v; want %d, %v", input, got, err, want, wanted)
		}
	}
	if quick < 5000 {
		t.Errorf("only %d inputs took the quick way", quick)
	}
}
