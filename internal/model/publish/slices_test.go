package publish_test

import (
	"path"
	"strings"
	"testing"
	"unicode/utf8"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/dynamic-resource-allocation/deviceattribute"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/testenv"
)

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// checkLimits applies the API server's rules, and returns the devices.
func checkLimits(t *testing.T, offer *publish.Offer) []resourceapi.Device {
	t.Helper()
	var devices []resourceapi.Device
	seen := map[string]bool{}
	pool := dradevice.Slices("node-0", offer.Devices)
	for _, slice := range pool {
		if len(slice.Spec.Devices) > 64 || slice.Spec.Pool.ResourceSliceCount != int64(len(pool)) {
			t.Errorf("slice %s has %d devices and counts %d slices", slice.Name, len(slice.Spec.Devices), slice.Spec.Pool.ResourceSliceCount)
		}
		devices = append(devices, slice.Spec.Devices...)
	}
	for _, device := range devices {
		if seen[device.Name] || len(validation.IsDNS1123Label(device.Name)) > 0 || len(device.Attributes)+len(device.Capacity) > 32 {
			t.Errorf("device %s is repeated, misnamed, or has too many attributes (%d)", device.Name, len(device.Attributes))
		}
		seen[device.Name] = true
		for name := range device.Attributes {
			value := attribute.Text(device, name)
			if id := path.Base(string(name)); len(content.IsCIdentifier(id)) > 0 || len(id) > 32 || len(value) > 64 || !utf8.ValidString(value) {
				t.Errorf("device %s has the invalid attribute %s=%q", device.Name, name, value)
			}
		}
		for _, core := range []resourceapi.QualifiedName{v1alpha1.AttributeType, v1alpha1.AttributeLinkLayer, v1alpha1.AttributeMode,
			v1alpha1.AttributeRole} {
			if attribute.Text(device, core) == "" {
				t.Errorf("device %s has no %s", device.Name, core)
			}
		}
	}
	return devices
}

func TestManyDevicesAreSplitWithThePairsFirst(t *testing.T) {
	for _, m := range machine.BuiltIn() {
		offer := publish.NewOffer(nodeOf(t, m.WithVFs(16).Sysfs()))
		for i, device := range checkLimits(t, offer) {
			testenv.Equal(t, m.Name+" "+device.Name+" is a pair", i < len(m.GPUs), attribute.Text(device, v1alpha1.AttributeType) == "pair")
		}
	}
}

func TestKernelNamesNeverBreakASlice(t *testing.T) {
	m := testenv.Machine(t, "gb200")
	node := nodeOf(t, m.Sysfs())
	for i, name := range []string{"a_b", "a.b", "ib0.8001", "enP1s1", strings.Repeat("x", 63), strings.Repeat("y", 200), "\xff\xfe", `"),true`} {
		device := &node.Inventory.NICs[i].RDMADevices[0]
		device.Name, device.Ports[0].Netdev.Name = name, name
	}
	devices := checkLimits(t, publish.NewOffer(node))
	testenv.Equal(t, "short names", "a_b,a.b", attribute.Text(devices[0], v1alpha1.AttributeRDMADevices))
	testenv.Equal(t, "long names", "...", attribute.Text(devices[2], v1alpha1.AttributeRDMADevices))
	testenv.Equal(t, "a name that fits is whole", strings.Repeat("x", 63), attribute.Text(devices[2], v1alpha1.AttributePFName))
}

func TestPairsOfAVeryLargeNodeKeepWhatClaimsMatchOn(t *testing.T) {
	m := oneRail(0)
	for i := range 31 {
		m.GPUs = append(m.GPUs, machine.NewRoot(1+i, 0, 0).Card("10de", "1eb8"))
	}
	middle := checkLimits(t, publish.NewOffer(nodeOf(t, m.Sysfs())))[16]
	for _, name := range []resourceapi.QualifiedName{
		v1alpha1.AttributePCIBusID, v1alpha1.AttributePairIndex, v1alpha1.AttributePairCount, v1alpha1.AttributeDistance,
		v1alpha1.AttributeRail, v1alpha1.AttributePFAddress, attribute.Before(7), attribute.After(15),
	} {
		if _, ok := middle.Attributes[name]; !ok {
			t.Errorf("the pair lost %s", name)
		}
	}
}

func TestAPairCarriesItsGPUsAddressAndItsWindow(t *testing.T) {
	text := func(s string) resourceapi.DeviceAttribute { return resourceapi.DeviceAttribute{StringValue: &s} }
	number := func(n int64) resourceapi.DeviceAttribute { return resourceapi.DeviceAttribute{IntValue: &n} }
	yes := resourceapi.DeviceAttribute{BoolValue: new(true)}
	testenv.Equal(t, "attributes", map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
		"type": text("pair"), "linkLayer": text("RoCE"), "mode": text("Shared"), "role": text("Compute"), "distance": text("NODE"),
		"resource.kubernetes.io/pciBusID": text("0009:01:00.0"), "pfAddress": text("0002:01:00.0"), "pfName": text("ens2"),
		"rdmaDevices": text("mlx5_2,mlx5_3"), "rail": number(2), "pairIndex": number(1), "pairCount": number(4),
		"driver": text("mlx5_core"), "abiVersion": number(0), "before1": yes, "after1": yes, "after2": yes,
		"resource.kubernetes.io/numaNode": number(0), "resource.kubernetes.io/pcieRoot": text("pci0009:00"),
	}, publish.NewOffer(nodeOf(t, testenv.Machine(t, "gb200").Sysfs())).Devices[1].Attributes())
}

func TestStandardAttributesAreThoseOfKubernetesOwnHelpers(t *testing.T) {
	sysfs := oneRail(2).Sysfs()
	got := publish.NewOffer(nodeOf(t, sysfs)).Devices[1].Attributes()

	const vf = "0000:04:01.1"
	root, err := deviceattribute.GetPCIeRootAttributeByPCIBusID(vf, deviceattribute.WithFS(sysfs))
	testenv.Check(t, err)
	busID, err := deviceattribute.GetPCIBusIDAttribute(vf)
	testenv.Check(t, err)
	numa, err := deviceattribute.GetNUMANodeAttributeByPCIBusID(vf, deviceattribute.ScalarAttribute, deviceattribute.WithFS(sysfs))
	testenv.Check(t, err)
	for _, want := range []deviceattribute.DeviceAttribute{root, busID, numa} {
		testenv.Equal(t, string(want.Name), want.Value, got[want.Name])
	}
}

func TestUnknownTopologyOmitsTheAttributeAndKeepsTheDevice(t *testing.T) {
	card := machine.Card{Path: "LNXSYSTM:00/VMBUS:00/0f0f/pci0101:00/0101:00:00.0", Vendor: "15b3", Device: "101e", NUMANode: -1}
	m := machine.Machine{NICs: []machine.NICSpec{{Card: card, LinkLayer: v1alpha1.LinkLayerInfiniBand}}}
	device := checkLimits(t, publish.NewOffer(nodeOf(t, m.Sysfs())))[0]
	_, hasRoot := device.Attributes[v1alpha1.AttributePCIeRoot]
	_, hasNUMA := device.Attributes[v1alpha1.AttributeNUMANode]
	testenv.Equal(t, "has pcieRoot and numaNode", []bool{false, false}, []bool{hasRoot, hasNUMA})
	testenv.Equal(t, "pciBusID", "0101:00:00.0", attribute.Text(device, v1alpha1.AttributePCIBusID))
}
