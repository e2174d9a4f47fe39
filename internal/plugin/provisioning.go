//go:build linux

package plugin

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/provision"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
)

// provisionRetry is the wait before a change is tried again. Each try takes the NIC out of service.
const provisionRetry = 10 * time.Minute

// provisioning takes NICs out of service, and changes each once it is idle.
type provisioning struct {
	apply func(context.Context, provision.Change) error

	// pending and outcomes are this round's.
	pending  []provision.Change
	outcomes map[string]*v1alpha1.Provisioning
	tried    map[inventory.Address]attempt
}

// attempt is the last change that was made to a NIC.
type attempt struct {
	rule v1alpha1.NICRule
	at   time.Time
	err  error
}

// plan returns the NICs that must take no new claims.
func (p *provisioning) plan(node publish.Node) sets.Set[inventory.Address] {
	changing := sets.New[inventory.Address]()
	p.pending, p.outcomes = nil, map[string]*v1alpha1.Provisioning{}
	for _, nic := range node.Policy.WithSoftRoCE(node.Inventory).NICs {
		rule := node.Policy.Rule(nic).NICRule
		change, outcome := provision.Plan(nic, rule, node.Uplinks)
		last, wasTried := p.tried[nic.Address]
		switch {
		case change == nil:
			delete(p.tried, nic.Address)
		case wasTried && reflect.DeepEqual(last.rule, rule) && time.Since(last.at) < provisionRetry:
			outcome = last.failure()
		default:
			changing.Insert(nic.Address)
			p.pending, p.tried[nic.Address] = append(p.pending, *change), attempt{rule: rule}
			outcome = &v1alpha1.Provisioning{
				State: v1alpha1.ProvisioningWaiting, Reason: "WaitingForClaims", Message: "it takes no new claims, and is changed once none is allocated on it",
			}
		}
		p.outcomes[string(nic.Address)] = outcome
	}
	return changing
}

// failure explains why a NIC still needs the change that was made to it.
func (a attempt) failure() *v1alpha1.Provisioning {
	if a.err != nil {
		return &v1alpha1.Provisioning{State: v1alpha1.ProvisioningFailed, Reason: "ChangeFailed", Message: a.err.Error()}
	}
	return &v1alpha1.Provisioning{
		State: v1alpha1.ProvisioningFailed, Reason: "NotApplied",
		Message: "its driver accepted the change, and its MTU, VFs or their GUIDs are still not as asked: see the kernel's log",
	}
}

// inTheWay names the ledger's devices that a change would break. A host device uses no VF.
func inTheWay(ledger publish.Ledger, change provision.Change) []string {
	var names []string
	for name, device := range ledger {
		for _, member := range device.Members {
			if member.PF == change.PF && device.Type != publish.TypeHost {
				names = append(names, name)
			}
		}
	}
	return names
}

// applyOne changes one idle NIC, so that a round stays short, and returns its address, or "".
func (p *provisioning) applyOne(ctx context.Context, ledger publish.Ledger) inventory.Address {
	for _, change := range p.pending {
		if len(inTheWay(ledger, change)) > 0 {
			continue
		}
		klog.FromContext(ctx).Info("Provisioning", "pf", change.PF, "vfs", change.VFs, "mtu", change.MTU)
		err := p.apply(ctx, change)
		p.tried[change.PF] = attempt{rule: p.tried[change.PF].rule, at: time.Now(), err: err}
		return change.PF
	}
	return ""
}
