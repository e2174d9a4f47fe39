package v1alpha1

// Distance is the length of the PCIe path between a GPU and a NIC, in the
// terms of `nvidia-smi topo`.
// +kubebuilder:validation:Enum=PIX;PXB;PHB;NODE;SYS
type Distance string

// The distances, nearest first.
const (
	DistancePIX  Distance = "PIX"  // one PCIe switch
	DistancePXB  Distance = "PXB"  // several switches
	DistancePHB  Distance = "PHB"  // one PCIe root
	DistanceNode Distance = "NODE" // one NUMA node
	DistanceSys  Distance = "SYS"  // across NUMA nodes
)

// LinkLayer is the kind of RDMA network that a NIC is on.
// +kubebuilder:validation:Enum=RoCE;InfiniBand;EFA;iWARP
type LinkLayer string

// The link layers.
const (
	LinkLayerRoCE       LinkLayer = "RoCE"
	LinkLayerInfiniBand LinkLayer = "InfiniBand"
	LinkLayerEFA        LinkLayer = "EFA"
	LinkLayerIWARP      LinkLayer = "iWARP"
)

// NeedsNetdev reports whether RDMA on this link layer is addressed through a
// network interface, which must then be in the pod's network namespace.
func (l LinkLayer) NeedsNetdev() bool {
	return l == LinkLayerRoCE || l == LinkLayerIWARP
}

// Role is what a NIC is used for.
// +kubebuilder:validation:Enum=Compute;Storage;Host
type Role string

// The roles.
const (
	RoleCompute Role = "Compute" // paired with GPUs and given a rail
	RoleStorage Role = "Storage" // published on its own
	RoleHost    Role = "Host"    // never published
)

// Mode is how a NIC is divided among pods.
// +kubebuilder:validation:Enum=VF;Shared;Exclusive
type Mode string

// The modes.
const (
	ModeVF        Mode = "VF"        // a pod gets an SR-IOV virtual function
	ModeShared    Mode = "Shared"    // a pod gets the character devices and a child link
	ModeExclusive Mode = "Exclusive" // a pod gets the whole function
)
