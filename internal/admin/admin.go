// Package admin lists, drains and removes nodes, through the SQL that any client can use.
// The cluster does the work, so a command that is interrupted only stops watching it.
package admin

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spandreldb/spandrel/internal/shell"
)

const pollEvery = 250 * time.Millisecond

// List prints the nodes.
func List(ctx context.Context, sh *shell.Shell) error {
	return sh.Run(ctx, "node list", strings.NewReader(
		"SELECT id, state, live, replicas, leaders, sql_address, peer_address, locality FROM spandrel.nodes ORDER BY id"))
}

// Activate calls off the draining or removal of a node.
func Activate(ctx context.Context, sh *shell.Shell, node int) error {
	_, err := ask(ctx, sh, "SELECT spandrel.activate_node($1)", node)
	return err
}

// Drain moves a node's leaders away, and its replicas too if three other nodes can take them.
func Drain(ctx context.Context, sh *shell.Shell, node int, out io.Writer) error {
	return follow(ctx, sh, "SELECT spandrel.drain_node($1)", node, out, func(p progress) (bool, error) {
		if p.state != "draining" {
			return false, fmt.Errorf("node %d is no longer draining", node)
		}
		if p.leaders > 0 && p.others == 0 {
			return false, fmt.Errorf("node %d is marked as draining, but no other node can take its ranges", node)
		}
		return p.leaders == 0 && (p.replicas == 0 || p.others < 3), nil
	})
}

// Remove drains a node, and then takes it out of the cluster for good.
func Remove(ctx context.Context, sh *shell.Shell, node int, out io.Writer) error {
	return follow(ctx, sh, "SELECT spandrel.remove_node($1)", node, out, func(p progress) (bool, error) {
		if p.state != "removing" && p.state != "removed" {
			return false, fmt.Errorf("the removal of node %d was called off", node)
		}
		return p.state == "removed", nil
	})
}

type progress struct {
	state             string
	replicas, leaders int
	others            int // live, active nodes
}

// The ranges say what a node holds even if it is down.
const progressQuery = `SELECT concat_ws(' ',
	coalesce((SELECT state FROM spandrel.nodes WHERE id = $1::int4), 'removed'),
	count(*) FILTER (WHERE $1::int4 = ANY (replicas || read_replicas)), count(*) FILTER (WHERE leader = $1::int4),
	(SELECT count(*) FROM spandrel.nodes WHERE live AND state = 'active'))
FROM spandrel.ranges`

// follow starts a change, and prints each step of it until it is done.
func follow(ctx context.Context, sh *shell.Shell, start string, node int, out io.Writer, done func(progress) (bool, error)) error {
	if _, err := ask(ctx, sh, start, node); err != nil {
		return err
	}
	for shown := (progress{}); ; {
		answer, err := ask(ctx, sh, progressQuery, node)
		if err != nil {
			return err
		}
		var p progress
		if _, err := fmt.Sscan(answer, &p.state, &p.replicas, &p.leaders, &p.others); err != nil {
			return fmt.Errorf("cannot read the progress %q: %w", answer, err)
		}
		if p != shown {
			shown = p
			fmt.Fprintf(out, "node %d: %s, %d replicas, %d leaders\n", node, p.state, p.replicas, p.leaders)
		}
		if finished, err := done(p); finished || err != nil {
			return err
		}
		select {
		case <-time.After(pollEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// ask returns the one value of a query about a node.
func ask(ctx context.Context, sh *shell.Shell, query string, node int) (string, error) {
	result := sh.Conn().ExecParams(ctx, query, [][]byte{[]byte(strconv.Itoa(node))}, nil, nil, nil).Read()
	if result.Err != nil {
		return "", result.Err
	}
	return string(result.Rows[0][0]), nil
}
