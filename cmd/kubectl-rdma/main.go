// Command kubectl-rdma is Railyard's kubectl plugin.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"railyard.dev/railyard/internal/cli"
)

func main() {
	cmd := cli.NewCommand()
	// kubectl completes a plugin's arguments by running it under this name.
	if filepath.Base(os.Args[0]) == "kubectl_complete-rdma" {
		cmd.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	if err := cmd.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
