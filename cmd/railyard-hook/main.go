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
	var request hook.Request
	flag.StringVar(&request.ClaimUID, "claim", "", "the claim's UID")
	flag.StringVar(&request.Nodes, "nodes", "", "the digest of the device nodes in the container's CDI spec")
	settings := flag.String("merge-into", "", "only add the image's own settings to the files in this directory")
	flag.Parse()
	if *settings != "" {
		// The container can run without them.
		if err := hook.MergeImageFiles(*settings, os.Stdin); err != nil {
			fmt.Fprintln(os.Stderr, "railyard:", err)
		}
		return
	}

	ctx, cancel := context.WithTimeout(context.Background(), hook.Patience)
	err := hook.Run(ctx, hook.Dir(*dir), request, os.Stdin)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "railyard:", err)
		os.Exit(1)
	}
}
