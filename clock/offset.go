package clock

import "time"

// doubtFor is how long a node stops relying on wall clocks after it has seen that they disagree.
const doubtFor = 10 * time.Second

// TrustWalls declares that no two nodes' wall clocks differ by more than maxOffset. If all members declare
// that, none takes a snapshot below its wall clock, so each knows a floor without hearing from the others.
// Call it before the keeper is used.
func (k *Keeper) TrustWalls(maxOffset time.Duration) { k.maxOffset = maxOffset }

// Doubting reports whether this node has lately seen the wall clocks break what TrustWalls declared.
func (k *Keeper) Doubting() bool { return k.maxOffset != 0 && k.mono() < k.doubtUntil }

// declared returns the offset that others may rely on this node for, or zero.
func (k *Keeper) declared() time.Duration {
	if k.Doubting() {
		return 0
	}
	return k.maxOffset
}

// wall returns the wall clock, unless that is so far ahead that following it would harm the cluster (C5).
func (k *Keeper) wall(now Timestamp) (Timestamp, bool) {
	wall := At(k.clock.Wall())
	return wall, wall.Sub(now) < stepAbove
}

// hearOffset takes in what a node declares. Its wall clock was read before this node's is, so it cannot rightly be far ahead.
func (k *Keeper) hearOffset(g Gossip) {
	if k.maxOffset == 0 {
		return
	}
	if own, sane := k.wall(k.clock.Now()); !sane || g.wall.Sub(own) > max(k.maxOffset, g.maxOffset) {
		k.news = k.news || !k.Doubting()
		k.doubtUntil = k.mono() + doubtFor
	}
	if i := k.roster.find(g.from); i >= 0 {
		k.views[i].maxOffset = g.maxOffset
	}
	k.setFloor()
}
