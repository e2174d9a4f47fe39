package dradevice

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// AttributeSpec defines one attribute, for both the slices and the reference page.
type AttributeSpec struct {
	Name resourceapi.QualifiedName
	// On lists the types of device that carry the attribute.
	On      []Type
	Meaning string
	// value returns a device's value of the attribute, or the zero attribute if the device has no value.
	value func(Device) resourceapi.DeviceAttribute
}

var (
	onAll       = []Type{TypePair, TypeNode, TypePlain, TypeHost, TypeTicket}
	onKnown     = []Type{TypePair, TypeNode, TypePlain, TypeHost}
	onPairPlain = []Type{TypePair, TypePlain}
	onPair      = []Type{TypePair}
	onPlaced    = []Type{TypePair, TypeNode, TypePlain}
	onNode      = []Type{TypeNode}
	onPlain     = []Type{TypePlain}
	onTicket    = []Type{TypeTicket}

	// standardRoot matches the form of a PCIe root that Kubernetes defines. Under Hyper-V, no root has that form.
	standardRoot = regexp.MustCompile(`^pci[0-9a-f]{4,}:[0-9a-f]{2}$`)
)

// AttributeSpecs lists the attributes, most important first. On a node with so many GPUs that a pair would
// exceed the limit of 32 attributes, the pair loses the last attributes of this list.
var AttributeSpecs = []AttributeSpec{
	{v1alpha1.AttributeType, onAll, "`pair`, `node`, `plain`, `host` or `ticket`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Type) }},
	{v1alpha1.AttributeLinkLayer, onAll, "The first NIC's link layer: `RoCE`, `InfiniBand`, `EFA` or `iWARP`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].LinkLayer) }},
	{v1alpha1.AttributeMode, onAll, "The first NIC's mode: `VF`, `Shared` or `Exclusive`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].Mode) }},
	{v1alpha1.AttributeRole, onAll, "`Compute` or `Storage`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].Role) }},
	{v1alpha1.AttributePCIBusID, onPairPlain,
		"On a pair, **the PCI address of its GPU**. On a plain device, the address of the VF or NIC. On pooled VFs, the address of their NIC",
		busID},
	{v1alpha1.AttributePairIndex, onPair, "The GPU's rank in PCI order, from 0",
		func(d Device) resourceapi.DeviceAttribute { return number(d.Pair.Index) }},
	{v1alpha1.AttributePairCount, onPair, "The node's number of GPUs, including GPUs whose pair is withheld",
		func(d Device) resourceapi.DeviceAttribute { return number(d.Pair.Count) }},
	{v1alpha1.AttributeDistance, onPair, "The distance from the GPU to its NICs: `PIX`, `PXB`, `PHB`, `NODE` or `SYS`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Pair.Distance) }},
	{v1alpha1.AttributeRail, onPairPlain, "The rail of the first NIC; absent on storage NICs",
		func(d Device) resourceapi.DeviceAttribute { return numberUnless(d.Members[0].Rail, topology.NoRail) }},
	{v1alpha1.AttributePFAddress, onPairPlain, "The PCI address of the first NIC's physical function",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].PF) }},
	{v1alpha1.AttributeBlock, onAll, "The value of the node label that the policy names in `locality.block`; absent if there is none",
		func(d Device) resourceapi.DeviceAttribute { return textIfAny(d.Locality.Block) }},
	{v1alpha1.AttributeNetworkBlock, onAll, "The same as `block`, for the label in `locality.networkBlock`",
		func(d Device) resourceapi.DeviceAttribute { return textIfAny(d.Locality.NetworkBlock) }},
	{v1alpha1.AttributeIsland, onAll, "The same as `block`, for the label in `locality.island`",
		func(d Device) resourceapi.DeviceAttribute { return textIfAny(d.Locality.Island) }},
	{v1alpha1.AttributeRDMADevices, onKnown,
		"The RDMA device names, joined by commas. Do not select on it: a list longer than 64 bytes is cut short and ends in `...`", rdmaNames},
	{v1alpha1.AttributePFName, onPairPlain, "The first physical function's interface name, or its RDMA device name if it has no interface",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].PFName) }},
	{v1alpha1.AttributeDriver, onKnown, "The first function's kernel driver, such as `mlx5_core`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].Function.Driver) }},
	{v1alpha1.AttributeABIVersion, onKnown,
		"The version of that kernel driver's verbs interface, which an image's provider library must support; 0 if unknown",
		func(d Device) resourceapi.DeviceAttribute { return number(d.Members[0].ABIVersion) }},
	{v1alpha1.AttributeNUMANode, onPlaced,
		"The NUMA node of a plain device, of a pair's GPU, or of all the node's GPUs if they share one; absent where it is not known",
		sharedByPairs(numaNode)},
	{v1alpha1.AttributePCIeRoot, onPlaced,
		"The same for the PCIe root, such as `pci0000:00`; absent where sysfs shows none, as under Hyper-V", sharedByPairs(pcieRoot)},
	{v1alpha1.AttributeGPUCount, onNode, "The node's number of GPUs",
		func(d Device) resourceapi.DeviceAttribute { return number(len(d.Pairs)) }},
	{v1alpha1.AttributeWorstDistance, onNode, "The greatest `distance` among the node's pairs", worstDistance},
	{v1alpha1.AttributeSpare, onTicket, "True, and present only on a ticket beyond the first of each GPU",
		func(d Device) resourceapi.DeviceAttribute { return trueIf(d.Spare) }},
	{v1alpha1.AttributePaired, onPlain, "True, and present only if the function is also offered as part of a pair or a ticket",
		func(d Device) resourceapi.DeviceAttribute { return trueIf(d.Paired) }},
	{v1alpha1.AttributeSlot, onPlain, "The device's rank among the plain devices of its NIC. Devices with the same `slot` are on different NICs",
		func(d Device) resourceapi.DeviceAttribute { return number(d.Slot.Index) }},
	{v1alpha1.AttributeSlotSize, onPlain, "The number of plain devices that have the same `role` and `slot`, in use or not",
		func(d Device) resourceapi.DeviceAttribute { return number(d.Slot.Size) }},
	{v1alpha1.AttributePlainCount, onPlain, "The number of plain devices that have the same `role`, in use or not",
		func(d Device) resourceapi.DeviceAttribute { return number(d.Slot.Total) }},
	{v1alpha1.AttributeVendor, onPlain, "The PCI vendor ID, such as `15b3`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].Function.Vendor) }},
	{v1alpha1.AttributeDevice, onPlain, "The PCI device ID, such as `101e`",
		func(d Device) resourceapi.DeviceAttribute { return text(d.Members[0].Function.Device) }},
}

// Attributes returns the device's attributes, within the API's limits. One bad
// value would make the API server reject the whole slice.
func (d Device) Attributes() map[resourceapi.QualifiedName]resourceapi.DeviceAttribute {
	attributes := map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{}
	if d.Type == TypePair {
		for n := 1; n <= min(d.Pair.Index-d.Pair.TaintedBefore, attribute.MaxBefore); n++ {
			attributes[attribute.Before(n)] = resourceapi.DeviceAttribute{BoolValue: new(true)}
		}
		for n := 1; n <= min(d.Pair.Count-1-d.Pair.Index-d.Pair.TaintedAfter, attribute.MaxAfter); n++ {
			attributes[attribute.After(n)] = resourceapi.DeviceAttribute{BoolValue: new(true)}
		}
	}
	for _, spec := range AttributeSpecs {
		if !slices.Contains(spec.On, d.Type) || len(attributes) == resourceapi.ResourceSliceMaxAttributesAndCapacitiesPerDevice {
			continue
		}
		if value := spec.value(d); value.IntValue != nil || value.StringValue != nil || value.BoolValue != nil {
			attributes[spec.Name] = value
		}
	}
	return attributes
}

// text returns a string attribute. A value that is too long becomes the empty string: a truncated value could
// match another device's value, and a missing attribute would make selectors that read it fail.
func text[T ~string](value T) resourceapi.DeviceAttribute {
	valid := strings.ToValidUTF8(string(value), "?")
	if len(valid) > resourceapi.DeviceAttributeMaxValueLength {
		valid = ""
	}
	return resourceapi.DeviceAttribute{StringValue: &valid}
}

func textIfAny(value string) resourceapi.DeviceAttribute {
	if value == "" {
		return resourceapi.DeviceAttribute{}
	}
	return text(value)
}

func number(value int) resourceapi.DeviceAttribute {
	return resourceapi.DeviceAttribute{IntValue: new(int64(value))}
}

func numberUnless(value, none int) resourceapi.DeviceAttribute {
	if value == none {
		return resourceapi.DeviceAttribute{}
	}
	return number(value)
}

func busID(d Device) resourceapi.DeviceAttribute {
	if d.Pair != nil {
		return text(d.Pair.GPU)
	}
	if d.Pooled {
		return text(d.Members[0].PF)
	}
	return text(d.Members[0].Function.Address)
}

func trueIf(condition bool) resourceapi.DeviceAttribute {
	if !condition {
		return resourceapi.DeviceAttribute{}
	}
	return resourceapi.DeviceAttribute{BoolValue: &condition}
}

func numaNode(d Device) resourceapi.DeviceAttribute {
	if d.Pair != nil {
		return numberUnless(ptr.Deref(d.Pair.NUMANode, inventory.NoNUMANode), inventory.NoNUMANode)
	}
	return numberUnless(d.Members[0].Function.NUMANode, inventory.NoNUMANode)
}

func pcieRoot(d Device) resourceapi.DeviceAttribute {
	root := d.Members[0].Function.Root
	if d.Pair != nil {
		root = d.Pair.Root
	}
	if !standardRoot.MatchString(root) {
		return resourceapi.DeviceAttribute{}
	}
	return text(root)
}

// sharedByPairs extends an attribute to devices of the type node, which have it only if all their pairs agree on it.
func sharedByPairs(value func(Device) resourceapi.DeviceAttribute) func(Device) resourceapi.DeviceAttribute {
	return func(d Device) resourceapi.DeviceAttribute {
		if d.Type != TypeNode {
			return value(d)
		}
		first := value(d.Pairs[0])
		if slices.ContainsFunc(d.Pairs, func(pair Device) bool { return !reflect.DeepEqual(value(pair), first) }) {
			return resourceapi.DeviceAttribute{}
		}
		return first
	}
}

func worstDistance(d Device) resourceapi.DeviceAttribute {
	worst := d.Pairs[0].Pair.Distance
	for _, pair := range d.Pairs {
		if slices.Contains(topology.Within(pair.Pair.Distance), worst) {
			worst = pair.Pair.Distance
		}
	}
	return text(worst)
}

func rdmaNames(d Device) resourceapi.DeviceAttribute {
	var names []string
	for _, member := range d.Members {
		names = append(names, member.RDMADevices...)
	}
	joined := strings.Join(names, ",")
	for len(joined) > resourceapi.DeviceAttributeMaxValueLength {
		names = names[:len(names)-1]
		joined = strings.Join(slices.Concat(names, []string{"..."}), ",")
	}
	return text(joined)
}
