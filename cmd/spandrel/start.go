package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/node"
	"github.com/spandreldb/spandrel/sql"
)

const defaultListen = "127.0.0.1:5440"

func startCommand() *cobra.Command {
	cmd := nodeCommand(func(*node.Config) error { return nil })
	cmd.Use, cmd.Short = "start --data DIR", "Run a node in the foreground"
	cmd.Long = `Run a node in the foreground. An empty DIR founds a cluster, or joins the one at --join.
A used DIR resumes. SIGTERM or SIGINT hands its ranges over and stops it. SIGHUP makes it read its
certificate and cluster key again.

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
	flags.StringVar(&config.HTTP, "http", "127.0.0.1:8440", "the `address` for the console, /metrics, /healthz and /readyz")
	flags.StringSliceVar(&config.Join, "join", nil, "the peer `addresses` of any members, separated by commas")
	flags.StringVar(&config.Locality, "locality", "", "where the node is, as `region=eu,zone=eu-1`")
	flags.DurationVar(&config.MaxOffset, "max-offset", 0, "the most by which any two nodes' wall clocks differ; commits then do not wait for distant nodes")
	flags.Var((*byteSize)(&config.Memory), "memory", "the budget for caches and queries, as 2GiB (default a quarter of the machine or cgroup)")
	flags.IntVar(&config.MaxConnections, "max-connections", sql.DefaultMaxConnections, "the most SQL `sessions` on this node")
	flags.StringVar(&config.TLSCert, "tls-cert", "", "the PEM `file` of the certificate for clients (default one signed by DIR/ca.crt)")
	flags.StringVar(&config.TLSKey, "tls-key", "", "the PEM `file` of its private key")
	flags.StringSliceVar(&config.TLSNames, "tls-names", nil, "more `hosts` for the generated certificate, such as a load balancer's")
	flags.DurationVar(&config.SlowStatement, "log-slow", 0, "log the statements that take at least this `duration`, as 500ms (default none)")
	format := flags.String("log-format", "text", "`text` or json")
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
		if config.ClusterKey, err = secret(clusterKeyVariable); err != nil {
			return err
		}
		if config.SlowStatement < 0 || config.SlowStatement > 24*time.Hour {
			return errors.New("--log-slow must be from 0 to 24h")
		}
		if config.MaxConnections < 1 {
			return errors.New("--max-connections must be at least 1")
		}
		switch options := (&slog.HandlerOptions{Level: level}); *format {
		case "text":
			config.Logger = slog.New(slog.NewTextHandler(os.Stderr, options))
		case "json":
			config.Logger = slog.New(slog.NewJSONHandler(os.Stderr, options))
		default:
			return errors.New("--log-format is text or json")
		}
		if err := adjust(&config); err != nil {
			return err
		}
		return serve(untilSignalled(), config)
	}
	return cmd
}

// fewestThreads lets a node answer while compaction and a long statement run. With as many
// threads as two cores, each of a commit's hops would wait out Go's time slice of 10 ms.
const fewestThreads = 4

func serve(ctx context.Context, config node.Config) error {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < fewestThreads {
		runtime.GOMAXPROCS(fewestThreads)
	}
	// The data folder may have been made beforehand, open to all.
	syscall.Umask(0o077)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	n, err := node.Start(ctx, config)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	} else if err != nil {
		return err
	}
	config.Logger.Info("serving", "sql", n.SQLAddress(), "peer", n.PeerAddress(), "http", n.HTTPAddress())
	debug.SetMemoryLimit(min(n.HeapLimit(), debug.SetMemoryLimit(-1))) // GOMEMLIMIT may be lower.
	// The collector lets garbage grow to the size of what is live, which in a node with empty caches is a
	// few megabytes. These bytes count as live, and take no memory as they are never touched.
	ballast := make([]byte, min(n.HeapLimit()/32, 128<<20))
	defer runtime.KeepAlive(ballast)
	for {
		select {
		case <-hangups:
			reload(n, config.Logger)
			continue
		case <-ctx.Done():
			config.Logger.Info("stopping")
		case <-n.Removed():
			config.Logger.Info("stopping: this node was removed from the cluster, and its data folder can be deleted")
		}
		return n.Stop(context.Background())
	}
}

func reload(n *node.Node, logger *slog.Logger) {
	key, err := secret(clusterKeyVariable)
	if err == nil {
		err = n.Reload(key)
	}
	if err != nil {
		logger.Error("keeping the certificate and cluster key that were in use", "error", err)
		return
	}
	logger.Info("reloaded the certificate and cluster key")
}
