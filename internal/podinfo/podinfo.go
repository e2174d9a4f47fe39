// Package podinfo defines the file that tells a container its GPUs and NICs, and
// checks those from inside. A program in tenants' containers imports it, so it
// must not import Kubernetes.
package podinfo

import "net/netip"

// Dir is where a container finds the file, the check and the node's topology file.
const Dir = "/var/run/railyard"

// The names in Dir.
const (
	DevicesFile  = "devices.json"
	TopologyFile = "topology.xml"
	CheckFile    = "check"
)

// Devices is the content of DevicesFile.
type Devices struct {
	GPUs []GPU `json:"gpus"`
	// NICs are in the order of their rails, with storage last.
	NICs []NIC `json:"nics"`
}

// GPU is a GPU that came with NICs.
type GPU struct {
	PCIAddress string `json:"pciAddress"`
	Distance   string `json:"distance"`
	// NICs holds PCI addresses.
	NICs []string `json:"nics"`
}

// NIC is a VF, or a NIC or a share of one.
type NIC struct {
	PCIAddress  string       `json:"pciAddress"`
	PFAddress   string       `json:"pfAddress"`
	Role        string       `json:"role"`
	Mode        string       `json:"mode"`
	LinkLayer   string       `json:"linkLayer"`
	Rail        *int         `json:"rail,omitempty"`
	Driver      string       `json:"driver"`
	RDMADevices []RDMADevice `json:"rdmaDevices"`
	Interfaces  []Interface  `json:"interfaces,omitempty"`
}

// RDMADevice is what libibverbs lists.
type RDMADevice struct {
	Name       string `json:"name"`
	Ports      []int  `json:"ports"`
	ABIVersion int    `json:"abiVersion,omitempty"`
}

// Interface is one of the pod's.
type Interface struct {
	Name      string    `json:"name"`
	Network   string    `json:"network,omitempty"`
	Addresses []Address `json:"addresses,omitempty"`
}

// Address is an interface's. On RoCE it has a GID.
type Address struct {
	Address  netip.Prefix `json:"address"`
	GIDIndex *int         `json:"gidIndex,omitempty"`
}
