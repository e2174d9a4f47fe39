//go:build linux

package prepare

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
)

// OwnRDMA is an RDMA device that lives in the pod's namespace. Its character
// devices are known only once it is there.
type OwnRDMA struct {
	Name     string            `json:"name"`
	Function inventory.Address `json:"function"`
	// Soft is set for an rxe device, which is made in the pod. Any other is moved there.
	Soft bool `json:"soft,omitempty"`
}

func (r *Record) planRDMA(mode inventory.NetnsMode) {
	for d := range r.Devices {
		device := &r.Devices[d]
		for i, function := range device.Functions {
			if device.AdminAccess || device.Type == publish.TypeHost || !function.Soft && mode != inventory.NetnsExclusive {
				continue
			}
			if function.Soft {
				// Before Linux 7.3 the name must be unique on the whole node.
				sum := sha256.Sum256([]byte(string(r.Claim.UID) + string(function.Address)))
				device.Members[i].RDMADevices = []string{fmt.Sprintf("%s%x", inventory.SoftRoCEPrefix, sum[:4])}
			}
			for _, name := range device.Members[i].RDMADevices {
				if own := (OwnRDMA{Name: name, Function: function.Address, Soft: function.Soft}); !slices.Contains(r.OwnRDMA, own) {
					r.OwnRDMA = append(r.OwnRDMA, own)
				}
			}
		}
	}
}

func (r *Record) owns(rdmaName string) bool {
	return slices.ContainsFunc(r.OwnRDMA, func(own OwnRDMA) bool { return own.Name == rdmaName })
}

func (r *Record) ownsAnyOf(device *Device) bool {
	return slices.ContainsFunc(device.Members, func(m publish.Member) bool { return slices.ContainsFunc(m.RDMADevices, r.owns) })
}

// bringAll is the whole of an attach. It leaves alone what is already done.
func (p *Preparer) bringAll(ctx context.Context, namespace *attach.Namespace, record *Record) error {
	for _, own := range record.OwnRDMA {
		if !own.Soft {
			if err := namespace.TakeRDMA(own.Name); err != nil {
				return err
			}
		}
	}
	if err := attach.Attach(ctx, namespace, record.Links, p.locate); err != nil {
		return err
	}
	for _, own := range record.OwnRDMA {
		if own.Soft {
			if err := record.createSoftRoCE(namespace, own); err != nil {
				return err
			}
		}
	}
	if err := p.awaitGIDs(ctx, namespace, record); err != nil {
		return err
	}
	return p.renumber(namespace, record)
}

func (r *Record) createSoftRoCE(namespace *attach.Namespace, own OwnRDMA) error {
	if err := namespace.CreateSoftRoCE(own.Name, r.LinksOf(own.Function)[0].InPod.Name); err != nil {
		return err
	}
	if class, ok := r.SoftTrafficClasses[own.Function]; ok {
		return attach.TrafficClass{Device: own.Name, Port: 1}.Set(class)
	}
	return nil
}

// returnRDMA comes before the links, so that nothing sees a link back without its RDMA device.
func (r *Record) returnRDMA(namespace *attach.Namespace) error {
	var err error
	for _, own := range r.OwnRDMA {
		if own.Soft {
			err = errors.Join(err, namespace.DeleteSoftRoCE(own.Name))
		} else {
			err = errors.Join(err, namespace.ReturnRDMA(own.Name))
		}
	}
	return err
}

// renumber puts the nodes that the pod's own RDMA devices now have into the CDI spec.
func (p *Preparer) renumber(namespace *attach.Namespace, record *Record) error {
	if len(record.OwnRDMA) == 0 {
		return nil
	}
	found, err := inventory.ScanOnly(p.options.Sysfs)
	if err != nil {
		return err
	}
	for d := range record.Devices {
		device := &record.Devices[d]
		if !record.ownsAnyOf(device) {
			continue
		}
		if device.Nodes, err = device.nodesIn(namespace); err != nil {
			return err
		}
		if found.ConnectionManager != nil {
			device.Nodes = append(device.Nodes, *found.ConnectionManager)
		}
	}
	return p.writeSpec(record)
}

func (d *Device) nodesIn(namespace *attach.Namespace) ([]inventory.CharDevice, error) {
	var nodes []inventory.CharDevice
	add := func(name, kind string, port int) error {
		node, err := namespace.CharDevice(name, kind, port)
		if err == nil {
			nodes = append(nodes, node)
		}
		return err
	}
	for i, member := range d.Members {
		for j, name := range member.RDMADevices {
			if err := add(name, "uverbs", 0); err != nil {
				return nil, err
			}
			for _, port := range d.Functions[i].RDMADevices[j].Ports {
				if d.Management {
					// Which of these a port has depends on its link layer and on ib_umad.
					_, _ = add(name, "umad", port.Number), add(name, "issm", port.Number)
				}
			}
		}
	}
	return nodes, nil
}

// awaitGIDs returns once every address of a RoCE link can be used for RDMA.
func (p *Preparer) awaitGIDs(ctx context.Context, namespace *attach.Namespace, record *Record) error {
	for _, device := range record.Devices {
		for i, member := range device.Members {
			if member.LinkLayer != v1alpha1.LinkLayerRoCE {
				continue
			}
			sysfs := p.options.Sysfs
			if record.owns(member.RDMADevices[0]) {
				root, err := namespace.Sysfs()
				if err != nil {
					return err
				}
				defer root.Close()
				sysfs = root.FS()
			}
			for _, link := range record.LinksOf(member.Function.Address) {
				if err := awaitLinkGIDs(ctx, sysfs, member.RDMADevices[0], device.Functions[i], link); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func awaitLinkGIDs(ctx context.Context, sysfs fs.FS, rdmaName string, function inventory.NIC, link attach.Link) error {
	if link.HeldDown || len(link.InPod.GIDIndices) == len(link.InPod.Addresses) {
		return nil
	}
	ports := slices.DeleteFunc(function.Ports(), func(port inventory.Port) bool { return port.Netdev == nil })
	var indices []int
	for _, address := range link.InPod.Addresses {
		index, err := attach.AwaitGID(ctx, sysfs, rdmaName, ports[link.Port].Number, address.Prefix.Addr())
		if err != nil {
			return err
		}
		indices = append(indices, index)
	}
	link.InPod.GIDIndices = indices
	return nil
}
