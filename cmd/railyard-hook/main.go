//go:build linux

// Command railyard-hook is the OCI hook that holds a container back until its
// RDMA links are attached. The plugin copies it to the host.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"railyard.dev/railyard/internal/hook"
)

func main() {
	dir := flag.String("dir", "", "the plugin's directory")
	claim := flag.String("claim", "", "the claim's UID")
	flag.Parse()

	ctx, cancel := context.WithTimeout(context.Background(), hook.Patience)
	err := hook.Run(ctx, hook.Dir(*dir), *claim, os.Stdin)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "railyard:", err)
		os.Exit(1)
	}
}
