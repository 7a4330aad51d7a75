package rpc

import "math"

const (
	// maxPhi ends a link: its peer would be silent for so long once in 10^8 times.
	maxPhi = 8
	// memory is about how many silences an estimate rests on.
	memory = 32
	// leastDeviation, in pulses, keeps a link that has been perfectly regular from ending at its first hiccup.
	leastDeviation = 0.45
	// mostSilentPulses bounds the time to notice a death, whatever came before.
	mostSilentPulses = 15
)

// A suspicion is a phi accrual failure detector. It learns the lengths of a peer's silences,
// across links, so that one which is busy or far away is given longer than one which is prompt.
// Only the endpoint's pulse uses it.
type suspicion struct {
	excess, variance float64 // of silences, in pulses; the mean is one more than excess
	waited           int     // the length of the present one
}

// pulse takes the number of pulses for which the peer has been silent, and reports whether to give up on it.
func (s *suspicion) pulse(waited int) bool {
	if s.waited > 0 && waited <= s.waited {
		s.learn(s.waited)
	}
	if s.waited = waited; waited < mostSilentPulses && s.phi(waited) < maxPhi {
		return false
	}
	// This silence is never seen to end. Were it not counted, a peer whose pauses all outlast the limit would never raise it.
	s.learn(waited)
	s.waited = 0
	return true
}

func (s *suspicion) learn(silence int) {
	off := float64(silence-1) - s.excess
	s.excess += off / memory
	s.variance += (off*off - s.variance) / memory
}

// phi is the negative logarithm of the chance of so long a silence, if their lengths are normally distributed.
func (s *suspicion) phi(silence int) float64 {
	deviations := (float64(silence-1) - s.excess) / max(leastDeviation, math.Sqrt(s.variance))
	return -math.Log10(math.Erfc(deviations/math.Sqrt2) / 2)
}
