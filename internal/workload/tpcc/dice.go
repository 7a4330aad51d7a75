package tpcc

import "math/rand/v2"

// dice draws the specification's random values.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) between(low, high int) int { return low + d.IntN(high-low+1) }

func (d dice) percent(chance int) bool { return d.IntN(100) < chance }

// skewed is the specification's NURand, which favours numbers with many low bits set.
func (d dice) skewed(mask, low, high int) int {
	const shift = 123
	return ((d.between(0, mask)|d.between(low, high))+shift)%(high-low+1) + low
}

func (d dice) letters(shortest, longest int) string {
	text := make([]byte, d.between(shortest, longest))
	for i := range text {
		text[i] = 'a' + byte(d.IntN(26))
	}
	return string(text)
}

func (d dice) address() string { return d.letters(43, 73) }

// description marks one item in ten as original.
func (d dice) description() string {
	text := d.letters(26, 50)
	if d.percent(10) {
		return "ORIGINAL" + text[8:]
	}
	return text
}

func lastName(n int) string {
	syllables := [...]string{"BAR", "OUGHT", "ABLE", "PRI", "PRES", "ESE", "ANTI", "CALLY", "ATION", "EING"}
	return syllables[n/100] + syllables[n/10%10] + syllables[n%10]
}
