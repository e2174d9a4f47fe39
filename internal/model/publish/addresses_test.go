package publish_test

import (
	"fmt"
	"testing"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/ipam"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/testenv"
)

func supplyOf(addressing v1alpha1.Addressing, interfaces int) map[string]ipam.Supply {
	return map[string]ipam.Supply{"net": {Role: v1alpha1.RoleCompute, Addressing: addressing, NICs: []ipam.NICSupply{{Interfaces: interfaces}}}}
}

func TestANICPublishesNoMoreDevicesThanItHasAddressesFor(t *testing.T) {
	for _, mode := range []v1alpha1.Mode{"VF", "Shared"} {
		for _, pooled := range []bool{false, true} {
			for addresses, want := range map[int]int{0: 0, 1: 1, 2: 2, 5: 5, 100: 8} {
				node := nodeOf(t, oneRail(8).Sysfs(), v1alpha1.NICRule{Mode: mode, Network: "net", Shares: new(int32(7))})
				node.Settings.PoolVFs, node.Settings.MultiAllocatable = pooled, pooled
				node.Supplies = supplyOf(v1alpha1.AddressingPlan, addresses)
				offer := publish.NewOffer(node)
				pods, hosts := 0, 0
				for _, device := range offer.Devices {
					if device.Type == dradevice.TypeHost {
						hosts++
					} else if !device.Overlaps() {
						pods += max(1, device.Shares)
					}
				}
				testenv.Equal(t, fmt.Sprint("pods and host devices in mode ", mode, " with ", addresses), []int{want, 1}, []int{pods, hosts})
				testenv.Equal(t, "it is withheld", addresses == 0, reasons(offer.Withheld)[theNIC] == v1alpha1.ReasonNoAddresses)
			}
		}
	}
}

func TestTheOnlyVFWithAnAddressIsOfferedBothWays(t *testing.T) {
	node := nodeOf(t, oneRail(8).Sysfs(), v1alpha1.NICRule{Network: "net"})
	node.Supplies = supplyOf(v1alpha1.AddressingPlan, 1)
	const vf = " VF 0000:04:01.0"
	testenv.Equal(t, "devices", []string{"pair" + vf, "plain" + vf, "host Shared " + theNIC, "node" + vf}, summary(publish.NewOffer(node).Devices))
}

func TestTwoGPUsOnOneNICNeedTwoAddresses(t *testing.T) {
	for _, mode := range []v1alpha1.Mode{"VF", "Shared"} {
		node := nodeOf(t, testenv.Machine(t, "dgx-2").WithVFs(4).Sysfs(), v1alpha1.NICRule{Mode: mode, Network: "net"})
		node.Supplies = supplyOf(v1alpha1.AddressingPlan, 1)
		offer := publish.NewOffer(node)
		testenv.Equal(t, "pairs", 1, len(pairsByName(offer)))
		testenv.Mentions(t, messageOf(offer, string(offer.Layout.GPUs[1].Address)), "serves 2 GPUs, and has addresses for 1")
	}
}
