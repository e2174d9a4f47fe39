//go:build linux

package prepare_test

import (
	"fmt"
	"path"
	"slices"
	"testing"
	"time"

	resourceapi "k8s.io/api/resource/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/diagnose/capture"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/health"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/model/policy"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/internal/testenv/figures"
	"railyard.dev/railyard/pkg/inventory"
)

// firmwareReads has the number of reads that would cost a firmware command, for each thing that a node does.
type firmwareReads struct {
	Scan int
	// The rest are for preparing a claim.
	Pair, PooledVF, Ticket int
}

var linkLayers = []v1alpha1.LinkLayer{v1alpha1.LinkLayerRoCE, v1alpha1.LinkLayerInfiniBand}

// eightNICs has 8 GPUs, each with a NIC of its own.
func eightNICs(layer v1alpha1.LinkLayer) machine.Machine {
	var m machine.Machine
	for i := range 8 {
		slots := machine.NewRoot(0, 0x20*i, 0).Switch(2)
		m.GPUs = append(m.GPUs, slots[0].Card("10de", "2330"))
		m.NICs = append(m.NICs, machine.NICSpec{Card: slots[1].Card("15b3", "1021"), LinkLayer: layer, RateGbps: 400})
	}
	return m
}

func countFirmwareReads(t testing.TB, layer v1alpha1.LinkLayer, vfs int) (reads firmwareReads) {
	t.Helper()
	m := eightNICs(layer).WithVFs(vfs)
	sysfs := m.Sysfs()
	for _, function := range m.Functions() {
		if function.PF != nil {
			// The interface of an idle VF is down.
			sysfs.Write(path.Join(function.NetDir(), "operstate"), "down")
		}
	}
	meter := testenv.NewFirmwareMeter(capture.InMemory(sysfs.MapFS))
	n := newNodeOf(t, eightNICs(layer))
	n.options.Sysfs = meter
	n.restart()

	input := publish.Input{Settings: publish.DefaultSettings()}
	input.Settings.MultiAllocatable = true
	scan := func() {
		found, _, err := n.Scan(t.Context())
		testenv.Check(t, err)
		input.Inventory = found
		health.NewMonitor(health.DefaultThresholds()).Observe(meter, input.Layout(), nil, time.Now())
	}
	// The plugin's first scan must read every VF.
	scan()
	reads.Scan = meter.During(scan)

	prepareFirst := func(matches func(dradevice.Device) bool) int {
		offer := publish.NewOffer(input)
		n.layout, n.devices = offer.Layout, offer.Devices
		n.gpus = map[string]map[string][]inventory.Address{"pod": {"main": {n.layout.GPUs[0].Address}}}
		c := claim("a", n.devices[slices.IndexFunc(n.devices, matches)].Name)
		c.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: "pod"}}
		count := meter.During(func() { n.prepare(c) })
		testenv.Check(t, n.Unprepare(t.Context(), c.UID))
		return count
	}
	reads.Pair = prepareFirst(func(d dradevice.Device) bool { return d.Type == dradevice.TypePair })
	reads.PooledVF = prepareFirst(func(d dradevice.Device) bool { return d.Pooled })
	input.Policy = policy.Merged{GPUSource: v1alpha1.GPUSourceDevicePlugin}
	reads.Ticket = prepareFirst(func(d dradevice.Device) bool { return d.Type == dradevice.TypeTicket })
	return reads
}

// createFirstLinks makes the interfaces that countFirmwareReads gives to claims.
func createFirstLinks(t testing.TB, layer v1alpha1.LinkLayer) {
	t.Helper()
	createLinks(t, machine.Machine{NICs: eightNICs(layer).NICs[:1]}.WithVFs(2))
}

func TestIdleVFsCostNoFirmwareCommands(t *testing.T) {
	for _, layer := range linkLayers {
		t.Run(string(layer), func(t *testing.T) {
			createFirstLinks(t, layer)
			testenv.Equal(t, "reads with 127 VFs on each NIC, beside those with 8", countFirmwareReads(t, layer, 8), countFirmwareReads(t, layer, 127))
		})
	}
}

