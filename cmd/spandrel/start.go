package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/node"
)

const defaultListen = "127.0.0.1:5440"

func startCommand() *cobra.Command {
	cmd := nodeCommand(func(*node.Config) error { return nil })
	cmd.Use, cmd.Short = "start --data DIR", "Run a node in the foreground"
	cmd.Long = `Run a node in the foreground. An empty DIR founds a cluster, or joins the one at --join.
A used DIR resumes. SIGTERM or SIGINT hands its ranges over and stops it.

Every flag is also a variable: --listen is SPANDREL_LISTEN, and so on. Two secrets come only from
the environment, or from the files that SPANDREL_PASSWORD_FILE and SPANDREL_CLUSTER_KEY_FILE name.
A founding node that is given none generates them, and stores them in DIR.

  SPANDREL_PASSWORD      the first password of the superuser postgres
  SPANDREL_CLUSTER_KEY   at least 32 characters, the same on every node`
	cmd.Example = `  spandrel start --data one
  SPANDREL_CLUSTER_KEY_FILE=one/cluster-key spandrel start --data two --join 127.0.0.1:7440 \
    --listen 127.0.0.1:5441 --peer 127.0.0.1:7441 --http 127.0.0.1:8441`
	return cmd
}

// nodeCommand runs a node whose configuration has passed through adjust.
func nodeCommand(adjust func(*node.Config) error) *cobra.Command {
	var config node.Config
	var level slog.Level
	cmd := &cobra.Command{Args: cobra.NoArgs}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.Data, "data", "", "the `folder` that holds this node's data")
	flags.StringVar(&config.Listen, "listen", defaultListen, "the `address` for SQL clients")
	flags.StringVar(&config.Peer, "peer", "127.0.0.1:7440", "the `address` for other nodes")
	flags.StringVar(&config.Advertise, "advertise", "", "the `address` that other nodes dial, if it is not --peer")
	flags.StringVar(&config.HTTP, "http", "127.0.0.1:8440", "the `address` for /healthz and /readyz")
	flags.StringSliceVar(&config.Join, "join", nil, "the peer `addresses` of any members, separated by commas")
	flags.StringVar(&config.Locality, "locality", "", "where the node is, as `region=eu,zone=eu-1`")
	flags.Var((*byteSize)(&config.Memory), "memory", "the budget for caches and queries, as 2GiB (default a quarter of the machine or cgroup)")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")

	cmd.RunE = func(*cobra.Command, []string) (err error) {
		if err := readEnvironment(flags); err != nil {
			return err
		}
		if config.Data == "" {
			return errors.New("start needs --data DIR, the folder for this node's data")
		}
		if config.Password, err = secret(passwordVariable); err != nil {
			return err
		}
		if config.ClusterKey, err = secret("SPANDREL_CLUSTER_KEY"); err != nil {
			return err
		}
		config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
		if err := adjust(&config); err != nil {
			return err
		}
		return serve(untilSignalled(), config)
	}
	return cmd
}

func serve(ctx context.Context, config node.Config) error {
	n, err := node.Start(ctx, config)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	config.Logger.Info("serving", "sql", n.SQLAddress(), "peer", n.PeerAddress(), "http", n.HTTPAddress())
	debug.SetMemoryLimit(min(n.HeapLimit(), debug.SetMemoryLimit(-1))) // GOMEMLIMIT may be lower.
	select {
	case <-ctx.Done():
		config.Logger.Info("stopping")
	case <-n.Removed():
		config.Logger.Info("stopping: this node was removed from the cluster, and its data folder can be deleted")
	}
	return n.Stop(context.Background())
}
