//go:build linux && bench

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/attribute"
	"railyard.dev/railyard/internal/machine"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/internal/sim"
	"railyard.dev/railyard/internal/testenv"
)

// fleet is nodes that exist only as API objects. Each has 8 GPUs, and 8 NICs of 8 VFs.
type fleet struct {
	cluster

	size    int
	machine machine.Machine
}

func fleetNode(i int) string { return fmt.Sprint("fleet-", i) }

func (f fleet) each(run func(i int) error) {
	var workers errgroup.Group
	workers.SetLimit(8)
	for i := range f.size {
		workers.Go(func() error { return run(i) })
	}
	testenv.Check(f, workers.Wait())
}

// publish replaces the slices of the nodes for which slicesOf returns any.
func (f fleet) publish(slicesOf func(i int) []resourceapi.ResourceSlice) {
	f.each(func(i int) error {
		all := slicesOf(i)
		if all == nil {
			return nil
		}
		if err := f.lab.Client.DeleteAllOf(f.Context(), &resourceapi.ResourceSlice{}, client.MatchingFields{"spec.nodeName": fleetNode(i)}); err != nil {
			return err
		}
		for n, slice := range all {
			slice.ObjectMeta, slice.Spec.NodeName, slice.Spec.Pool.Name = metav1.ObjectMeta{Name: fmt.Sprint(fleetNode(i), "-", n)}, new(fleetNode(i)), fleetNode(i)
			if err := f.lab.Client.Create(f.Context(), &slice); err != nil {
				return err
			}
		}
		return nil
	})
}

// slices returns a node's. Without pairs it has only its VFs, as other drivers publish them.
func (f fleet) slices(pairs bool, short string) []resourceapi.ResourceSlice {
	m := f.machine.WithVFs(8)
	m.NICs[7].Down = short == "NIC"
	found := testenv.Scan(f, m.Sysfs())
	gpus, node := sim.GPUSlices("n", found.GPUs), publish.Node{Inventory: found, Settings: publish.DefaultSettings()}
	if short == "GPU" {
		gpus = sim.GPUSlices("n", found.GPUs[:7])
	}
	if node.Settings.MultiAllocatable = true; !pairs {
		found.GPUs, node.Settings = nil, publish.Settings{}
	}
	return slices.Concat(gpus, publish.Slices("n", publish.NewOffer(node).Devices))
}

// rate returns the pods bound per second, after a first one that warms the scheduler up.
func (f fleet) rate(templateName string, count int) float64 {
	bind := func(from, to int) time.Duration {
		began := time.Now()
		for i := from; i < to; i++ {
			testenv.Check(f, f.lab.Client.Create(f.Context(), f.newPod(pod(fmt.Sprint("p", i), templateName, "nodeSelector: {fleet: 'yes'}, tolerations: [{operator: Exists}]"))))
		}
		for bound := 0; bound < to; time.Sleep(100 * time.Millisecond) {
			var pods corev1.PodList
			testenv.Check(f, f.lab.Client.List(f.Context(), &pods, client.InNamespace("default")))
			if bound = len(slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.Spec.NodeName == "" })); time.Since(began) > 10*time.Minute {
				f.Fatalf("only %d pods of %s are bound", bound, templateName)
			}
		}
		return time.Since(began)
	}
	bind(0, 1)
	took := bind(1, 1+count)
	f.kubectl("delete", "pods", "--all", "--force", "--grace-period=0")
	eventuallyEqual(f.cluster, "claims", "", func() (string, error) { return f.lab.Kubectl(f.Context(), "", "get", "resourceclaims", "-o=name") })
	return float64(count) / took.Seconds()
}

func baselineTemplates() (pcieRoot, gpusOnly string) {
	var gpus, nics, constraints []string
	for i := range 8 {
		gpus = append(gpus, fmt.Sprintf("{name: gpu-%d, exactly: {deviceClassName: %s}}", i, v1alpha1.DefaultGPUClassName))
		nics = append(nics, fmt.Sprintf("{name: nic-%d, exactly: {deviceClassName: rdma}}", i))
		constraints = append(constraints, fmt.Sprintf("{requests: [gpu-%d, nic-%[1]d], matchAttribute: %s}", i, attribute.PCIeRoot))
	}
	return template("pcie-root", fmt.Sprintf("{devices: {requests: [%s], constraints: [%s]}}", strings.Join(append(gpus, nics...), ", "), strings.Join(constraints, ", "))),
		template("gpus-only", oneNIC(v1alpha1.DefaultGPUClassName+", count: 8", "", ""))
}

func TestBenchScheduler(t *testing.T) {
	f := fleet{cluster: start(t, lab.Options{}), size: setting(t, "NODES", "1000"), machine: eightRails(t)}
	f.each(func(i int) error {
		room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}
		return f.lab.Client.Create(f.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fleetNode(i), Labels: map[string]string{"fleet": "yes"}}, Status: corev1.NodeStatus{Capacity: room, Allocatable: room},
		})
	})
	pcieRoot, gpusOnly := baselineTemplates()
	f.apply(pcieRoot, gpusOnly, aligned("aligned", "gpus: 8, maxDistance: PXB"))
	pods, figures := setting(t, "PODS", "20"), map[string]float64{}
	theirs, ours, gpuShort, nicShort := f.slices(false, ""), f.slices(true, ""), f.slices(true, "GPU"), f.slices(true, "NIC")

	f.publish(func(int) []resourceapi.ResourceSlice { return theirs })
	figures["podsPerSecondPcieRoot"] = f.rate("pcie-root", pods)
	f.publish(func(int) []resourceapi.ResourceSlice { return ours })
	figures["podsPerSecondEmpty"] = f.rate("aligned", pods)
	f.publish(func(i int) []resourceapi.ResourceSlice {
		return map[int][]resourceapi.ResourceSlice{0: gpuShort, 3: nicShort, 7: gpuShort, 10: nicShort, 13: gpuShort, 17: nicShort}[i%20]
	})
	figures["podsPerSecondGPUOnly"] = f.rate("gpus-only", pods)
	figures["podsPerSecondFragmented"] = f.rate("aligned", pods)
	figures["scheduleEmptyVsPcieRoot"] = figures["podsPerSecondEmpty"] / figures["podsPerSecondPcieRoot"]
	figures["scheduleFragmentedVsGPUOnly"] = figures["podsPerSecondFragmented"] / figures["podsPerSecondGPUOnly"]
	record(t, figures)
}
