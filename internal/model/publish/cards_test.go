package publish_test

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/health"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/testenv"
)

const secondPort = "0000:04:00.1"

// twoPorts returns the machine of oneRail with a second PF on the card.
func twoPorts(vfs int) machine.Machine {
	m := oneRail(vfs)
	second := m.NICs[0]
	second.Path = strings.TrimSuffix(second.Path, "0") + "1"
	m.NICs = append(m.NICs, second)
	return m
}

func messageOf(offer *publish.Offer, device string) string {
	for _, w := range offer.Withheld {
		if w.Device == device {
			return w.Message
		}
	}
	return ""
}

// restarted returns the offer that a node makes after a restart, with the hardware that the plugin stored from an earlier offer.
func restarted(t *testing.T, before *publish.Offer, node publish.Input) *publish.Offer {
	t.Helper()
	text, err := json.Marshal(publish.HardwareOf(before.Layout))
	testenv.Check(t, err)
	var stored publish.Hardware
	testenv.Check(t, json.Unmarshal(text, &stored))
	node.Previous = stored.Layout()
	return publish.NewOffer(node)
}

func TestASwitchdevNICIsOfferedOnlyThroughItsVFs(t *testing.T) {
	for _, joined := range []machine.ESwitch{machine.SeparateESwitches, machine.VFLAG, machine.MultiportESwitch} {
		m := twoPorts(2)
		sysfs, f := m.Sysfs(), m.Functions()
		sysfs.Switchdev(joined, 8, f[0], f[1])
		if joined != machine.VFLAG {
			sysfs.Enslave(f[0], "ovs-system", "")
		}
		offer := publish.NewOffer(nodeOf(t, sysfs))
		testenv.Equal(t, "withheld", nil, offer.Withheld)
		testenv.Equal(t, "devices", []string{
			"pair VF 0000:04:01.0 VF 0000:04:05.0", "plain VF 0000:04:01.1", "plain VF 0000:04:05.1", "node VF 0000:04:01.0 VF 0000:04:05.0",
		}, summary(offer.Devices))
		testenv.Equal(t, "the second VF's PF", "ens1", offer.Devices[0].Members[1].PFName)

		for _, mode := range []v1alpha1.Mode{"Shared", "Exclusive"} {
			offer = publish.NewOffer(nodeOf(t, sysfs, v1alpha1.NICRule{Mode: mode}))
			testenv.Equal(t, "devices in mode "+string(mode), nil, offer.Devices)
			testenv.Mentions(t, messageOf(offer, secondPort), "switchdev", "set mode VF")
		}
	}

	m := oneRail(0)
	sysfs := m.Sysfs()
	sysfs.Switchdev(machine.SeparateESwitches, 8, m.Functions()[0])
	testenv.Mentions(t, messageOf(publish.NewOffer(nodeOf(t, sysfs)), theNIC), "switchdev", "numVFs")
}

func TestAFunctionWithRoCEOffIsInNoDevice(t *testing.T) {
	m := oneRail(2)
	sysfs, f := m.Sysfs(), m.Functions()
	sysfs.TurnOffRoCE(f[0])
	for _, mode := range []v1alpha1.Mode{"Shared", "Exclusive"} {
		offer := publish.NewOffer(nodeOf(t, sysfs, v1alpha1.NICRule{Mode: mode}))
		testenv.Equal(t, "devices in mode "+string(mode), nil, offer.Devices)
		testenv.Mentions(t, messageOf(offer, theNIC), "RoCE is off", "enable_roce")
	}

	sysfs.TurnOffRoCE(f[1])
	offer := publish.NewOffer(nodeOf(t, sysfs))
	testenv.Equal(t, "devices in mode VF", []string{"pair VF 0000:04:01.1", "node VF 0000:04:01.1"}, summary(offer.Devices))
	testenv.Equal(t, "reasons", map[string]string{"0000:04:01.0": "NoRoCE"}, reasons(offer.Withheld))
}

func TestIWARPServesOnlyTheHostDevice(t *testing.T) {
	for _, vfs := range []int{0, 2} {
		m := oneRail(vfs)
		m.NICs[0].LinkLayer = v1alpha1.LinkLayerIWARP
		offer := publish.NewOffer(nodeOf(t, m.Sysfs()))
		testenv.Equal(t, "devices", []string{"host Shared " + theNIC}, summary(offer.Devices))
		testenv.Mentions(t, messageOf(offer, theNIC), "rdma-hca")
	}
}

