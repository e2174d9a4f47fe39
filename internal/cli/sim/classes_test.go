package sim_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/cli/sim"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/testenv"
)

// allocateWithOwnClass returns the devices that up to count claims get, one after another, from a DeviceClass that has the
// condition. In the condition, "nic." stands for the driver's attributes.
func allocateWithOwnClass(t *testing.T, devices []dradevice.Device, condition string, count int) []string {
	t.Helper()
	selector := attribute.Selector(strings.ReplaceAll(condition, "nic.", attribute.InCEL("")))
	node := sim.NewAllocator(nodeName, dradevice.Slices(nodeName, devices))
	node.AddClass(&resourceapi.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: "own"},
		Spec:       resourceapi.DeviceClassSpec{Selectors: []resourceapi.DeviceSelector{selector}},
	})
	claim := resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{request("nic", "own", "")}}}
	var names []string
	for range count {
		allocation, err := node.Allocate(t.Context(), claim)
		if errors.Is(err, sim.ErrNoFit) {
			break
		}
		testenv.Check(t, err)
		names = append(names, allocation.Devices.Results[0].Device)
	}
	return names
}

// Release 0.1.0 published no device of the type node, so the classes that were written for it do not rule that type out.
func TestTheNodeDeviceChangesNothingForAClassThatOtherDevicesCanServe(t *testing.T) {
	for name, release := range sim.Releases {
		_, offer := newNodeWith(t, testenv.Machine(t, "dgx-a100").WithVFs(2), release.Plugin)
		others := slices.DeleteFunc(slices.Clone(offer.Devices), func(d dradevice.Device) bool { return d.Type == dradevice.TypeNode })
		testenv.Equal(t, "node devices", 1, len(offer.Devices)-len(others))
		for _, c := range []struct {
			condition    string
			claims, want int
		}{
			{`nic.pfName == "` + others[3].Members[0].PFName + `"`, 2, 2},
			{`nic.type != "pair" && nic.role == "Compute"`, 12, 12},
			{`nic.linkLayer == "InfiniBand"`, 20, 20},
			{`nic.driver == "efa" || nic.abiVersion > 9 || nic.rdmaDevices == "efa_0"`, 1, 0},
		} {
			t.Run(name+" "+c.condition, func(t *testing.T) {
				want := allocateWithOwnClass(t, others, c.condition, c.claims)
				testenv.Equal(t, "claims that fit without the node device", c.want, len(want))
				testenv.Equal(t, "devices", want, allocateWithOwnClass(t, offer.Devices, c.condition, c.claims))
			})
		}
	}
}