func TestTheFirstAttachCostsNoFirmwareCommands(t *testing.T) {
	n := newNode(t)
	meter := testenv.NewFirmwareMeter(n.sysfs)
	n.options.Sysfs = meter
	n.restart()
	n.prepare(claim("a", n.pair("VF", "ens0"), n.pair("VF", "ens1")))
	testenv.Equal(t, "reads", 0, meter.During(func() { testenv.Check(t, n.attach("a", "pod", testenv.NewNetns(t))) }))
}

func TestAnInfiniBandPFIsAskedAboutAVFOnlyIfTheClaimSetsSomething(t *testing.T) {
	// The kernel refuses a request for so long a name, so a Prepare that asks the PF fails.
	const refusedName = "a-name-that-no-interface-can-have"
	prepareVF := func(layer v1alpha1.LinkLayer, fields string) error {
		n := newNodeOf(t, machine.Machine{NICs: eightNICs(layer).NICs[:1]}.WithVFs(2))
		vf := &n.devices[0]
		testenv.Equal(t, "the mode", v1alpha1.ModeVF, vf.Members[0].Mode)
		vf.Members[0].PFName = refusedName
		_, err := n.Prepare(t.Context(), withConfig(claim("a", vf.Name), resourceapi.AllocationConfigSourceClass, fields))
		return err
	}
	testenv.Check(t, prepareVF(v1alpha1.LinkLayerInfiniBand, `"devicesOnly": true`))
	testenv.Fails(t, prepareVF(v1alpha1.LinkLayerInfiniBand, `"devicesOnly": true, "linkState": "Enable"`), "read the VFs of "+refusedName)
	testenv.Fails(t, prepareVF(v1alpha1.LinkLayerRoCE, `"devicesOnly": true`), "read the VFs of "+refusedName)
}

func BenchmarkFirmwareReads(b *testing.B) {
	for _, layer := range linkLayers {
		for _, vfs := range []int{8, 127} {
			name := fmt.Sprint(string(layer), vfs)
			b.Run(name, func(b *testing.B) {
				createFirstLinks(b, layer)
				var reads firmwareReads
				for b.Loop() {
					reads = countFirmwareReads(b, layer, vfs)
				}
				b.ReportMetric(0, "ns/op")
				figures.Set{
					"firmwareReadsScan" + name:          float64(reads.Scan),
					"firmwareReadsPreparePair" + name:   float64(reads.Pair),
					"firmwareReadsPreparePooled" + name: float64(reads.PooledVF),
					"firmwareReadsPrepareTicket" + name: float64(reads.Ticket),
				}.Record(b)
			})
		}
	}
}

func TestScansStillSeeVFsGoDownAndComeBack(t *testing.T) {
	const vfs = 20
	n := newNodeOf(t, machine.Machine{NICs: eightNICs(v1alpha1.LinkLayerInfiniBand).NICs[:1]}.WithVFs(vfs))
	setState := func(state string, functions ...*machine.Function) {
		for _, function := range functions {
			n.sysfs.Write(path.Join(function.PortDir(), "state"), state)
		}
	}
	activeAfter := func(scans int) (active int) {
		for range scans {
			found, _, err := n.Scan(t.Context())
			testenv.Check(t, err)
			active = len(slices.DeleteFunc(found.NICs[0].VFs, func(vf inventory.NIC) bool { return !vf.Up() }))
		}
		return active
	}
	testenv.Equal(t, "at first", vfs, activeAfter(1))

	setState("2: INIT", n.functions[1:]...)
	testenv.Equal(t, "in the first scan after all have gone down", 0, activeAfter(1))
	setState("4: ACTIVE", n.functions[1:]...)
	testenv.Equal(t, "in the first scan after all have come back", vfs, activeAfter(1))

	last := n.functions[vfs]
	setState("1: DOWN", last)
	testenv.Equal(t, "once every VF has had its turn", vfs-1, activeAfter(3))
	setState("4: ACTIVE", last)
	testenv.Equal(t, "in the first scan after that VF has come back", vfs, activeAfter(1))
}
