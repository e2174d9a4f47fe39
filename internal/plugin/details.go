//go:build linux

package plugin

import (
	resourceapi "k8s.io/api/resource/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/prepare"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// deviceDetails is the data of a status.devices entry. Its fields are in
// alphabetical order, as the API server returns them after a JSON update.
type deviceDetails struct {
	DeviceNodes []string          `json:"deviceNodes"`
	Distance    v1alpha1.Distance `json:"distance,omitempty"`
	GPU         inventory.Address `json:"gpu,omitempty"`
	NICs        []nicDetails      `json:"nics"`
}

type nicDetails struct {
	Interfaces  []interfaceDetails `json:"interfaces,omitempty"`
	Mode        v1alpha1.Mode      `json:"mode"`
	PCIAddress  inventory.Address  `json:"pciAddress"`
	PFAddress   inventory.Address  `json:"pfAddress"`
	Rail        *int               `json:"rail,omitempty"`
	RDMADevices []string           `json:"rdmaDevices"`
}

type interfaceDetails struct {
	// GIDIndices has the RoCE v2 GID of each of IPs.
	GIDIndices      []int    `json:"gidIndices,omitempty"`
	HardwareAddress string   `json:"hardwareAddress"`
	IPs             []string `json:"ips,omitempty"`
	Name            string   `json:"name"`
	Network         string   `json:"network,omitempty"`
}

// networkData describes the first NIC's last interface. With a partition key, that is the child.
func (d deviceDetails) networkData() *resourceapi.NetworkDeviceData {
	all := d.NICs[0].Interfaces
	if len(all) == 0 {
		return nil
	}
	used := all[len(all)-1]
	return &resourceapi.NetworkDeviceData{
		InterfaceName: used.Name, HardwareAddress: used.HardwareAddress, IPs: used.IPs[:min(len(used.IPs), resourceapi.NetworkDeviceDataMaxIPs)],
	}
}

func describeLink(link attach.Link) interfaceDetails {
	details := interfaceDetails{Name: link.InPod.Name, HardwareAddress: link.InPod.MAC, Network: link.Network, GIDIndices: link.InPod.GIDIndices}
	for _, address := range link.InPod.Addresses {
		details.IPs = append(details.IPs, address.Prefix.String())
	}
	return details
}

func describeDevice(record *prepare.Record, device prepare.Device) deviceDetails {
	var details deviceDetails
	if device.Pair != nil {
		details.GPU, details.Distance = device.Pair.GPU, device.Pair.Distance
	}
	for _, node := range device.Nodes {
		details.DeviceNodes = append(details.DeviceNodes, node.Name)
	}
	for _, member := range device.Members {
		nic := nicDetails{PCIAddress: member.Function.Address, PFAddress: member.PF, Mode: member.Mode, RDMADevices: member.RDMADevices}
		if member.Rail != topology.NoRail {
			nic.Rail = &member.Rail
		}
		for _, link := range record.LinksOf(member.Function.Address) {
			if link.InPod != nil && link.InPod.Index != 0 {
				nic.Interfaces = append(nic.Interfaces, describeLink(link))
			}
		}
		details.NICs = append(details.NICs, nic)
	}
	return details
}
