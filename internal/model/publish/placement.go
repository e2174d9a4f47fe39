package publish

import (
	"cmp"
	"slices"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/pkg/inventory"
)

// arrange sorts the devices, and assigns them to ResourceSlices.
//
// The allocator takes the first devices that fit. So pairs come first, and the NICs take turns with their plain
// devices, which spreads a request for several devices over the NICs. The devices of the type node come last. A
// DeviceClass that does not select on the type would otherwise get a whole node in place of one NIC, or would fail
// on an attribute that a node lacks.
//
// Each device goes into the slice that it would be in if nothing were withheld, so that a withdrawn device moves no
// other device. A change to several slices starts a new generation of the pool, and the scheduler skips the pool
// until that generation is complete.
func (o *Offer) arrange() {
	order := o.newOrder()
	positions := map[string]int{}
	for i := range o.Devices {
		device := &o.Devices[i]
		positions[device.Name] = order.positionOf(*device)
		device.Slice = positions[device.Name] / dradevice.MaxSliceSize
	}
	slices.SortStableFunc(o.Devices, func(a, b dradevice.Device) int { return cmp.Compare(positions[a.Name], positions[b.Name]) })
	o.countSlots()
}

// order holds the position of every device that the node could publish.
type order struct {
	pairs map[pairKey]int
	plain map[slotKey]int
	// These are the first positions of the spare tickets, the host devices and the devices of the type node.
	spares, hosts, nodes int
}

type pairKey struct {
	gpu   inventory.Address
	layer v1alpha1.LinkLayer
}

type slotKey struct {
	nic   inventory.Address
	index int
}

func (o *Offer) newOrder() order {
	result := order{pairs: map[pairKey]int{}, plain: map[slotKey]int{}}
	for _, gpu := range o.Layout.GPUs {
		for _, layer := range o.linkLayersOf(gpu) {
			result.pairs[pairKey{gpu.Address, layer}] = len(result.pairs)
		}
	}
	result.spares = len(result.pairs)
	next := result.spares
	if o.input.GPUSource() == v1alpha1.GPUSourceDevicePlugin {
		next += len(o.completeLayers()) * len(o.Layout.GPUs)
	}

	var slots []slotKey
	for _, nic := range o.Layout.NICs {
		for index := range o.maxPlainDevices(o.partitions[nic.Address]) {
			slots = append(slots, slotKey{nic.Address, index})
		}
	}
	slices.SortStableFunc(slots, func(a, b slotKey) int { return cmp.Compare(a.index, b.index) })
	for i, slot := range slots {
		result.plain[slot] = next + i
	}
	result.hosts = next + len(slots)
	result.nodes = result.hosts
	for _, device := range o.Devices {
		if device.Type == dradevice.TypeHost {
			result.nodes++
		}
	}
	return result
}

func (o order) positionOf(device dradevice.Device) int {
	first := device.Members[0]
	switch {
	case device.Pair != nil:
		return o.pairs[pairKey{device.Pair.GPU, first.LinkLayer}]
	case device.Type == dradevice.TypePlain:
		return o.plain[slotKey{first.PF, device.Slot.Index}]
	case device.Type == dradevice.TypeHost:
		return o.hosts + device.Slot.Index
	case device.Type == dradevice.TypeNode:
		return o.nodes
	default:
		return o.spares
	}
}

// countSlots tells each plain device how many healthy devices there are like it. With those
// numbers, a claim can rule out a node that has too few, without a search through their combinations.
func (o *Offer) countSlots() {
	type key struct {
		role  v1alpha1.Role
		index int
	}
	sizes, totals := map[key]int{}, map[v1alpha1.Role]int{}
	for _, device := range o.Devices {
		if device.Type == dradevice.TypePlain && device.Unhealthy == "" {
			sizes[key{device.Members[0].Role, device.Slot.Index}]++
			totals[device.Members[0].Role]++
		}
	}
	for i := range o.Devices {
		if device := &o.Devices[i]; device.Type == dradevice.TypePlain {
			device.Slot.Size = sizes[key{device.Members[0].Role, device.Slot.Index}]
			device.Slot.Total = totals[device.Members[0].Role]
		}
	}
}

// maxPlainDevices returns the number of plain devices that a NIC has when nothing is withheld.
func (o *Offer) maxPlainDevices(p *nicPartition) int {
	switch {
	case p.nic.Role == v1alpha1.RoleHost:
		return 0
	case o.poolsVFs(p) || p.mode == v1alpha1.ModeExclusive:
		return 1
	case p.isFullyPaired():
		return p.nic.KnownVFs
	case p.mode == v1alpha1.ModeVF:
		return p.nic.KnownVFs - len(p.nic.GPUs)
	case o.input.Settings.MultiAllocatable:
		return 1
	default:
		return o.wantedShares(p)
	}
}
