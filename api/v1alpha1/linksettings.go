package v1alpha1

// ChildType is the kind of child link that a Shared RoCE NIC gives a pod.
// +kubebuilder:validation:Enum=Macvlan;IPVlan
type ChildType string

// The kinds of child link.
const (
	ChildMacvlan ChildType = "Macvlan"
	ChildIPVlan  ChildType = "IPVlan"
)

// LinkState is the state in which a PF keeps a VF's link.
// +kubebuilder:validation:Enum=Auto;Enable;Disable
type LinkState string

// The link states.
const (
	LinkStateAuto    LinkState = "Auto"
	LinkStateEnable  LinkState = "Enable"
	LinkStateDisable LinkState = "Disable"
)

// LinkSettings are set by a network, and may be overridden by a DeviceClass and,
// as far as the network allows, by a claim.
type LinkSettings struct {
	// InterfacePrefix begins the names of the pod's interfaces. The default is rdma.
	// +optional
	// +kubebuilder:validation:Pattern=`^[a-z][a-z0-9_]{0,7}$`
	InterfacePrefix string `json:"interfacePrefix,omitempty"`

	// MTU is that of the pod's interfaces. It cannot exceed their PF's.
	// +optional
	// +kubebuilder:validation:Minimum=1280
	// +kubebuilder:validation:Maximum=65520
	MTU *int32 `json:"mtu,omitempty"`

	// ChildType defaults to Macvlan. InfiniBand always has IPoIB children.
	// +optional
	ChildType ChildType `json:"childType,omitempty"`

	// VLAN is set on a VF by its PF. A Shared NIC needs an interface of that VLAN on the host.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4094
	VLAN *int32 `json:"vlan,omitempty"`

	// QoS is the 802.1p priority of a VF's VLAN.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=7
	QoS *int32 `json:"qos,omitempty"`

	// Trust lets a VF change its MAC and be promiscuous.
	// +optional
	Trust *bool `json:"trust,omitempty"`

	// SpoofCheck drops a VF's frames that have another source MAC.
	// +optional
	SpoofCheck *bool `json:"spoofCheck,omitempty"`

	// MinTxRateMbps is a VF's guaranteed rate.
	// +optional
	// +kubebuilder:validation:Minimum=0
	MinTxRateMbps *int32 `json:"minTxRateMbps,omitempty"`

	// MaxTxRateMbps limits a VF's rate. Zero is no limit.
	// +optional
	// +kubebuilder:validation:Minimum=0
	MaxTxRateMbps *int32 `json:"maxTxRateMbps,omitempty"`

	// LinkState is that of a VF.
	// +optional
	LinkState LinkState `json:"linkState,omitempty"`

	// PKey is the InfiniBand partition of the pod's IPoIB interfaces, such as
	// "0x8005". The default is the parent interface's.
	// +optional
	// +kubebuilder:validation:Pattern=`^0[xX][0-9a-fA-F]{1,4}$`
	PKey string `json:"pkey,omitempty"`

	// TrafficClass is the RoCE type of service of connections made through rdma_cm.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=255
	TrafficClass *int32 `json:"trafficClass,omitempty"`
}
