package publish

import (
	"fmt"
	"slices"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/health"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// obstacle is why something is withheld.
type obstacle struct{ reason, message string }

func missing(what string) *obstacle {
	return &obstacle{"Missing", fmt.Sprintf("the %s was here before and has gone: check the card and its driver, or annotate the RDMANode with %s=true",
		what, v1alpha1.AnnotationForgetMissing)}
}

// ownershipObstacle covers NICs that are not the driver's to hand out in any way.
func (o *Offer) ownershipObstacle(s *supply) *obstacle {
	switch {
	case s.nic.Role == v1alpha1.RoleHost:
		return &obstacle{"HostRole", "RDMANodePolicy " + s.rule.Policy + " keeps it for the host"}
	case o.node.Settings.OnlySelected && s.rule.Policy == "":
		return &obstacle{"NotSelected", "the plugin manages only NICs that a policy selects: add it to an RDMANodePolicy"}
	case s.nic.Missing:
		return missing("NIC")
	}
	return nil
}

// healthObstacle covers a link that is down too, where nothing monitors it.
func (o *Offer) healthObstacle(nic *topology.NIC) *obstacle {
	fault := o.node.Faults[nic.Address]
	if fault.Reason == "" && !nic.Up() {
		fault = health.Down(inventory.Port{Initializing: slices.ContainsFunc(nic.Ports(), func(p inventory.Port) bool { return p.Initializing })})
	}
	if fault.Reason == "" {
		return nil
	}
	return &obstacle{fault.Reason, fault.Message}
}

func (o *Offer) nicObstacle(s *supply, unwell *obstacle) *obstacle {
	if why := o.ownershipObstacle(s); why != nil {
		return why
	}
	nic := s.nic
	if why := o.kernelObstacle(s); why != nil {
		return why
	}
	switch {
	case o.node.Changing.Has(nic.Address):
		return &obstacle{"Provisioning", "its VFs or MTU are about to change, so it takes no new claims"}
	case unwell != nil && !o.node.Settings.Taints:
		return unwell
	case s.mode != v1alpha1.ModeShared && nic.Bond() != "":
		return &obstacle{"Bonded", fmt.Sprintf("it is a member of %s, which must stay on the host: set mode Shared", nic.Bond())}
	case s.mode == v1alpha1.ModeVF && len(nic.VFs) == 0:
		return &obstacle{"NoVFs", "its mode is VF and it has none: write a count to its sriov_numvfs, or set mode Shared"}
	case s.mode == v1alpha1.ModeVF:
		return nil
	case nic.LinkLayer.NeedsNetdev() && len(nic.NetdevNames()) == 0:
		return noNetdev()
	case s.mode == v1alpha1.ModeExclusive:
		return o.exclusiveObstacle(nic)
	}
	return sharedObstacle(nic)
}

// kernelObstacle covers what the node's kernel cannot do with a NIC in its mode.
func (o *Offer) kernelObstacle(s *supply) *obstacle {
	exclusive := o.node.Inventory.NetnsMode == inventory.NetnsExclusive
	switch {
	case s.nic.Soft && o.node.SoftRoCELacks != "":
		return &obstacle{"SoftRoCEUnavailable", o.node.SoftRoCELacks}
	case s.nic.Soft:
		// Each pod gets an RDMA device of its own, made in its namespace.
	case s.nic.RDMADevices[0].Virtual:
		return &obstacle{"HostSoftDevice", "its RDMA device is the host's own software one, which serves only rdma-hca: delete that, and set softRoCE in a policy"}
	case exclusive && s.nic.LinkLayer == v1alpha1.LinkLayerEFA:
		return &obstacle{"ExclusiveNetnsMode", "an EFA device cannot change namespace, so it serves only rdma-hca: boot with ib_core.netns_mode=1"}
	case exclusive && s.mode == v1alpha1.ModeShared:
		return &obstacle{"ExclusiveNetnsMode", "in this RDMA netns mode a device serves one namespace: set mode VF or Exclusive, or boot with ib_core.netns_mode=1"}
	}
	return nil
}

func noNetdev() *obstacle {
	return &obstacle{"NoNetdev", "it has no network interface on the host: check whether other software has moved that into a pod"}
}

func (o *Offer) exclusiveObstacle(nic *topology.NIC) *obstacle {
	if len(nic.GPUs) > 1 {
		return &obstacle{"SeveralGPUs", fmt.Sprintf("it serves %d GPUs, so no one pod can have it whole: set mode VF or Shared", len(nic.GPUs))}
	}
	for _, vf := range nic.VFs {
		// Moving a PF closes it, and its VFs lose their link.
		if slices.ContainsFunc(vf.NetdevNames(), o.node.Uplinks.Has) {
			return &obstacle{"Uplink", fmt.Sprintf("its VF %s carries the node's own traffic: set mode VF or Shared", vf.Address)}
		}
	}
	return o.moveObstacle(nic.NIC)
}

// sharedObstacle covers interfaces that cannot have a macvlan child. The kernel
// gives an interface's received frames to one handler, and a bridge takes it.
func sharedObstacle(nic *topology.NIC) *obstacle {
	for _, port := range nic.Ports() {
		netdev := port.Netdev
		if nic.LinkLayer.NeedsNetdev() && netdev != nil && netdev.Master != "" && netdev.Master != nic.Bond() && netdev.MasterKind != "vrf" {
			return enslaved(netdev)
		}
	}
	return nil
}

func enslaved(netdev *inventory.Netdev) *obstacle {
	return &obstacle{"Enslaved", fmt.Sprintf("%s is a port of %s: release it, or give the NIC the role Host", netdev.Name, netdev.Master)}
}

func (o *Offer) vfObstacle(pf *topology.NIC, vf inventory.NIC) *obstacle {
	switch {
	case vf.Driver == "":
		return &obstacle{"NoRDMADevice", "no driver is bound to this VF: bind its PF's driver"}
	case len(vf.RDMADevices) == 0:
		return &obstacle{"NoRDMADevice", fmt.Sprintf("this VF is bound to %s and has no RDMA device on the host: bind its PF's driver", vf.Driver)}
	case len(vf.NetdevNames()) == 0 && (pf.LinkLayer.NeedsNetdev() || len(pf.NetdevNames()) > 0):
		return noNetdev()
	case vf.RDMADevices[0].NoGUID:
		return &obstacle{"NoGUID", "this VF has no GUID, which connections need: set numVFs in a policy, and it is given one"}
	case !vf.Up() && pf.Up() && !pf.LinkLayer.NeedsNetdev():
		// An Ethernet VF's port follows its interface, which is down until a pod gets it.
		return &obstacle{"WaitingForSubnetManager", "this VF has a GUID and its port is not active: turn on virtualisation in the subnet manager"}
	}
	return o.moveObstacle(vf)
}

func (o *Offer) moveObstacle(function inventory.NIC) *obstacle {
	for _, port := range function.Ports() {
		switch netdev := port.Netdev; {
		case netdev == nil:
		case o.node.Uplinks.Has(netdev.Name):
			return &obstacle{"Uplink", netdev.Name + " carries the node's own traffic and is never moved: use mode Shared, or another NIC"}
		case netdev.Master != "":
			return enslaved(netdev)
		case netdev.Borrowed:
			return &obstacle{"BorrowedNetdev", netdev.Name + " belongs to another PCI function: set mode Shared"}
		}
	}
	return nil
}
