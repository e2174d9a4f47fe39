package publish

import (
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// Hardware is the stored form of a layout: what was there, not how it was paired.
type Hardware struct {
	GPUs []inventory.PCIFunction `json:"gpus"`
	NICs []KnownNIC              `json:"nics"`
}

// KnownNIC is a NIC as it was last seen.
type KnownNIC struct {
	NIC      inventory.NIC `json:"nic"`
	RateMbps int           `json:"rateMbps"`
}

// HardwareOf returns what is to be kept of a layout.
func HardwareOf(layout *topology.Layout) Hardware {
	var known Hardware
	for _, gpu := range layout.GPUs {
		known.GPUs = append(known.GPUs, gpu.PCIFunction)
	}
	for _, nic := range layout.NICs {
		nic.VFs = nil
		known.NICs = append(known.NICs, KnownNIC{NIC: nic.NIC, RateMbps: nic.KnownRateMbps})
	}
	return known
}

// Layout returns it as a previous layout.
func (h Hardware) Layout() *topology.Layout {
	layout := &topology.Layout{}
	for _, gpu := range h.GPUs {
		layout.GPUs = append(layout.GPUs, topology.GPU{PCIFunction: gpu})
	}
	for _, nic := range h.NICs {
		layout.NICs = append(layout.NICs, topology.NIC{NIC: nic.NIC, KnownRateMbps: nic.RateMbps})
	}
	return layout
}
