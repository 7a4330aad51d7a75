package clock

import (
	"slices"
	"time"
)

const (
	steeringPPM = 300
	// deadband is the error that steering leaves alone.
	deadband = time.Millisecond
	// stepAbove is the lag that a serving node makes up in one step.
	stepAbove = 250 * time.Millisecond
	// silentAfter is the age at which a node's last heartbeat no longer speaks for it.
	silentAfter = 3 * Beat
)

// A wallReport is a node's wall clock, and the local monotonic time of its arrival.
type wallReport struct {
	wall  Timestamp
	heard time.Duration
}

// steer moves the clock toward the wall clocks, but only in a direction that
// more than half of all nodes agree on (C5).
func (k *Keeper) steer() {
	if !k.roster.Has(k.self) {
		return // The roster may be old, and lack most nodes.
	}
	walls := []Timestamp{At(k.clock.Wall())}
	mono := k.mono()
	push := true
	for _, m := range k.roster.latest {
		if w, ok := k.walls[m.Node]; ok && mono-w.heard < silentAfter {
			walls = append(walls, w.wall.Add(mono-w.heard))
		} else if i := k.roster.find(m); i >= 0 && k.views[i].counted {
			push = false // Its bound would not follow, and commits would wait out the step.
		}
	}
	majority := len(k.roster.latest)/2 + 1
	var ppm int64
	if len(walls) >= majority {
		slices.Sort(walls)
		now := k.clock.nowAt(mono)
		target := walls[len(walls)-majority]
		switch behind := target.Sub(now); {
		case push && (behind > stepAbove || behind > deadband && !k.serving):
			k.clock.Observe(target)
			k.news = true
		case behind > deadband:
			ppm = steeringPPM
		case now.Sub(walls[majority-1]) > deadband:
			ppm = -steeringPPM
		}
	}
	k.clock.steer(ppm)
}
