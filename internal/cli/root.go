// Package cli implements kubectl-rdma.
package cli

import (
	"github.com/spf13/cobra"

	"railyard.dev/railyard/internal/version"
)

// NewCommand returns kubectl-rdma with all its subcommands.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-rdma",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl rdma"},
		Short:         "See how Railyard pairs GPUs with RDMA NICs, and try claims without a cluster",
		Version:       version.Number,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newTopologyCommand(), newSlicesCommand(), newRenderCommand(), newSimulateCommand())
	return root
}
