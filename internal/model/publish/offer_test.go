package publish_test

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/model/policy"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/pkg/inventory"
)

func nodeOf(t *testing.T, sysfs machine.Sysfs, rules ...v1alpha1.NICRule) publish.Input {
	t.Helper()
	merged, err := policy.ForNode([]v1alpha1.RDMANodePolicy{{ObjectMeta: named("test"), Spec: v1alpha1.RDMANodePolicySpec{NICs: rules}}}, nil)
	testenv.Check(t, err)
	return publish.Input{Inventory: testenv.Scan(t, sysfs), Policy: merged, Settings: publish.Settings{SharedSlots: 2, HostSlots: 1}}
}

// oneRail has a GPU and a RoCE NIC, ens0 at 0000:04:00.0, on one switch.
func oneRail(vfs int) machine.Machine {
	slots := machine.NewRoot(0, 0, 0).Switch(2)
	return machine.Machine{
		GPUs: []machine.Card{slots[0].Card("10de", "2330")},
		NICs: []machine.NICSpec{{Card: slots[1].Card("15b3", "1021"), LinkLayer: v1alpha1.LinkLayerRoCE, RateGbps: 400, VFs: vfs}},
	}
}

const (
	theGPU = "0000:03:00.0"
	theNIC = "0000:04:00.0"
)

// summary describes each device by its type, and by the mode and function of each member.
func summary(devices []dradevice.Device) []string {
	var lines []string
	for _, device := range devices {
		line := string(device.Type)
		for _, member := range device.Members {
			line += " " + string(member.Mode) + " " + string(member.Function.Address)
		}
		lines = append(lines, line)
	}
	return lines
}

// wholeNIC is the summary of a node with one GPU whose NIC is Exclusive. The NIC is offered in all three ways.
func wholeNIC(address string) []string {
	return []string{"pair Exclusive " + address, "plain Exclusive " + address, "node Exclusive " + address}
}

func reasons(withheld []v1alpha1.Withheld) map[string]string {
	all := map[string]string{}
	for _, w := range withheld {
		all[w.Device] = w.Reason
	}
	return all
}

func pairsByName(offer *publish.Offer) map[string]dradevice.Device {
	pairs := map[string]dradevice.Device{}
	for _, device := range offer.Devices {
		if device.Pair != nil {
			pairs[device.Name] = device
		}
	}
	return pairs
}

func TestWhatEachModePublishes(t *testing.T) {
	const shared, host = "Shared " + theNIC, "host Shared " + theNIC
	for _, c := range []struct {
		name string
		vfs  int
		rule v1alpha1.NICRule
		want []string
	}{
		{"VFs by default", 2, v1alpha1.NICRule{}, []string{"pair VF 0000:04:01.0", "plain VF 0000:04:01.1", host, "node VF 0000:04:01.0"}},
		{"Shared by default", 0, v1alpha1.NICRule{}, []string{"pair " + shared, "plain " + shared, "plain " + shared, host, "node " + shared}},
		{"Shared in spite of VFs", 2, v1alpha1.NICRule{Mode: "Shared", Shares: new(int32(0))}, []string{"pair " + shared, host, "node " + shared}},
		{"Exclusive", 2, v1alpha1.NICRule{Mode: "Exclusive"}, wholeNIC(theNIC)},
		{"storage", 0, v1alpha1.NICRule{Mode: "Exclusive", Role: "Storage"}, []string{"plain Exclusive " + theNIC}},
		{"the host's", 2, v1alpha1.NICRule{Role: "Host"}, nil},
	} {
		testenv.Equal(t, c.name, c.want, summary(publish.NewOffer(nodeOf(t, oneRail(c.vfs).Sysfs(), c.rule)).Devices))
	}
}

func TestADeadLinkWithdrawsThatGPUsPairAndChangesNoOther(t *testing.T) {
	for _, m := range machine.BuiltIn() {
		for _, vfs := range []int{0, 2} {
			found := testenv.Scan(t, m.WithVFs(vfs).Sysfs())
			healthy := publish.NewOffer(publish.Input{Inventory: found})
			for _, nic := range found.NICs {
				want := pairsByName(healthy)
				maps.DeleteFunc(want, func(_ string, d dradevice.Device) bool {
					return slices.ContainsFunc(d.Members, func(member dradevice.Member) bool { return member.PF == nic.Address })
				})
				port := &nic.RDMADevices[0].Ports[0]
				up := *port
				port.Active, port.RateMbps = false, 0
				offer := publish.NewOffer(publish.Input{Inventory: found})
				*port = up

				testenv.Equal(t, m.Name+" without "+string(nic.Address), want, pairsByName(offer))
				testenv.Equal(t, "reason", "LinkDown", reasons(offer.Withheld)[string(nic.Address)])
			}
		}
	}
}