func TestABondInABridgeIsWithheld(t *testing.T) {
	for master, want := range map[string]struct {
		kind, reason string
		devices      int
	}{"br0": {"bridge", "Enslaved", 1}, "ovs-system": {"", "Enslaved", 0}, "red": {"vrf", "", 5}} {
		m := oneRail(0)
		sysfs := m.Sysfs()
		sysfs.Enslave(m.Functions()[0], "bond0", "bond")
		sysfs.Write(path.Join("devices/virtual/net", master, "uevent"), "DEVTYPE="+want.kind)
		sysfs.Link("devices/virtual/net/bond0/master", path.Join("devices/virtual/net", master))
		node := nodeOf(t, sysfs)
		offer := publish.NewOffer(node)
		testenv.Equal(t, master, want.reason, reasons(offer.Withheld)[theNIC])
		testenv.Equal(t, master+": devices", want.devices, len(offer.Devices))
		if want.reason == "" {
			continue
		}
		testenv.Mentions(t, messageOf(offer, theNIC), "bond0 is a port of "+master)
		node.Uplinks = sets.New(master)
		testenv.Mentions(t, messageOf(publish.NewOffer(node), theNIC), "node's own traffic", "leave it as it is")
	}
}

func TestAnInterfaceThatIsAdministrativelyDownIsNamed(t *testing.T) {
	m := oneRail(0)
	m.NICs[0].Down = true
	sysfs := m.Sysfs()
	testenv.Mentions(t, messageOf(publish.NewOffer(nodeOf(t, sysfs)), theNIC), "cable")

	sysfs.Write(path.Join(m.Functions()[0].NetDir(), "flags"), "0x1002")
	node := nodeOf(t, sysfs)
	testenv.Mentions(t, messageOf(publish.NewOffer(node), theNIC), "administratively down", "ip link set ens0 up")
	node.Faults = health.Faults{theNIC: {Reason: v1alpha1.ReasonLinkDown, Message: "no port is active"}}
	testenv.Mentions(t, messageOf(publish.NewOffer(node), theNIC), "ip link set ens0 up")
}

func TestAVFThatNeverGotAnInterfaceIsToldFromOneThatWasMoved(t *testing.T) {
	m := oneRail(2)
	sysfs, f := m.Sysfs(), m.Functions()
	sysfs.Remove(path.Join(f[1].Dir(), "net"))
	sysfs.MoveNetdevAway(f[2])
	offer := publish.NewOffer(nodeOf(t, sysfs))
	testenv.Mentions(t, messageOf(offer, string(f[1].Address())), "has made no network interface", "kernel's log")
	testenv.Mentions(t, messageOf(offer, string(f[2].Address())), "other software")
}

func TestAFunctionWithTwoPortsIsPublishedWhileEitherIsUp(t *testing.T) {
	m := oneRail(0)
	m.NICs[0].LinkLayer, m.NICs[0].Down = v1alpha1.LinkLayerInfiniBand, true
	sysfs, f := m.Sysfs(), m.Functions()[0]
	second := path.Join(f.RDMADir(), "ports/2")
	sysfs.Write(path.Join(second, "link_layer"), "InfiniBand")
	sysfs.Write(path.Join(second, "state"), "4: ACTIVE")
	sysfs.Write(path.Join(second, "rate"), "56 Gb/sec (4X FDR)")
	sysfs.Write(path.Join(f.Dir(), "net/ibs0d1/dev_port"), "1")

	offer := publish.NewOffer(nodeOf(t, sysfs, v1alpha1.NICRule{Mode: "Exclusive"}))
	testenv.Equal(t, "devices", wholeNIC(theNIC), summary(offer.Devices))
	status := offer.Status().NICs[0]
	testenv.Equal(t, "interfaces", []string{"ibs0", "ibs0d1"}, status.Netdevs)
	testenv.Equal(t, "rate", 56_000, status.RateMbps)

	sysfs.Write(path.Join(second, "state"), "1: DOWN")
	testenv.Equal(t, "with both down", v1alpha1.ReasonLinkDown, reasons(publish.NewOffer(nodeOf(t, sysfs)).Withheld)[theNIC])
}

func TestAPortWithoutACableCostsNoGPU(t *testing.T) {
	m := twoPorts(0)
	m.NICs[1].Down = true
	for _, rule := range []v1alpha1.NICRule{{Shares: new(int32)}, {Shares: new(int32), Role: "Compute"}} {
		node := nodeOf(t, m.Sysfs(), rule)
		node.Settings.Taints = true
		offer := publish.NewOffer(node)
		testenv.Equal(t, "devices", []string{"pair Shared " + theNIC, "host Shared " + theNIC, "node Shared " + theNIC}, summary(offer.Devices))
		testenv.Equal(t, "reasons", map[string]string{secondPort: "NotCabled"}, reasons(offer.Withheld))
	}

	// The monitor shows such a port as down, although it has a cable.
	node := nodeOf(t, m.Sysfs())
	node.Faults = health.Faults{secondPort: {Reason: v1alpha1.ReasonWaitingForSubnetManager}}
	testenv.Equal(t, "reasons without a subnet manager",
		map[string]string{secondPort: v1alpha1.ReasonWaitingForSubnetManager, theGPU: "NICWithheld"}, reasons(publish.NewOffer(node).Withheld))
}

