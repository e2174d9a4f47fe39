package sim

import (
	"k8s.io/dynamic-resource-allocation/structured"

	"railyard.dev/railyard/internal/model/publish"
)

// Release holds the features of DRA that are on by default in a release of Kubernetes.
type Release struct {
	// Plugin is what the plugin would find out about the cluster.
	Plugin    publish.Features
	Allocator structured.Features
	// ExtendedResources is set if a DeviceClass can serve an extended resource.
	ExtendedResources bool
	// TriesPermutations is set if the scheduler tries every order of the devices of one request.
	TriesPermutations bool
}

// LatestRelease is the release whose allocator this package runs.
const LatestRelease = "1.37"

// Releases has the releases that can be simulated.
var Releases = map[string]Release{
	"1.34": {Allocator: structured.Features{AdminAccess: true, PrioritizedList: true}, TriesPermutations: true},
	LatestRelease: {
		Plugin: publish.Features{MultiAllocatable: true, Taints: true, Counters: true},
		Allocator: structured.Features{
			AdminAccess: true, PrioritizedList: true, PartitionableDevices: true,
			DeviceTaints: true, DeviceBindingAndStatus: true, ConsumableCapacity: true,
		},
		ExtendedResources: true,
	},
}
