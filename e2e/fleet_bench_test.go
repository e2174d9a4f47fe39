//go:build linux && bench

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/e2e/internal/programs"
	"railyard.dev/railyard/internal/cli/sim"
	"railyard.dev/railyard/internal/diagnose/capture"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/testenv"
)

// fleet is a cluster whose nodes exist only as API objects. Each has 8 GPUs, and 8 NICs of 8 VFs.
type fleet struct {
	cluster

	machine machine.Machine
	// nodes has the slices that each node has now.
	nodes []nodeSlices
}

// nodeSlices are the ResourceSlices of one node, before they are given the node's name.
type nodeSlices []resourceapi.ResourceSlice

func fleetNode(i int) string { return fmt.Sprint("fleet-", i) }

// startFleet returns a fleet without nodes.
func startFleet(t *testing.T) *fleet {
	t.Helper()
	// The nodes have no plugin. Without a long grace, the controller would write that into each RDMANode in the middle of a measurement.
	options := lab.Options{Fleet: true, Values: []string{"controller.extraArgs={--plugin-grace=24h}"}}
	return &fleet{cluster: start(t, options), machine: eightRails(t)}
}

func (f *fleet) each(run func(i int) error) {
	var workers errgroup.Group
	workers.SetLimit(8)
	for i := range f.nodes {
		workers.Go(func() error { return run(i) })
	}
	testenv.Check(f, workers.Wait())
}

// grow adds nodes without slices, until the fleet has the given size.
func (f *fleet) grow(size int) {
	before := len(f.nodes)
	f.nodes = append(f.nodes, make([]nodeSlices, size-before)...)
	f.each(func(i int) error {
		if i < before {
			return nil
		}
		room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}
		return f.lab.Client.Create(f.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fleetNode(i), Labels: map[string]string{"fleet": "yes"}},
			Status:     corev1.NodeStatus{Capacity: room, Allocatable: room},
		})
	})
}

// publish gives each node the slices that slicesOf returns for it.
func (f *fleet) publish(slicesOf func(i int) nodeSlices) {
	f.each(func(i int) error { return f.replaceSlices(i, slicesOf(i)) })
	// The scheduler gets time to take the changes in.
	time.Sleep(2 * time.Second)
}

// replaceSlices writes only the slices that differ from those that the node has.
func (f *fleet) replaceSlices(i int, wanted nodeSlices) error {
	api := f.lab.Clientset.ResourceV1().ResourceSlices()
	present := f.nodes[i]
	f.nodes[i] = wanted
	for n := range max(len(present), len(wanted)) {
		name := fmt.Sprint(fleetNode(i), "-", n)
		if n < len(present) && n < len(wanted) && equality.Semantic.DeepEqual(present[n], wanted[n]) {
			continue
		}
		if n < len(present) {
			if err := api.Delete(f.Context(), name, metav1.DeleteOptions{}); err != nil {
				return err
			}
		}
		if n < len(wanted) {
			slice := wanted[n]
			slice.ObjectMeta = metav1.ObjectMeta{Name: name}
			slice.Spec.NodeName = new(fleetNode(i))
			slice.Spec.Pool.Name = fleetNode(i)
			if _, err := api.Create(f.Context(), &slice, metav1.CreateOptions{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// none is the index of no GPU and no NIC.
const none = -1

// slices returns the slices of a node on the lab's release of Kubernetes.
// The GPU with index gpuShort is missing, and the link of the NIC with index nicShort is down.
func (f *fleet) slices(gpuShort, nicShort int) nodeSlices {
	m := f.machine.WithVFs(8)
	for i := range m.NICs {
		m.NICs[i].Down = i == nicShort
	}
	node := publish.Input{Inventory: testenv.Scan(f, capture.InMemory(m.Sysfs().MapFS)), Settings: publish.DefaultSettings()}
	node.Settings.Features = sim.Releases[programs.Release()].Plugin
	gpus := sim.GPUSlices("n", node.Inventory.GPUs)
	gpus[0].Spec.Devices = slices.DeleteFunc(gpus[0].Spec.Devices, func(d resourceapi.Device) bool { return d.Name == sim.GPUName(gpuShort) })
	return slices.Concat(gpus, dradevice.Slices("n", publish.NewOffer(node).Devices))
}

// publishSound gives every node all its GPUs and NICs.
func (f *fleet) publishSound() {
	sound := f.slices(none, none)
	f.publish(func(int) nodeSlices { return sound })
}

// publishFragmented takes a GPU or a NIC from three nodes in ten. Each index is missing equally often.
func (f *fleet) publishFragmented() {
	sound := f.slices(none, none)
	var short []nodeSlices
	for i := range 8 {
		short = append(short, f.slices(i, none), f.slices(none, i))
	}
	f.publish(func(i int) nodeSlices {
		if i%10 >= 3 {
			return sound
		}
		return short[(i/10*3+i%10)%len(short)]
	})
}

// publishOnlyVFs gives every node its GPUs and a device for each VF, in the order of their PCI addresses.
func (f *fleet) publishOnlyVFs() {
	found := testenv.Scan(f, capture.InMemory(f.machine.Sysfs().MapFS))
	gpus := sim.GPUSlices("n", found.GPUs)
	found.GPUs = nil
	vfs := publish.NewOffer(publish.Input{Inventory: found}).Devices
	slices.SortStableFunc(vfs, func(a, b dradevice.Device) int {
		return a.Members[0].Function.Address.Compare(b.Members[0].Function.Address)
	})
	onlyVFs := slices.Concat(gpus, dradevice.Slices("n", vfs))
	f.publish(func(int) nodeSlices { return onlyVFs })
}
