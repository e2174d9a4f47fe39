package sim_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/structured"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/cli/sim"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/internal/testenv/figures"
)

// eightRails has 8 GPUs, each on a root of its own with a NIC of 8 VFs.
func eightRails(nicDown bool) machine.Machine {
	var m machine.Machine
	for i := range 8 {
		slots := machine.NewRoot(0, 0x20*i, i/4).Switch(2)
		m.GPUs = append(m.GPUs, slots[0].Card("10de", "2330"))
		m.NICs = append(m.NICs, machine.NICSpec{
			Card: slots[1].Card("15b3", "1021"), LinkLayer: v1alpha1.LinkLayerRoCE, RateGbps: 400, VFs: 8, Down: nicDown && i == 7,
		})
	}
	return m
}

// plainVFsOnly publishes the machine as other drivers do: its VFs and nothing else.
func plainVFsOnly(b *testing.B, m machine.Machine) *sim.Allocator {
	b.Helper()
	found := testenv.Scan(b, m.Sysfs())
	gpus := sim.GPUSlices(nodeName, found.GPUs)
	found.GPUs = nil
	offer := publish.NewOffer(publish.Input{Inventory: found})
	return sim.NewAllocator(nodeName, slices.Concat(gpus, dradevice.Slices(nodeName, offer.Devices)))
}

func millisecondsToRefuse(b *testing.B, node *sim.Allocator, specs ...resourceapi.ResourceClaimSpec) float64 {
	b.Helper()
	start := time.Now()
	if _, err := node.Try(b.Context(), specs...); !errors.Is(err, sim.ErrNoFit) && !errors.Is(err, sim.ErrTimeout) {
		b.Fatalf("want the node refused, got %v", err)
	}
	return time.Since(start).Seconds() * 1000
}

// BenchmarkRefusal times both claims in each round, and reports medians. The last
// GPU or NIC is the one that is short, which is the worst case for the windows. A
// pcieRoot search that reaches the scheduler's timeout counts as 10 s.
func BenchmarkRefusal(b *testing.B) {
	for _, short := range []string{"GPU", "NIC"} {
		for _, allocator := range []string{"1.34", "1.37"} {
			b.Run("one"+short+"Short/features"+allocator, func(b *testing.B) {
				m := eightRails(short == "NIC")
				ours, _ := newNode(b, m)
				theirs := plainVFsOnly(b, m)
				for _, node := range []*sim.Allocator{ours, theirs} {
					if allocator == "1.34" {
						node.Features = structured.Features{AdminAccess: true, PrioritizedList: true}
					}
					if short == "GPU" {
						node.Occupy(v1alpha1.DefaultGPUClassName, sim.GPUName(7))
					}
				}
				claim := aligned(b, v1alpha1.AlignedClaimSpec{GPUs: 8})
				var alignedTimes, pcieRootTimes figures.Rounds
				for b.Loop() {
					for range 10 {
						alignedTimes = append(alignedTimes, millisecondsToRefuse(b, ours, claim))
					}
					pcieRootTimes = append(pcieRootTimes, millisecondsToRefuse(b, theirs, pcieRootClaim(8)))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(alignedTimes.Median(), "aligned-ms")
				b.ReportMetric(pcieRootTimes.Median(), "pcieRoot-ms")
				b.ReportMetric(pcieRootTimes.Median()/alignedTimes.Median(), "times-faster")
			})
		}
	}
}

// BenchmarkHardRefusal has the cases that the windows do not cut short. The node is as on Kubernetes 1.37.
func BenchmarkHardRefusal(b *testing.B) {
	nodeOf := func(m machine.Machine) *sim.Allocator {
		node, _ := newNodeWith(b, m, publish.Features{MultiAllocatable: true, Taints: true})
		return node
	}
	run := func(name string, node *sim.Allocator, specs ...resourceapi.ResourceClaimSpec) {
		b.Run(name, func(b *testing.B) {
			var times figures.Rounds
			for b.Loop() {
				times = append(times, millisecondsToRefuse(b, node, specs...))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(times.Median(), "ms")
		})
	}
	claimFor := func(gpus int32) resourceapi.ResourceClaimSpec {
		return aligned(b, v1alpha1.AlignedClaimSpec{GPUs: gpus})
	}

	sixteen := nodeOf(testenv.Machine(b, "dgx-2").WithVFs(8))
	for i := 7; i < 16; i++ {
		sixteen.Occupy(v1alpha1.DefaultGPUClassName, sim.GPUName(i))
	}
	run("8 of 16 GPUs with 7 free", sixteen, claimFor(8))

	// The machine has no storage NIC.
	unmet := resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{
		{Name: "nic", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: "rdma-storage"}},
	}}}
	eight := nodeOf(eightRails(false))
	run("8 GPUs, then an unmet claim", eight, claimFor(8), unmet)
	run("4 GPUs, then an unmet claim", eight, claimFor(4), unmet)
	run("an unmet claim, then 4 GPUs", eight, unmet, claimFor(4))
}