func TestWhatIsWithheldAndWhy(t *testing.T) {
	exclusive, vfMode := v1alpha1.NICRule{Mode: "Exclusive"}, v1alpha1.NICRule{Mode: "VF"}
	withItsGPU := func(reason string) map[string]string { return map[string]string{theNIC: reason, theGPU: "NICWithheld"} }
	type edit = func(machine.Sysfs, []*machine.Function)
	bond := func(s machine.Sysfs, f []*machine.Function) { s.Enslave(f[0], "bond0", "bond") }
	confine := func(s machine.Sysfs, _ []*machine.Function) { s.Write("module/ib_core/parameters/netns_mode", "N") }
	for _, c := range []struct {
		name   string
		vfs    int
		rule   v1alpha1.NICRule
		uplink string
		edit   edit
		want   map[string]string
	}{
		{name: "the uplink is not moved", rule: exclusive, uplink: "ens0", want: withItsGPU("Uplink")},
		{name: "the uplink may be shared", uplink: "ens0"},
		{name: "the uplink's VFs may be moved", vfs: 2, uplink: "ens0"},
		{name: "a VF that is the uplink stays", vfs: 2, uplink: "ens0v0", want: map[string]string{"0000:04:01.0": "Uplink"}},
		{name: "so does its PF", vfs: 2, rule: exclusive, uplink: "ens0v0", want: withItsGPU("Uplink")},
		{name: "a bond is not moved", rule: exclusive, edit: bond, want: withItsGPU("Bonded")},
		{name: "nor are its VFs", vfs: 2, rule: vfMode, edit: bond, want: withItsGPU("Bonded")},
		{name: "a bond is shared by default", vfs: 2, edit: bond},
		{name: "a bridge port has no macvlan", edit: func(s machine.Sysfs, f []*machine.Function) { s.Enslave(f[0], "br0", "bridge") },
			want: withItsGPU("Enslaved")},
		{name: "a VRF's has", edit: func(s machine.Sysfs, f []*machine.Function) { s.Enslave(f[0], "red", "vrf") }},
		{name: "VF mode without VFs", rule: vfMode, want: withItsGPU("NoVFs")},
		{name: "RoCE without a netdev", edit: func(s machine.Sysfs, f []*machine.Function) { s.Remove(path.Join(f[0].Dir(), "net")) },
			want: withItsGPU("NoNetdev")},
		{
			name: "a VF that other software took", vfs: 2, want: map[string]string{"0000:04:01.1": "NoNetdev"},
			edit: func(s machine.Sysfs, f []*machine.Function) { s.Remove(path.Join(f[2].Dir(), "net")) },
		},
		{
			name: "the only VF is unbound", vfs: 1, want: map[string]string{"0000:04:01.0": "NoRDMADevice", theGPU: "TooFewVFs"},
			edit: func(s machine.Sysfs, f []*machine.Function) { s.Unbind(f[1]) },
		},
		{
			name: "a RoCE VF is down until it is used", vfs: 1,
			edit: func(s machine.Sysfs, f []*machine.Function) { s.Write(path.Join(f[1].PortDir(), "state"), "1: DOWN") },
		},
		{name: "Shared in exclusive netns mode", edit: confine, want: withItsGPU("ExclusiveNetnsMode")},
		{name: "a VF in exclusive netns mode", vfs: 1, edit: confine},
		{name: "a whole NIC in exclusive netns mode", rule: exclusive, edit: confine},
	} {
		m := oneRail(c.vfs)
		sysfs := m.Sysfs()
		if c.edit != nil {
			c.edit(sysfs, m.Functions())
		}
		node := nodeOf(t, sysfs, c.rule)
		node.Uplinks = sets.New(c.uplink)
		offer := publish.NewOffer(node)
		testenv.Equal(t, c.name, c.want, reasons(offer.Withheld))
		testenv.Equal(t, c.name+": has a pair", c.want[theGPU] == "", len(pairsByName(offer)) == 1)
		for _, device := range offer.Devices {
			if address := string(device.Members[0].Function.Address); c.want[address] != "" && device.Type != dradevice.TypeHost {
				t.Errorf("%s: %s is withheld, and published as %s", c.name, address, device.Name)
			}
		}
	}
}

