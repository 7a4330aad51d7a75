package main

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/internal/admin"
	"github.com/spandreldb/spandrel/internal/shell"
)

func nodesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "List, drain and remove the nodes of a cluster"}
	url := cmd.PersistentFlags().String("url", "", "the `URL` of any node that stays; it defaults as for spandrel sql")
	add := func(use, short string, arguments int, run func(context.Context, *shell.Shell, int) error) {
		cmd.AddCommand(&cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(arguments), RunE: func(cmd *cobra.Command, args []string) (err error) {
			var id int
			if len(args) > 0 {
				if id, err = strconv.Atoi(args[0]); err != nil {
					return fmt.Errorf("%q is not a node's id: see spandrel node list", args[0])
				}
			}
			sh, err := connect(cmd.Context(), *url)
			if err != nil {
				return err
			}
			defer sh.Close()
			return run(cmd.Context(), sh, id)
		}})
	}
	add("list", "List the nodes", 0, func(ctx context.Context, sh *shell.Shell, _ int) error { return admin.List(ctx, sh) })
	add("drain ID", "Move a node's leaders and replicas to other nodes", 1, func(ctx context.Context, sh *shell.Shell, id int) error {
		return admin.Drain(ctx, sh, id, os.Stdout)
	})
	add("activate ID", "Call off a drain, or a removal that is under way", 1, admin.Activate)
	add("remove ID", "Drain a node, live or dead, and take it out of the cluster for good", 1, func(ctx context.Context, sh *shell.Shell, id int) error {
		return admin.Remove(ctx, sh, id, os.Stdout)
	})
	return cmd
}
