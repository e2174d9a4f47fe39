//go:build linux

package prepare

import (
	"fmt"
	"slices"
	"strconv"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/config"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// planner turns an allocation into a record. It touches nothing.
type planner struct {
	inventory *inventory.Inventory
	uplinks   sets.Set[string]
	lookup    func(name string) (publish.Device, bool)
	// others are the records of all other claims.
	others []*Record
}

func (p *planner) plan(claim *resourceapi.ResourceClaim) (*Record, error) {
	record := &Record{Claim: Claim{UID: claim.UID, Namespace: claim.Namespace, Name: claim.Name}}
	allocation := claim.Status.Allocation.Devices
	for _, result := range allocation.Results {
		if result.Driver != v1alpha1.DriverName {
			continue
		}
		settings, err := config.ForRequest(allocation.Config, result.Request)
		if err != nil {
			return nil, err
		}
		device, err := p.device(result, settings)
		if err == nil {
			err = p.checkFree(device, record)
		}
		if err == nil {
			err = p.addLinks(record, device)
		}
		if err != nil {
			return nil, fmt.Errorf("request %s: %w", result.Request, err)
		}
		record.Devices = append(record.Devices, device)
	}
	return record, nil
}

func (p *planner) device(result resourceapi.DeviceRequestAllocationResult, settings config.Config) (Device, error) {
	if settings.Network != "" {
		return Device{}, fmt.Errorf("network is %q, and this release has no RDMANetworks: remove the field", settings.Network)
	}
	published, ok := p.lookup(result.Device)
	if !ok {
		return Device{}, fmt.Errorf("this node has no device %s: delete the pod, so that its claim is allocated again", result.Device)
	}
	device := Device{
		Device: published, Request: result.Request, Pool: result.Pool, ShareID: result.ShareID,
		AdminAccess: result.AdminAccess != nil && *result.AdminAccess,
	}
	// Admin access looks at a device that another claim may hold.
	device.DevicesOnly = settings.DevicesOnly || device.AdminAccess || device.Type == publish.TypeHost

	// Names and numbers change when a driver reloads, so only the address is trusted.
	device.Members = slices.Clone(device.Members)
	for i, member := range device.Members {
		found := p.inventory.Function(member.Function.Address)
		if found == nil || len(found.RDMADevices) == 0 {
			return Device{}, fmt.Errorf("%s has no RDMA device any more: see kubectl get rdmanode %s -o yaml", member.Function.Address, result.Pool)
		}
		function := *found
		function.VFs = nil
		device.Functions = append(device.Functions, function)
		device.Members[i].RDMADevices = function.RDMANames()
		for _, rdma := range function.RDMADevices {
			device.Nodes = append(device.Nodes, rdma.Verbs)
			if settings.ManagementDevices {
				device.Nodes = append(device.Nodes, rdma.Management...)
			}
		}
	}
	if p.inventory.ConnectionManager != nil {
		device.Nodes = append(device.Nodes, *p.inventory.ConnectionManager)
	}
	return device, nil
}

// checkFree is the last defence against double booking. A pod that was deleted
// by force has lost its allocation and may still be running.
func (p *planner) checkFree(device Device, own *Record) error {
	if device.AdminAccess {
		return nil
	}
	for _, record := range append(slices.Clone(p.others), own) {
		for _, held := range record.Devices {
			if address, excluded := device.Excludes(held.Device); excluded && !held.AdminAccess {
				return fmt.Errorf("%s is still held by claim %s: the pod starts once that claim's pods have stopped", address, record.Claim)
			}
		}
	}
	return nil
}

func (p *planner) addLinks(record *Record, device Device) error {
	if device.DevicesOnly {
		return nil
	}
	for i, member := range device.Members {
		links, err := p.linksOf(member, device.Functions[i])
		if err != nil {
			return err
		}
		for _, link := range links {
			// GPUs that share a NIC share its child link too.
			if !slices.ContainsFunc(record.Links, func(l attach.Link) bool { return l.HostName == link.HostName }) {
				record.Links = append(record.Links, link)
			}
		}
	}
	return nil
}

func (p *planner) linksOf(member publish.Member, function inventory.NIC) ([]attach.Link, error) {
	names := function.NetdevNames()
	if len(names) == 0 && member.LinkLayer.NeedsNetdev() {
		return nil, fmt.Errorf("%s has no network interface on the host: check whether other software has taken it", function.Address)
	}
	kind := attach.Moved
	if member.Mode == v1alpha1.ModeShared {
		// Only Ethernet has macvlan. InfiniBand and EFA carry RDMA without an interface.
		if !member.LinkLayer.NeedsNetdev() {
			return nil, nil
		}
		kind = attach.Macvlan
		if bond := function.Bond(); bond != "" {
			names = []string{bond}
		}
	}
	var links []attach.Link
	for port, name := range names {
		if kind == attach.Moved && p.uplinks.Has(name) {
			return nil, fmt.Errorf("%s of %s now carries the node's own traffic and is never moved: delete the pod, so that it gets another device", name, function.Address)
		}
		links = append(links, attach.Link{Kind: kind, Function: function.Address, Port: port, HostName: name, WantedName: interfaceName(member)})
	}
	return links, nil
}

func interfaceName(member publish.Member) string {
	if member.Rail == topology.NoRail {
		return "rdmas0"
	}
	return "rdma" + strconv.Itoa(member.Rail)
}
