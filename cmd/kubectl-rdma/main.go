// Command kubectl-rdma is Railyard's kubectl plugin.
package main

import (
	"fmt"
	"os"

	"railyard.dev/railyard/internal/cli"
)

func main() {
	if err := cli.NewCommand().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