func TestAVFWithoutAGUIDIsToldFromOneThatWaitsForTheSubnetManager(t *testing.T) {
	m := oneRail(3)
	m.NICs[0].LinkLayer = v1alpha1.LinkLayerInfiniBand
	sysfs, f := m.Sysfs(), m.Functions()
	sysfs.Write(path.Join(f[2].Dir(), "infiniband", f[2].RDMA, "node_guid"), "0000:0000:0000:0000")
	sysfs.Write(path.Join(f[2].PortDir(), "state"), "1: DOWN")
	sysfs.Write(path.Join(f[3].PortDir(), "state"), "1: DOWN")
	testenv.Equal(t, "reasons", map[string]string{"0000:04:01.1": "NoGUID", "0000:04:01.2": "WaitingForSubnetManager"},
		reasons(publish.NewOffer(nodeOf(t, sysfs)).Withheld))
	sysfs.Write(path.Join(f[0].PortDir(), "state"), "2: INIT")
	testenv.Equal(t, "the NIC's reason", "WaitingForSubnetManager", reasons(publish.NewOffer(nodeOf(t, sysfs)).Withheld)[theNIC])
}

func TestAPlainEthernetNICIsPublishedOnlyWithSoftRoCE(t *testing.T) {
	m := oneRail(0)
	m.NICs[0].Vendor = "8086"
	sysfs, f := m.Sysfs(), m.Functions()[0]
	sysfs.Unbind(f)
	sysfs.Write(path.Join(f.Dir(), "net/ens0/carrier"), "1")
	testenv.Equal(t, "without the option", nil, summary(publish.NewOffer(nodeOf(t, sysfs, v1alpha1.NICRule{Mode: "Exclusive"})).Devices))
	node := nodeOf(t, sysfs, v1alpha1.NICRule{Mode: "Exclusive", SoftRoCE: true})
	testenv.Equal(t, "with it", wholeNIC(theNIC), summary(publish.NewOffer(node).Devices))
	node.SoftRoCEUnavailable = "no NRI"
	testenv.Equal(t, "on a node that lacks something",
		v1alpha1.Withheld{Device: theNIC, Reason: "SoftRoCEUnavailable", Message: "no NRI"}, publish.NewOffer(node).Withheld[0])
}

func TestATicketTellsNothingOfItsGPUAndEveryDeviceHasTheNodesPlace(t *testing.T) {
	m := oneRail(0)
	sysfs := m.Sysfs()
	sysfs.Write(path.Join(m.NICs[0].Dir(), "infiniband_verbs/uverbs0/abi_version"), "6")
	node := nodeOf(t, sysfs)
	node.Policy.GPUSource, node.Policy.Locality = v1alpha1.GPUSourceDevicePlugin, policy.Locality{Block: "b", Island: "i"}
	devices := publish.NewOffer(node).Devices
	testenv.Equal(t, "a ticket's attributes", []resourceapi.QualifiedName{"block", "island", "linkLayer", "mode", "role", "type"},
		slices.Sorted(maps.Keys(devices[0].Attributes())))
	plain := devices[2].Attributes()
	testenv.Equal(t, "a plain device's", "i mlx5_core 6",
		fmt.Sprint(*plain["island"].StringValue, " ", *plain["driver"].StringValue, " ", *plain["abiVersion"].IntValue))
}

func TestHostSlotsStayAheadOfTheirUse(t *testing.T) {
	node := nodeOf(t, oneRail(1).Sysfs())
	node.Settings = publish.DefaultSettings()
	for claims, want := range map[int]int{0: 4, 1: 4, 2: 8, 110: 256} {
		node.HostClaims = claims
		slots := slices.DeleteFunc(publish.NewOffer(node).Devices, func(d dradevice.Device) bool { return d.Type != dradevice.TypeHost })
		testenv.Equal(t, fmt.Sprint("slots with ", claims, " in use"), want, len(slots))
	}
}

func TestANICThatServesSeveralGPUsIsNotExclusive(t *testing.T) {
	offer := publish.NewOffer(nodeOf(t, testenv.Machine(t, "p4d").Sysfs(), v1alpha1.NICRule{Mode: "Exclusive"}))
	testenv.Equal(t, "devices", nil, offer.Devices)
	testenv.Equal(t, "reason", "SeveralGPUs", reasons(offer.Withheld)["0000:10:01.0"])
}

func TestAGPUWhoseVFIsUnusableTakesASpareAndTheOtherKeepsItsOwn(t *testing.T) {
	m := testenv.Machine(t, "dgx-2").WithVFs(3)
	sysfs := m.Sysfs()
	sysfs.Unbind(m.Functions()[len(m.NICs)])
	devices := publish.NewOffer(nodeOf(t, sysfs)).Devices
	testenv.Equal(t, "first pairs", []string{"pair VF 0000:26:01.2", "pair VF 0000:26:01.1"}, summary(devices[:2]))
}

