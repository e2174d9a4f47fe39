//go:build linux

package prepare

import (
	"slices"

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
					found.Restore(saved)
				case slices.ContainsFunc(record.LinksOf(saved.Address), func(l attach.Link) bool { return l.Kind == attach.Moved }):
					restorePorts(found.Function(saved.Address), saved)
				}
			}
		}
	}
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
