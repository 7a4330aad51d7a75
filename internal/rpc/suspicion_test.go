package rpc

import "testing"

// silentPulses is the longest silence that a prompt peer is allowed.
const silentPulses = 3

// fallSilent reports at which pulse of a silence of the given length the link ends, or zero.
func (s *suspicion) fallSilent(pulses int) int {
	for waited := 1; waited <= pulses; waited++ {
		if s.pulse(waited) {
			return waited
		}
	}
	return 0
}

func TestSuspicionAdaptsToAPeer(t *testing.T) {
	var s suspicion
	patience := func() int { probe := s; return probe.fallSilent(100) }
	if got := patience(); got != silentPulses+1 {
		t.Fatalf("a new peer is given up at pulse %d", got)
	}
	// A busy peer pauses for 800 ms every two seconds.
	broken := 0
	for range 30 {
		for _, silence := range []int{1, 1, 1, 1, 1, 5} {
			broken += min(1, s.fallSilent(silence))
		}
	}
	if got := patience(); broken > 3 || got > mostSilentPulses {
		t.Fatalf("a busy peer lost %d links, and is now given up at pulse %d", broken, got)
	}
	for range 5 * memory {
		s.fallSilent(1)
	}
	if got := patience(); got != silentPulses+1 {
		t.Fatalf("a peer that is prompt again is given up at pulse %d", got)
	}
}
