//go:build linux

package prepare

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/claimconfig"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/ipam"
	"railyard.dev/railyard/internal/model/membership"
	"railyard.dev/railyard/internal/node/attach"
	"railyard.dev/railyard/pkg/inventory"
)

// maxDevices is the most devices in one record. The marker of a device in a container has two digits for its index.
const maxDevices = 64

// planner turns the allocation of one claim into a record. It only reads, and changes nothing on the node.
type planner struct {
	node  Environment
	sysfs fs.FS
	// managedKeys are the partitions whose members follow the claims.
	managedKeys membership.Range

	// newPlanner sets the next fields before the node's planning lock is taken.
	uplinks sets.Set[string]
	// gpus has the GPU of each of the claim's tickets, by the ticket's name.
	gpus map[string]inventory.Address
	// namespaceLabels returns the labels of the claim's namespace. Only its first call asks the API server.
	namespaceLabels func() (labels.Set, error)

	// The remaining fields are set under the lock.
	inventory *inventory.Inventory
	published publishedDevices
	blocks    []v1alpha1.AddressBlock
	// others has the records of all other claims, and leased has the addresses of those claims.
	others []*Record
	leased sets.Set[netip.Addr]
	parsed map[*v1alpha1.RDMANetwork]*ipam.Network
}

// newPlanner fetches what the plan needs from the API server and the kubelet.
// It runs before the planning lock is taken, so that a slow answer delays only this claim.
func newPlanner(ctx context.Context, node Environment, options Options, claim *resourceapi.ResourceClaim) (*planner, error) {
	p := &planner{parsed: map[*v1alpha1.RDMANetwork]*ipam.Network{}, node: node, sysfs: options.Sysfs, managedKeys: options.ManagedKeys}
	var err error
	p.uplinks, err = node.Uplinks(ctx)
	if err != nil {
		return nil, fmt.Errorf("find the node's uplink: %w", err)
	}
	p.gpus, err = p.ticketGPUs(ctx, claim)
	if err != nil {
		return nil, err
	}
	p.namespaceLabels = sync.OnceValues(func() (labels.Set, error) { return node.NamespaceLabels(ctx, claim.Namespace) })
	p.published.layout, p.published.devices, p.published.err = node.Published()
	if p.mayNeedNamespaceLabels(claim) {
		// The plan reports a failure if it turns out to need the labels.
		_, _ = p.namespaceLabels()
	}
	return p, nil
}

// allocatedParts returns the parts of the devices that a claim was allocated. It skips a device that the node does not have.
func allocatedParts(node Environment, claim *resourceapi.ResourceClaim) (parts []AllocatedDevice) {
	for _, result := range claim.Status.Allocation.Devices.Results {
		if published, ok := node.Device(result.Device); ok && result.Driver == v1alpha1.DriverName {
			parts = append(parts, partsOf(published, result)...)
		}
	}
	return parts
}

// partsOf returns the parts of a published device, with what the allocation says about them.
func partsOf(published dradevice.Device, result resourceapi.DeviceRequestAllocationResult) (parts []AllocatedDevice) {
	for _, part := range published.Parts(result) {
		device := AllocatedDevice{
			Device: part, Request: result.Request, Pool: result.Pool, ShareID: result.ShareID, AdminAccess: ptr.Deref(result.AdminAccess, false),
		}
		if published.Type == dradevice.TypeNode {
			device.NodeDevice = published.Name
		}
		parts = append(parts, device)
	}
	return parts
}

// candidates lists the devices that the claim may end up with. It narrows a pooled device to the VFs that the plan
// will pick, because reading each of the pool's other VFs can cost firmware commands.
func (p *planner) candidates(claim *resourceapi.ResourceClaim) (devices []dradevice.Device) {
	picked := &Record{}
	holders := append(slices.Clone(p.others), picked)
	for _, device := range allocatedParts(p.node, claim) {
		device.pickFreeVF(holders)
		picked.Devices = append(picked.Devices, device)
		devices = append(devices, device.Device)
	}
	isTicket := func(d dradevice.Device) bool { return d.Type == dradevice.TypeTicket }
	if !slices.ContainsFunc(devices, isTicket) {
		return devices
	}
	// A ticket may become the pair of any published ticket.
	for _, device := range p.published.devices {
		if isTicket(device) {
			devices = append(devices, device)
		}
	}
	return devices
}

func (p *planner) plan(claim *resourceapi.ResourceClaim) (*Record, error) {
	record := &Record{Claim: Claim{UID: claim.UID, Namespace: claim.Namespace, Name: claim.Name}, Pods: podsOf(claim)}
	allocation := claim.Status.Allocation.Devices
	for _, result := range allocation.Results {
		if result.Driver != v1alpha1.DriverName {
			continue
		}
		given, err := claimconfig.ForRequest(allocation.Config, result.Request)
		if err != nil {
			return nil, err
		}
		if err := p.addResult(record, result, given); err != nil {
			return nil, fmt.Errorf("request %s: %w", result.Request, err)
		}
	}
	hasGPUs := slices.ContainsFunc(allocation.Results, func(result resourceapi.DeviceRequestAllocationResult) bool {
		return result.Driver != v1alpha1.DriverName
	})
	for i, device := range record.Devices {
		record.Devices[i].WithoutGPU = device.Type == dradevice.TypePair && device.Ticket == "" && !hasGPUs
	}
	if err := record.checkPartitionIndices(p.others); err != nil {
		return nil, err
	}
	if err := attach.Inspect(record.Links); err != nil {
		return nil, err
	}
	record.planRDMA(p.inventory.NetnsMode)
	if err := CheckReservedForPods(claim); err != nil && record.usesPodNetns() {
		return nil, err
	}
	return record, nil
}

