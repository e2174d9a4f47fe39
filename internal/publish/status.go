package publish

import (
	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/pkg/topology"
)

// Status describes the offer as an RDMANode does. It has no conditions.
func (o *Offer) Status() v1alpha1.RDMANodeStatus {
	status := v1alpha1.RDMANodeStatus{
		NetnsMode: string(o.node.Inventory.NetnsMode),
		Policies:  o.node.Policy.Names,
		Withheld:  o.Withheld,
	}
	for _, gpu := range o.Layout.GPUs {
		entry := v1alpha1.GPUStatus{PCIAddress: string(gpu.Address), Distance: gpu.Distance, Missing: gpu.Missing}
		for _, nic := range gpu.Paired {
			entry.Paired = append(entry.Paired, string(nic))
		}
		status.GPUs = append(status.GPUs, entry)
	}
	for _, nic := range o.Layout.NICs {
		s := o.supplies[nic.Address]
		entry := v1alpha1.NICStatus{
			PCIAddress:  string(nic.Address),
			RDMADevices: nic.RDMANames(),
			Netdevs:     nic.NetdevNames(),
			LinkLayer:   nic.LinkLayer,
			Up:          nic.Up() && !nic.Missing,
			RateMbps:    int32(nic.KnownRateMbps),
			Role:        nic.Role,
			VFs:         int32(len(nic.VFs)),
			Policy:      s.rule.Policy,
			Missing:     nic.Missing,
		}
		if nic.Role != v1alpha1.RoleHost {
			entry.Mode = s.mode
		}
		if nic.Rail != topology.NoRail {
			entry.Rail = new(int32(nic.Rail))
		}
		status.NICs = append(status.NICs, entry)
	}
	return status
}
