//go:build linux

package prepare

import (
	"slices"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/pkg/inventory"
)

// restoreHeld puts back into an inventory what the host cannot see of functions
// that are in pods, so that they keep their place in the slices.
func restoreHeld(found *inventory.Inventory, held []*Record) {
	for _, record := range held {
		if record.Attachment == nil || record.Attachment.Host {
			continue
		}
		for _, device := range record.Devices {
			for _, saved := range device.Functions {
				switch {
				case slices.ContainsFunc(saved.RDMANames(), record.owns):
					restoreWhole(found, saved)
				case slices.ContainsFunc(record.LinksOf(saved.Address), func(l attach.Link) bool { return l.Kind == attach.Moved }):
					restorePorts(found.Function(saved.Address), saved)
				}
			}
		}
	}
}

// restoreWhole is for a function whose RDMA device has left the host too.
func restoreWhole(found *inventory.Inventory, saved inventory.NIC) {
	found.Ethernet = slices.DeleteFunc(found.Ethernet, func(n inventory.NIC) bool { return n.Address == saved.Address })
	found.Skipped = slices.DeleteFunc(found.Skipped, func(w v1alpha1.Withheld) bool { return w.Device == string(saved.Address) })
	if function := found.Function(saved.Address); function != nil {
		function.RDMADevices = saved.RDMADevices
		return
	}
	found.NICs = append(found.NICs, saved)
	slices.SortFunc(found.NICs, func(a, b inventory.NIC) int { return a.Address.Compare(b.Address) })
}

func restorePorts(function *inventory.NIC, saved inventory.NIC) {
	if function == nil {
		return
	}
	if function.Soft {
		// Its port's state is its interface's, which is out of sight.
		function.RDMADevices = saved.RDMADevices
		return
	}
	for d := range min(len(function.RDMADevices), len(saved.RDMADevices)) {
		ports, savedPorts := function.RDMADevices[d].Ports, saved.RDMADevices[d].Ports
		for p := range min(len(ports), len(savedPorts)) {
			ports[p].Netdev = savedPorts[p].Netdev
		}
	}
}