// addResult adds each part of an allocated device to the record.
func (p *planner) addResult(record *Record, result resourceapi.DeviceRequestAllocationResult, given claimconfig.Config) error {
	published, ok := p.node.Device(result.Device)
	if !ok {
		return fmt.Errorf("this node has no device %s: delete the pod, so that its claim is allocated again", result.Device)
	}
	parts := partsOf(published, result)
	if len(record.Devices)+len(parts) > maxDevices {
		return fmt.Errorf("the claim stands for more than the limit of %d pairs and VFs: split it into several claims", maxDevices)
	}
	for _, device := range parts {
		device.Management = given.ManagementDevices
		device.Confined = p.inventory.NetnsMode == inventory.NetnsExclusive
		if err := p.addDevice(record, device, given); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) addDevice(record *Record, device AllocatedDevice, given claimconfig.Config) error {
	if device.Type == dradevice.TypeTicket {
		if err := p.resolveTicket(&device); err != nil {
			return err
		}
	}
	otherClaims := p.others
	if device.Ticket == "" {
		// Within one claim, only the GPUs of tickets may share a pair.
		otherClaims = append(slices.Clone(otherClaims), record)
	}
	device.pickFreeVF(otherClaims)
	leftOnHost := device.leftOnHost()
	device.DevicesOnly = given.DevicesOnly || leftOnHost
	if err := device.resolve(p.inventory); err != nil {
		return err
	}
	if err := checkFree(device, otherClaims); err != nil {
		return err
	}
	for i, member := range device.Members {
		u, err := p.newFunctionConfig(record.Claim, member, device.Functions[i], given)
		if key := p.managedKey(u.profile); leftOnHost && key != 0 {
			err = fmt.Errorf("%s stays with the host, so it cannot join the managed partition %s: name another network", member.Function.Address, key)
		}
		if leftOnHost && err != nil && given.Network == "" {
			// The pod uses the host's network, so the policy's network only supplies library settings. It
			// may be missing or invalid.
			u = functionConfig{}
			err = nil
		}
		if err == nil && !leftOnHost {
			err = p.addFunction(record, u, device.DevicesOnly)
		}
		if err != nil {
			return err
		}
		device.Profiles = append(device.Profiles, u.profile)
	}
	record.Devices = append(record.Devices, device)
	return nil
}

func (p *planner) addFunction(record *Record, u functionConfig, devicesOnly bool) error {
	if err := u.check(); err != nil {
		return err
	}
	if devicesOnly && u.function.Soft {
		return fmt.Errorf("%s has Soft-RoCE, which is made on the pod's interface: remove devicesOnly", u.function.Address)
	}
	if err := p.addMemberships(record, u); err != nil {
		return err
	}
	if err := p.addHostSettings(record, u); err != nil || devicesOnly {
		return err
	}
	return p.addLinks(record, u)
}

// pickFreeVF narrows a pooled device to its first free VF. If no VF is free it picks the last VF, which
// checkFree then refuses.
func (d *AllocatedDevice) pickFreeVF(otherClaims []*Record) {
	pool := d.Device
	if !pool.Pooled {
		return
	}
	for i := range pool.Members {
		d.Device = pool.WithMember(i)
		if checkFree(*d, otherClaims) == nil {
			return
		}
	}
}

// resolve finds the device's functions and device nodes in an inventory. Names and numbers change when a driver
// reloads, so only the PCI address is trusted.
func (d *AllocatedDevice) resolve(found *inventory.Inventory) error {
	d.Members = slices.Clone(d.Members)
	d.Functions = nil
	d.DeviceNodes = nil
	for i, member := range d.Members {
		current := found.Function(member.Function.Address)
		if current == nil || len(current.RDMADevices) == 0 || current.Soft != member.Soft {
			return fmt.Errorf("%s has no RDMA device any more: see kubectl get rdmanode %s -o yaml", member.Function.Address, d.Pool)
		}
		function := *current
		function.VFs = nil
		d.Functions = append(d.Functions, function)
		d.Members[i].RDMADevices = function.RDMANames()
		for _, rdma := range function.RDMADevices {
			if !function.Soft {
				d.DeviceNodes = append(d.DeviceNodes, rdma.Verbs)
			}
			if d.Management {
				d.DeviceNodes = append(d.DeviceNodes, rdma.Management...)
			}
		}
	}
	if found.ConnectionManager != nil {
		d.DeviceNodes = append(d.DeviceNodes, *found.ConnectionManager)
	}
	return nil
}

// checkFree fails if one of the records has a device that conflicts with this device. It is the last defence against
// double booking: a pod that was deleted by force has lost its allocation, but may still be running.
func checkFree(device AllocatedDevice, records []*Record) error {
	if device.AdminAccess {
		return nil
	}
	for _, record := range records {
		for _, other := range record.Devices {
			if address, excluded := device.Excludes(other.Device); excluded && !other.AdminAccess {
				return fmt.Errorf("%s %w %s: the pod starts once that claim's pods have stopped", address, errHeld, record.Claim)
			}
		}
	}
	return nil
}