func TestOnlySelectedNICsKeepTheirPlaceInTheWholeMachine(t *testing.T) {
	node := nodeOf(t, testenv.Machine(t, "mi300x").Sysfs(), v1alpha1.NICRule{Selector: v1alpha1.NICSelector{PFNames: []string{"ens5"}}})
	node.Settings.OnlySelected = true
	offer := publish.NewOffer(node)
	const nic = "Shared 0000:a3:00.0"
	testenv.Equal(t, "devices", []string{"pair " + nic, "plain " + nic, "plain " + nic, "host " + nic}, summary(offer.Devices))
	testenv.Equal(t, "index and rail", []int{5, 5}, []int{offer.Devices[0].Pair.Index, offer.Devices[0].Members[0].Rail})
	testenv.Equal(t, "reason", "NotSelected", reasons(offer.Withheld)["0000:03:00.0"])
}

func TestAGPUAsNearToRoCEAsToInfiniBandHasAPairOfEach(t *testing.T) {
	slots := machine.NewRoot(0, 0, 0).Switch(3)
	m := machine.Machine{GPUs: []machine.Card{slots[0].Card("10de", "2330")}, NICs: []machine.NICSpec{
		{Card: slots[1].Card("15b3", "1021"), LinkLayer: v1alpha1.LinkLayerRoCE},
		{Card: slots[2].Card("15b3", "1021"), LinkLayer: v1alpha1.LinkLayerInfiniBand},
	}}
	offer := publish.NewOffer(nodeOf(t, m.Sysfs(), v1alpha1.NICRule{Role: "Compute", Mode: "Exclusive"}))
	testenv.Equal(t, "devices", []string{
		"pair Exclusive 0000:04:00.0", "pair Exclusive 0000:05:00.0", "plain Exclusive 0000:04:00.0", "plain Exclusive 0000:05:00.0",
		"node Exclusive 0000:04:00.0", "node Exclusive 0000:05:00.0",
	}, summary(offer.Devices))
}

func TestANICThatUnbindsIsWithdrawnAndOneThatLoadsLateIsPublished(t *testing.T) {
	m := oneRail(0)
	unbound := m.Sysfs()
	unbound.Unbind(m.Functions()[0])
	before := publish.NewOffer(nodeOf(t, unbound))
	testenv.Equal(t, "before the driver loads", nil, before.Devices)

	node := nodeOf(t, m.Sysfs())
	node.Previous = before.Layout
	loaded := publish.NewOffer(node)
	testenv.Equal(t, "pairs once it has", 1, len(pairsByName(loaded)))

	node = nodeOf(t, unbound)
	node.Previous = loaded.Layout
	after := publish.NewOffer(node)
	testenv.Equal(t, "after it unbinds", nil, after.Devices)
	testenv.Equal(t, "reason", "Missing", reasons(after.Withheld)[theNIC])
}

func TestStatusShowsWhatWasFound(t *testing.T) {
	location := v1alpha1.Location{NUMANode: new(int32(0)), Root: "pci0000:00", Switches: []string{"0000:01:00.0"}}
	input := nodeOf(t, oneRail(2).Sysfs(), v1alpha1.NICRule{})
	input.Inventory.NICs[0].RDMADevices[0].Firmware = "28.43.1014"
	testenv.Equal(t, "status", v1alpha1.RDMANodeStatus{
		NetnsMode: string(inventory.NetnsShared),
		Policies:  []string{"test"},
		// A plugin and a controller of different releases must give a spec the same name.
		Revisions: []v1alpha1.AppliedRevision{{Policy: "test", Revision: "942ee0ca2b98c861"}},
		GPUs: []v1alpha1.GPUStatus{{PCIAddress: theGPU, Distance: "PIX", Paired: []string{theNIC}, Nearest: []string{theNIC},
			NearestDistance: "PIX", Location: location}},
		NICs: []v1alpha1.NICStatus{{
			PCIAddress: theNIC, RDMADevices: []string{"mlx5_0"}, Netdevs: []string{"ens0"}, LinkLayer: "RoCE", Up: true, RateMbps: 400_000,
			Role: "Compute", Mode: "VF", Rail: new(int32(0)), VFs: 2, Policy: "test", Rule: new(int32(0)), Location: location,
			Vendor: "15b3", Device: "1021", Firmware: "28.43.1014",
		}},
	}, publish.NewOffer(input).Status())
}
