//go:build linux

package plugin

import (
	"context"
	"errors"
	"net"
	"path"
	"path/filepath"
	"testing"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/machine"
	"railyard.dev/railyard/internal/policy"
	"railyard.dev/railyard/internal/provision"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/pkg/inventory"
)

func TestANICIsChangedOnlyOnceIdleAndAFailureDoesNotLoop(t *testing.T) {
	m := machine.Machine{NICs: []machine.NIC{{Card: machine.NewRoot(0, 0, 0).Card("15b3", "1021"), LinkLayer: v1alpha1.LinkLayerRoCE, RateGbps: 400, VFs: 8}}}
	sysfs, pf := m.Sysfs(), string(m.NICs[0].Address())
	sysfs.Write(path.Join(m.NICs[0].Dir(), "sriov_totalvfs"), "16")
	node := publish.Node{Inventory: testenv.Scan(t, sysfs)}
	ledger, _ := publish.Ledger{}.Admit(publish.NewOffer(node).Devices)
	want := func(count int32) {
		var err error
		node.Policy, err = policy.ForNode([]v1alpha1.RDMANodePolicy{{Spec: v1alpha1.RDMANodePolicySpec{NICs: []v1alpha1.NICRule{{NumVFs: &count}}}}}, nil)
		testenv.Check(t, err)
	}
	var applied []int
	p := &provisioning{tried: map[inventory.Address]attempt{}, apply: func(_ context.Context, change provision.Change) error {
		applied = append(applied, change.VFs)
		return errors.New("out of MMIO space")
	}}
	round := func(stage string, ledger publish.Ledger, wantReason string, wantDevices int, wantApplied ...int) {
		node.Changing = p.plan(node)
		p.applyOne(t.Context(), ledger)
		testenv.Equal(t, stage+": reason", wantReason, p.outcomes[pf].Reason)
		testenv.Equal(t, stage+": devices and changes", append([]int{wantDevices}, wantApplied...), append([]int{len(publish.NewOffer(node).Devices)}, applied...))
	}
	want(16)
	round("in use", ledger, "WaitingForClaims", 0)
	round("idle", nil, "WaitingForClaims", 0, 16)
	round("after the failure", nil, "ChangeFailed", 8, 16)
	want(12)
	round("after an edit", nil, "WaitingForClaims", 0, 16, 12)
}

func TestSoftRoCESaysWhatItLacks(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	testenv.Mentions(t, softRoCELacksOn("6.12.0-1-amd64", socket), "needs Linux 7.1", "6.12.0")
	testenv.Mentions(t, softRoCELacksOn("7.3.4+deb13-amd64", socket), "needs NRI", socket)
	listener, err := net.Listen("unix", socket)
	testenv.Check(t, err)
	testenv.Equal(t, "what it lacks", "", softRoCELacksOn("7.3.4+deb13-amd64", socket))
	testenv.Check(t, listener.Close())
}
