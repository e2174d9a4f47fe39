// Command railyard-controller is Railyard's cluster-wide controller.
package main

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"railyard.dev/railyard/internal/controller"
	"railyard.dev/railyard/internal/daemon"
)

func main() {
	cmd := &cobra.Command{Use: "railyard-controller", Short: "Give claims GPU-NIC affinity"}
	var o controller.Options
	cmd.Flags().StringVar(&o.HealthAddress, "health-address", ":8081", "where /healthz and /readyz are served")
	cmd.Flags().BoolVar(&o.LeaderElect, "leader-elect", true, "work only while holding the lease in the pod's namespace")

	log.SetLogger(klog.Background())
	daemon.Main(cmd, func(ctx context.Context, config *rest.Config) error { return controller.Run(ctx, o, config) })
}
