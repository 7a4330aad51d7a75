package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/spandreldb/spandrel/sql/settings"
)

// version is the tag or the commit that the Go tool stamped, if it was run in a git checkout.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "unversioned"
}

func versionCommand() *cobra.Command {
	return &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs, Run: func(*cobra.Command, []string) {
		fmt.Printf("spandrel %s (%s, %s/%s; speaks PostgreSQL %s)\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH, settings.ServerVersion)
	}}
}
