package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/spandreldb/spandrel/internal/node"
)

const passwordVariable, clusterKeyVariable = "SPANDREL_PASSWORD", "SPANDREL_CLUSTER_KEY"

// readEnvironment sets each flag that was not given from its variable, as --log-level from SPANDREL_LOG_LEVEL.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "SPANDREL_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed && err == nil {
			if err = flags.Set(flag.Name, value); err != nil {
				err = fmt.Errorf("%s: %w", variable, err)
			}
		}
	})
	return err
}

// secret reads a variable, or the file that variable_FILE names, less its byte-order mark and line end.
func secret(variable string) (string, error) {
	value, path := os.Getenv(variable), os.Getenv(variable+"_FILE")
	if path == "" {
		return value, nil
	} else if value != "" {
		return "", fmt.Errorf("set either %[1]s or %[1]s_FILE, not both", variable)
	}
	value, err := node.ReadText(path)
	if err != nil {
		return "", fmt.Errorf("%s_FILE: %w", variable, err)
	}
	if value == "" {
		return "", fmt.Errorf("%s_FILE: %s is empty", variable, path)
	}
	return value, nil
}

// A byteSize is a flag such as 512MiB or 2GB.
type byteSize int64

func (b *byteSize) Type() string   { return "size" }
func (b *byteSize) String() string { return fmt.Sprint(int64(*b)) }

func (b *byteSize) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt64 {
		return errors.New("a size looks like 512MiB or 2GiB")
	}
	*b = byteSize(size)
	return nil
}
