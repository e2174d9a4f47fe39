package sim_test

import (
	"errors"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/cli/sim"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/internal/testenv/figures"
)

// BenchmarkAllocation measures the allocator's processor time on one node. The scheduler spends it on each node that it considers.
func BenchmarkAllocation(b *testing.B) {
	b.Run("idle", func(b *testing.B) { measureAllocation(b, eightRailsNode(b, false), "") })
	b.Run("one GPU short", func(b *testing.B) {
		node := eightRailsNode(b, false)
		node.Occupy(v1alpha1.DefaultGPUClassName, sim.GPUName(3))
		measureAllocation(b, node, "GPUShort")
	})
	b.Run("one link down", func(b *testing.B) { measureAllocation(b, eightRailsNode(b, true), "LinkDown") })
}

func eightRailsNode(b *testing.B, nicDown bool) *sim.Allocator {
	b.Helper()
	node, _ := newNodeWith(b, eightRails(nicDown), sim.Releases[sim.LatestRelease].Plugin)
	return node
}

// measureAllocation times three claims for 8 GPUs, whether or not they fit. The suffix ends the key of each figure.
func measureAllocation(b *testing.B, node *sim.Allocator, suffix string) {
	b.Helper()
	microseconds := func(spec resourceapi.ResourceClaimSpec) func() float64 {
		return func() float64 {
			took := figures.ProcessorTime(b, 100, func() {
				// Every claim must fit the idle node, which has no suffix.
				if _, err := node.Try(b.Context(), spec); suffix == "" || !errors.Is(err, sim.ErrNoFit) {
					testenv.Check(b, err)
				}
			})
			return float64(took.Microseconds())
		}
	}
	gpusOnly := resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{
		{Name: "gpus", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: v1alpha1.DefaultGPUClassName, Count: 8}},
	}}}
	wholeNode := aligned(b, v1alpha1.AlignedClaimSpec{GPUs: 8, MaxDistance: v1alpha1.DistancePXB, WholeNode: true})
	windows := aligned(b, v1alpha1.AlignedClaimSpec{GPUs: 8, MaxDistance: v1alpha1.DistancePXB})
	times := figures.InLoop(b, microseconds(gpusOnly), microseconds(wholeNode), microseconds(windows))
	found := figures.Set{
		"allocateUsGPUOnly" + suffix: times[0].Median(), "allocateUsWholeNode" + suffix: times[1].Median(), "allocateUsWindows" + suffix: times[2].Median(),
	}
	found.AddRatio("allocateWholeNodeCost"+suffix, times[1], times[0])
	found.AddRatio("allocateWindowsCost"+suffix, times[2], times[0])
	found.Record(b)
}
