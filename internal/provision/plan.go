// Package provision brings a NIC's VFs and MTU to what its policy asks.
package provision

import (
	"crypto/sha256"
	"fmt"
	"net"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/pkg/inventory"
)

// Change is what must be done to one PF. All of it disturbs traffic, so the PF must be idle.
type Change struct {
	PF         inventory.Address
	Netdev     string
	InfiniBand bool
	// MTU is zero to leave it.
	MTU int
	// Recreate says that the VFs are replaced by VFs new ones.
	Recreate bool
	VFs      int
	// Identify lists the VFs that are given a MAC or GUIDs, by index.
	Identify []int
}

func failed(reason, message string) *v1alpha1.Provisioning {
	return &v1alpha1.Provisioning{State: v1alpha1.ProvisioningFailed, Reason: reason, Message: message}
}

// Plan returns the change that a rule asks for, or else the NIC's outcome. Both
// are nil if the rule asks for nothing. VFs that others made are adopted as they are.
func Plan(nic inventory.NIC, rule v1alpha1.NICRule, uplinks sets.Set[string]) (*Change, *v1alpha1.Provisioning) {
	if rule.NumVFs == nil && rule.MTU == 0 {
		return nil, nil
	}
	change := &Change{PF: nic.Address, InfiniBand: nic.LinkLayer == v1alpha1.LinkLayerInfiniBand}
	outcome := &v1alpha1.Provisioning{State: v1alpha1.ProvisioningApplied}
	ports := slices.DeleteFunc(nic.Ports(), func(p inventory.Port) bool { return p.Netdev == nil })
	if len(ports) == 0 {
		return nil, failed("NoNetdev", "it has no interface, through which VFs and the MTU are set: on InfiniBand, load ib_ipoib")
	}
	netdev := ports[0].Netdev
	change.Netdev = netdev.Name
	if int(rule.MTU) > netdev.MTU {
		change.MTU = int(rule.MTU)
	} else if rule.MTU != 0 && int(rule.MTU) < netdev.MTU {
		outcome.Reason, outcome.Message = "MTUKept", fmt.Sprintf("its MTU of %d is never lowered; pods get %d", netdev.MTU, rule.MTU)
	}
	if rule.NumVFs != nil {
		change.planVFs(nic, int(*rule.NumVFs))
	}
	if change.MTU == 0 && !change.Recreate && len(change.Identify) == 0 {
		return nil, settled(nic, outcome)
	}
	if refusal := change.refusal(nic, uplinks); refusal != nil {
		return nil, refusal
	}
	return change, nil
}

func (c *Change) planVFs(nic inventory.NIC, wanted int) {
	c.Recreate, c.VFs = wanted != len(nic.VFs), wanted
	for i := range wanted {
		if c.Recreate || slices.ContainsFunc(nic.VFs[i].RDMADevices, func(d inventory.RDMADevice) bool { return d.NoGUID }) {
			c.Identify = append(c.Identify, i)
		}
	}
}

// settled tells a NIC that is done from one whose InfiniBand VFs the fabric has yet to accept.
func settled(nic inventory.NIC, outcome *v1alpha1.Provisioning) *v1alpha1.Provisioning {
	for _, vf := range nic.VFs {
		if nic.LinkLayer == v1alpha1.LinkLayerInfiniBand && len(vf.RDMADevices) > 0 && !vf.Up() {
			return &v1alpha1.Provisioning{
				State: v1alpha1.ProvisioningWaiting, Reason: "WaitingForSubnetManager",
				Message: fmt.Sprintf("the port of VF %s is not active: check that a subnet manager runs, with virtualisation on", vf.Address),
			}
		}
	}
	return outcome
}

func (c *Change) refusal(nic inventory.NIC, uplinks sets.Set[string]) *v1alpha1.Provisioning {
	switch {
	case c.Recreate && nic.MaxVFs == 0:
		return failed("SRIOVDisabled", "its firmware has SR-IOV off, or it has none: turn it on in the NIC's firmware and in the BIOS")
	case c.Recreate && c.VFs > nic.MaxVFs:
		return failed("TooManyVFs", fmt.Sprintf("numVFs is %d and its firmware allows %d: lower the one or raise the other", c.VFs, nic.MaxVFs))
	case uplinks.Has(c.Netdev) || nic.Bond() != "":
		return failed("Uplink", c.Netdev+" is bonded or carries the node's own traffic, and is never reconfigured: set its VFs and MTU on the host")
	}
	for i, vf := range nic.VFs {
		names := vf.NetdevNames()
		touched := c.Recreate || slices.Contains(c.Identify, i)
		if touched && (slices.ContainsFunc(names, uplinks.Has) || vf.Driver != "" && len(names) == 0) {
			return failed("VFInUse", fmt.Sprintf("VF %s is used by the host or by other software: release it", vf.Address))
		}
	}
	return nil
}

// Identity returns a VF's MAC (6 bytes) or GUID (8), which is the same each time
// that it is created. It is locally administered, and not a multicast address.
func Identity(node string, pf inventory.Address, index, size int) net.HardwareAddr {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", node, pf, index))
	sum[0] = sum[0]&^0x01 | 0x02
	return sum[:size]
}
