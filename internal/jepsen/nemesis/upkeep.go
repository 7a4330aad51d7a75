package nemesis

import (
	"context"
	"fmt"
	"time"

	"github.com/spandreldb/spandrel/internal/jepsen/faultnode"
	"github.com/spandreldb/spandrel/internal/localcluster"
)

// upkeepTimeout is how long the cluster gets for a change, while outages come and go.
const upkeepTimeout = 3 * time.Minute

// insist runs a statement until it succeeds, through each node in turn.
func (s *strike) insist(format string, args ...any) error {
	ctx, cancel := context.WithTimeout(s.ctx, upkeepTimeout)
	defer cancel()
	sql := fmt.Sprintf(format, args...)
	for turn := 0; ; turn++ {
		_, err := s.nodes[turn%len(s.nodes)].Query(ctx, sql)
		if err == nil {
			return nil
		} else if ctx.Err() != nil {
			return fmt.Errorf("%s: %w", sql, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// hurry returns the fault that has a chore done every second or so, where it would take hours.
func hurry(setting string) func(*strike) error {
	return func(s *strike) error {
		if err := s.insist("ALTER SYSTEM SET spandrel.%s = '2s'", setting); err != nil {
			return err
		}
		s.hold()
		return s.insist("ALTER SYSTEM RESET spandrel.%s", setting)
	}
}

// joinAndRemove starts a new node, drains the target so that replicas must move, and then removes the new node.
func joinAndRemove(s *strike) error {
	if err := s.revive(s.ctx, s.spare); err != nil {
		return err
	}
	s.joined++
	id, target := len(s.nodes)+s.joined, s.targets[0].Number
	s.detail("as node %d", id)
	if err := s.insist("SELECT spandrel.drain_node(%d)", target); err != nil {
		return err
	}
	time.Sleep(s.length)
	if err := s.insist("SELECT spandrel.activate_node(%d)", target); err != nil {
		return err
	}
	// The answer to a removal may be lost, and a second one is refused.
	if err := s.insist("SELECT spandrel.remove_node(id) FROM spandrel.nodes WHERE id = %d AND state = 'active'", id); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.ctx, upkeepTimeout)
	defer cancel()
	if err := s.spare.Wait(ctx); err != nil {
		return fmt.Errorf("node %d did not stop cleanly once it was removed; see %s: %w", id, s.spare.Log, err)
	}
	return faultnode.Discard(s.spare.Dir)
}

func damageFile(s *strike) error {
	localcluster.Kill(s.targets...)
	name, err := faultnode.FlipByte(s.targets[0].Dir, s.rng)
	if s.detail("%s", name); err != nil {
		return err
	}
	return s.holdAndRevive()
}

func stallDisk(s *strike) error {
	for _, stalled := range []bool{true, false} {
		s.update(s.targets[0], func(state *faultnode.State) { state.DiskStalled = stalled })
		s.hold()
	}
	return nil
}