func TestWhatIsStoredKeepsNoGuess(t *testing.T) {
	m := twoPorts(0)
	lit := publish.NewOffer(nodeOf(t, m.Sysfs()))
	for _, dark := range [][]int{{1}, {0, 1}} {
		first := twoPorts(0)
		for _, i := range dark {
			first.NICs[i].Down = true
		}
		guess := publish.NewOffer(nodeOf(t, first.Sysfs()))
		testenv.Equal(t, "the stored rate of a dark port", 0, publish.HardwareOf(guess.Layout).NICs[1].RateMbps)
		testenv.Equal(t, "devices once all is up", lit.Devices, restarted(t, guess, nodeOf(t, m.Sysfs())).Devices)
	}

	m.NICs[1].Down = true
	testenv.Equal(t, "a port that has had a link", v1alpha1.ReasonLinkDown,
		reasons(restarted(t, lit, nodeOf(t, m.Sysfs())).Withheld)[secondPort])
	m.NICs[1].Down, m.NICs[1].RateGbps = false, 100
	slow := restarted(t, restarted(t, lit, nodeOf(t, m.Sysfs())), nodeOf(t, m.Sysfs()))
	testenv.Equal(t, "a port that has been faster", v1alpha1.RoleCompute, slow.Layout.NICs[1].Role)
}

func TestAnUplinkThatDropsOffTheBusBecomesNoRail(t *testing.T) {
	m := twoPorts(0)
	node := nodeOf(t, m.Sysfs())
	node.Uplinks = sets.New("ens1")
	before := publish.NewOffer(node)
	after := restarted(t, before, nodeOf(t, oneRail(0).Sysfs()))
	testenv.Equal(t, "pairs", pairsByName(before), pairsByName(after))
	testenv.Equal(t, "number of pairs", 1, len(pairsByName(after)))
}

// Each GPU shares a switch with the DMA function of one card, and the cards' PFs are in the opposite order.
func TestANICIsPlacedWhereItsDMAFunctionIs(t *testing.T) {
	var m machine.Machine
	var dma []machine.Card
	for i := range 2 {
		m.NICs = append(m.NICs, machine.NICSpec{Card: machine.NewRoot(i, 0, 0).Card("15b3", "1023"),
			LinkLayer: v1alpha1.LinkLayerInfiniBand, RateGbps: 800})
		slots := machine.NewRoot(8+i, 0, 0).Switch(2)
		dma = append(dma, slots[0].Card("15b3", "2100"))
		m.GPUs = append(m.GPUs, slots[1].Switch(1)[0].Card("10de", "31c2"))
	}
	slices.Reverse(dma)
	sysfs := m.Sysfs()
	for i, nic := range m.NICs {
		sysfs.AddDataDirect(nic.Card, dma[i])
	}
	whole := publish.NewOffer(nodeOf(t, sysfs))
	sysfs.Unbind(m.Functions()[0])
	for _, offer := range []*publish.Offer{whole, restarted(t, whole, nodeOf(t, sysfs))} {
		for i, gpu := range offer.Status().GPUs {
			testenv.Equal(t, "paired", []string{string(m.NICs[1-i].Address())}, gpu.Paired)
			testenv.Equal(t, "distance", v1alpha1.DistancePXB, gpu.Distance)
		}
	}
}

func TestWithdrawingDevicesMovesNoOtherToAnotherSlice(t *testing.T) {
	sliceOf := func(offer *publish.Offer) map[string]string {
		names := map[string]string{}
		for _, slice := range dradevice.Slices("node-0", offer.Devices) {
			for _, device := range slice.Spec.Devices {
				if !strings.HasPrefix(device.Name, "host-") {
					names[device.Name] = slice.Name
				}
			}
		}
		return names
	}
	for _, vfs := range []int{0, 20} {
		m := testenv.Machine(t, "dgx-a100").WithVFs(vfs)
		rule, f := v1alpha1.NICRule{Shares: new(int32(70))}, m.Functions()
		whole := publish.NewOffer(nodeOf(t, m.Sysfs(), rule))
		before := sliceOf(whole)
		for name, withdraw := range map[string]func(machine.Sysfs){
			"a link":     func(s machine.Sysfs) { s.Write(path.Join(f[1].PortDir(), "state"), "1: DOWN") },
			"a NIC":      func(s machine.Sysfs) { s.Unbind(f[0]) },
			"a function": func(s machine.Sysfs) { s.Unbind(f[len(f)/4]) },
		} {
			sysfs := m.Sysfs()
			withdraw(sysfs)
			offer := restarted(t, whole, nodeOf(t, sysfs, rule))
			checkLimits(t, offer)
			after := sliceOf(offer)
			if len(after) >= len(before) {
				t.Errorf("losing %s withdrew no device", name)
			}
			for device, slice := range after {
				if was, existed := before[device]; existed && was != slice {
					t.Errorf("losing %s moved %s from %s to %s", name, device, was, slice)
				}
			}
		}
	}
}
