package provision_test

import (
	"fmt"
	"path"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/machine"
	"railyard.dev/railyard/internal/provision"
	"railyard.dev/railyard/internal/testenv"
)

func TestWhatAPolicyChangesAndWhatItRefuses(t *testing.T) {
	m := machine.Machine{NICs: []machine.NIC{{Card: machine.NewRoot(0, 0, 0).Card("15b3", "1021"), LinkLayer: v1alpha1.LinkLayerInfiniBand, RateGbps: 400, VFs: 2}}}
	pf, vf := m.Functions()[0], m.Functions()[2]
	write := func(dir, name, value string) func(machine.Sysfs) {
		return func(s machine.Sysfs) { s.Write(path.Join(dir, name), value) }
	}
	remove := func(f *machine.Function, name string) func(machine.Sysfs) {
		return func(s machine.Sysfs) { s.Remove(path.Join(f.Dir(), name)) }
	}
	for _, c := range []struct {
		name        string
		numVFs, mtu int32
		host        func(machine.Sysfs)
		uplink      string
		want        string
	}{
		{name: "VFs that others made are adopted", numVFs: 2, want: "Applied "},
		{name: "another count", numVFs: 3, want: "mtu 0, recreate true, identify [0 1 2]"},
		{name: "a higher MTU", numVFs: 2, mtu: 4092, want: "mtu 4092, recreate false, identify []"},
		{name: "a lower MTU settles", numVFs: 2, mtu: 1400, want: "Applied MTUKept"},
		{name: "a VF without a GUID is repaired", numVFs: 2, host: write(vf.Dir(), "infiniband/mlx5_2/node_guid", "0000:0000:0000:0000"), want: "mtu 0, recreate false, identify [1]"},
		{name: "a VF with a GUID and no subnet manager", numVFs: 2, host: write(vf.PortDir(), "state", "2: INIT"), want: "Waiting WaitingForSubnetManager"},
		{name: "firmware has SR-IOV off", numVFs: 3, host: remove(pf, "sriov_totalvfs"), want: "Failed SRIOVDisabled"},
		{name: "more than the firmware allows", numVFs: 9, want: "Failed TooManyVFs"},
		{name: "the uplink", numVFs: 2, mtu: 4092, uplink: "ibs0", want: "Failed Uplink"},
		{name: "a VF is the uplink", numVFs: 3, uplink: "ibs0v1", want: "Failed VFInUse"},
		{name: "other software has a VF", numVFs: 3, host: remove(vf, "net"), want: "Failed VFInUse"},
		{name: "no IPoIB", numVFs: 3, host: remove(pf, "net"), want: "Failed NoNetdev"},
	} {
		sysfs := m.Sysfs()
		sysfs.Write(path.Join(pf.Dir(), "sriov_totalvfs"), "8")
		if c.host != nil {
			c.host(sysfs)
		}
		change, outcome := provision.Plan(testenv.Scan(t, sysfs).NICs[0], v1alpha1.NICRule{NumVFs: &c.numVFs, MTU: c.mtu}, sets.New(c.uplink))
		if change != nil {
			testenv.Equal(t, c.name, c.want, fmt.Sprintf("mtu %d, recreate %t, identify %v", change.MTU, change.Recreate, change.Identify))
		} else {
			testenv.Equal(t, c.name, c.want, fmt.Sprint(outcome.State, " ", outcome.Reason))
		}
	}
}

// Subnet managers' partitions list these, so they must never change.
func TestIdentitiesAreStableAndDistinct(t *testing.T) {
	testenv.Equal(t, "GUID", "c2:76:0f:f2:8b:2a:6a:6b", provision.Identity("node-0", "0000:04:00.0", 0, 8).String())
	seen := sets.New[string]()
	for i := range 1000 {
		mac := provision.Identity(fmt.Sprint("node-", i/8), "0000:04:00.0", i%8, 6)
		testenv.Equal(t, "local and multicast bits", 2, mac[0]&3)
		seen.Insert(mac.String())
	}
	testenv.Equal(t, "distinct MACs", 1000, len(seen))
}
