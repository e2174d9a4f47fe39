//go:build linux && bench

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/programs"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/internal/testenv/figures"
)

func TestBenchScheduler(t *testing.T) {
	f := startScheduling(t)
	f.measure("Fragmented", measureFragmented)
	f.measure("Empty", measureEmpty)
	f.measure("HalfBusy", measureHalfBusy)
	// This part comes last, because it adds nodes.
	f.measure("5000Nodes", measure5000Nodes)
}

func TestBenchOldScheduler(t *testing.T) {
	if programs.Release() != "1.34" {
		t.Skip("its figures are for K8S=1.34")
	}
	f := startScheduling(t)
	f.publishFragmented()
	// This scheduler takes some ten seconds for a pod that has one request for 8 GPUs, so one such pod is enough for a round.
	rates := f.inTurns("5", f.rateOf("eight-gpus", 1), f.rateOf("whole-node", 1), f.rateOf("eight-pairs", 6))
	gpuOnly, wholeNode, windows := rates[0], rates[1], rates[2]
	found := figures.Set{
		"podsPerSecondGPUOnlyOn134": gpuOnly.Median(), "podsPerSecondWholeNodeOn134": wholeNode.Median(), "podsPerSecondFragmentedOn134": windows.Median(),
	}
	found.AddRatio("scheduleWholeNodeVsGPUOnlyOn134", wholeNode, gpuOnly)
	found.AddRatio("scheduleFragmentedVsGPUOnlyOn134", windows, gpuOnly)
	found.Record(t)
}

// startScheduling returns a fleet of 1,000 nodes without slices, and creates the templates of all parts.
func startScheduling(t *testing.T) *fleet {
	t.Helper()
	f := startFleet(t)
	f.grow(envInt(t, "NODES", "1000"))
	f.apply(pcieRootTemplate(),
		template("eight-gpus", oneNIC(v1alpha1.DefaultGPUClassName+", count: 8", "", "")),
		template("four-gpus", oneNIC(v1alpha1.DefaultGPUClassName+", count: 4", "", "")),
		aligned("whole-node", "gpus: 8, maxDistance: PXB, wholeNode: true"),
		aligned("eight-pairs", "gpus: 8, maxDistance: PXB"),
		aligned("any-distance", "gpus: 8"),
		aligned("four-pairs", "gpus: 4, maxDistance: PXB"),
		aligned("four-near", "gpus: 4, maxDistance: PXB, preferWithin: "+string(v1alpha1.DomainNUMANode)))
	return f
}

// pcieRootTemplate is the usual hand-written claim for 8 GPUs with their NICs. Its GPU requests come first.
func pcieRootTemplate() string {
	var gpus, nics, constraints []string
	for i := range 8 {
		gpus = append(gpus, fmt.Sprintf("{name: gpu-%d, exactly: {deviceClassName: %s}}", i, v1alpha1.DefaultGPUClassName))
		nics = append(nics, fmt.Sprintf("{name: nic-%d, exactly: {deviceClassName: rdma}}", i))
		constraints = append(constraints, fmt.Sprintf("{requests: [gpu-%d, nic-%[1]d], matchAttribute: %s}", i, v1alpha1.AttributePCIeRoot))
	}
	return template("pcie-root", fmt.Sprintf("{devices: {requests: [%s], constraints: [%s]}}",
		strings.Join(append(gpus, nics...), ", "), strings.Join(constraints, ", ")))
}

// measure runs one part of a benchmark on the fleet.
func (f *fleet) measure(name string, part func(f *fleet) figures.Set) {
	whole := f.cluster
	defer func() { f.cluster = whole }()
	whole.measure(name, func(c cluster) figures.Set {
		f.cluster = c
		return part(f)
	})
}

// rateOf returns a measurement of how many pods of one template are bound per second.
//
// The time runs from the binding of a first pod to that of count further pods. It leaves out the wait
// for the first pod, which is much the same for every claim, and would bring a ratio nearer to 1.
func (f *fleet) rateOf(templateName string, count int) func() float64 {
	return func() float64 {
		ctx, cancel := context.WithTimeout(f.Context(), waitTimeout)
		defer cancel()
		// With etcd 3.4, the API server refuses a watch that does not start from a list.
		pods := f.lab.Clientset.CoreV1().Pods("default")
		start, err := pods.List(ctx, metav1.ListOptions{})
		testenv.Check(f, err)
		changes, err := pods.Watch(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName!=", ResourceVersion: start.ResourceVersion})
		testenv.Check(f, err)
		var creator errgroup.Group
		model := f.newPod(pod("unnamed", templateName, "nodeSelector: {fleet: 'yes'}"))
		model.ObjectMeta = metav1.ObjectMeta{Namespace: "default", GenerateName: templateName + "-"}
		creator.Go(func() error {
			for range 1 + count {
				if err := f.lab.Client.Create(ctx, model.DeepCopy()); err != nil {
					return err
				}
			}
			return nil
		})
		var boundAt []time.Time
		for len(boundAt) <= count {
			change, open := <-changes.ResultChan()
			if !open {
				f.Fatalf("only %d pods of %s are bound: %v", len(boundAt), templateName, creator.Wait())
			}
			if change.Type == watch.Error {
				f.Fatalf("watch the pods: %v", change.Object)
			}
			if change.Type == watch.Added {
				boundAt = append(boundAt, time.Now())
			}
		}
		testenv.Check(f, creator.Wait())
		f.freeDevices()
		return float64(count) / boundAt[count].Sub(boundAt[0]).Seconds()
	}
}

// freeDevices deletes the pods, and returns once their claims are gone.
func (f *fleet) freeDevices() {
	testenv.Check(f, f.lab.Client.DeleteAllOf(f.Context(), &corev1.Pod{}, client.InNamespace("default"), client.GracePeriodSeconds(0)))
	eventuallyEqual(f.cluster, "claims", 0, func() (int, error) {
		var claims resourceapi.ResourceClaimList
		err := f.lab.Client.List(f.Context(), &claims, client.InNamespace("default"))
		return len(claims.Items), err
	})
}

func measureFragmented(f *fleet) figures.Set {
	f.publishFragmented()
	rates := f.inTurns("8", f.rateOf("eight-gpus", 20), f.rateOf("whole-node", 20), f.rateOf("eight-pairs", 6), f.rateOf("any-distance", 6))
	gpuOnly, wholeNode, windows, anyDistance := rates[0], rates[1], rates[2], rates[3]
	failures := f.kubectl("get", "events", "--field-selector=reason=FailedScheduling", "-o=jsonpath={.items[*].message}")
	found := figures.Set{
		"podsPerSecondGPUOnly":               gpuOnly.Median(),
		"podsPerSecondWholeNode":             wholeNode.Median(),
		"podsPerSecondFragmented":            windows.Median(),
		"podsPerSecondFragmentedAnyDistance": anyDistance.Median(),
		"filterTimeouts":                     float64(strings.Count(failures, "timed out")),
	}
	found.AddRatio("scheduleWholeNodeVsGPUOnly", wholeNode, gpuOnly)
	found.AddRatio("scheduleFragmentedVsGPUOnly", windows, gpuOnly)
	found.AddRatio("scheduleAnyDistanceVsGPUOnly", anyDistance, gpuOnly)
	return found
}

func measure5000Nodes(f *fleet) figures.Set {
	f.grow(5000)
	f.publishFragmented()
	rates := f.inTurns("8", f.rateOf("eight-gpus", 12), f.rateOf("whole-node", 12))
	gpuOnly, wholeNode := rates[0], rates[1]
	found := figures.Set{"podsPerSecondGPUOnly5000Nodes": gpuOnly.Median(), "podsPerSecondWholeNode5000Nodes": wholeNode.Median()}
	found.AddRatio("scheduleWholeNodeVsGPUOnly5000Nodes", wholeNode, gpuOnly)
	return found
}

// measureEmpty compares the aligned claim with the hand-written claim twice: on the same slices, and with
// the hand-written claim on other drivers' slices. Changing the slices takes too long to do in every round,
// so half the rounds on other drivers' slices come before the rest of the measurements, and half come after.
func measureEmpty(f *fleet) figures.Set {
	rounds := envInt(f, "ROUNDS", "8")
	pcieRoot := f.rateOf("pcie-root", 4)
	onOnlyVFs := func(rounds int) figures.Rounds {
		f.publishOnlyVFs()
		return figures.InTurns(rounds, pcieRoot)[0]
	}
	before := onOnlyVFs(rounds / 2)
	f.publishSound()
	rates := f.inTurns("8", f.rateOf("eight-pairs", 6), pcieRoot)
	windows, pooled := rates[0], rates[1]
	unpooled := slices.Concat(before, onOnlyVFs(rounds-rounds/2))
	found := figures.Set{
		"podsPerSecondEmpty": windows.Median(), "podsPerSecondPcieRoot": unpooled.Median(), "podsPerSecondPcieRootPooled": pooled.Median(),
	}
	found.AddRatio("scheduleEmptyVsPcieRoot", windows, unpooled)
	found.AddRatio("scheduleEmptyVsPcieRootPooled", windows, pooled)
	return found
}

func measureHalfBusy(f *fleet) figures.Set {
	f.publishSound()
	release := f.occupyHalf()
	defer release()
	rates := f.inTurns("8", f.rateOf("four-gpus", 12), f.rateOf("four-pairs", 6), f.rateOf("four-near", 6))
	gpuOnly, anywhere, near := rates[0], rates[1], rates[2]
	found := figures.Set{
		"podsPerSecondHalfBusyGPUOnly": gpuOnly.Median(), "podsPerSecondHalfBusy": anywhere.Median(), "podsPerSecondHalfBusyPreferNUMA": near.Median(),
	}
	found.AddRatio("scheduleHalfBusyVsGPUOnly", anywhere, gpuOnly)
	found.AddRatio("scheduleHalfBusyPreferNUMAVsGPUOnly", near, gpuOnly)
	return found
}

// occupyHalf gives each node a claim that holds four of its GPUs, drawn at random, and their pairs.
func (f *fleet) occupyHalf() (release func()) {
	const namespace = "busy"
	f.apply("{apiVersion: v1, kind: Namespace, metadata: {name: " + namespace + "}}")
	claims := f.lab.Clientset.ResourceV1().ResourceClaims(namespace)
	f.each(func(i int) error {
		gpus := f.nodes[i][0].Spec.Devices
		var busy []string
		for _, index := range rand.New(rand.NewPCG(uint64(i), 0)).Perm(len(gpus))[:4] {
			busy = append(busy, attribute.Text(gpus[index], v1alpha1.AttributePCIBusID))
		}
		// A pair has the address of its GPU.
		var results []resourceapi.DeviceRequestAllocationResult
		for _, slice := range f.nodes[i] {
			for _, device := range slice.Spec.Devices {
				if slices.Contains(busy, attribute.Text(device, v1alpha1.AttributePCIBusID)) {
					results = append(results, resourceapi.DeviceRequestAllocationResult{
						Request: "held", Driver: slice.Spec.Driver, Pool: fleetNode(i), Device: device.Name,
					})
				}
			}
		}
		if len(results) != 2*len(busy) {
			return fmt.Errorf("%d devices have the addresses %v, and there should be a GPU and a pair for each", len(results), busy)
		}
		request := resourceapi.DeviceRequest{Name: "held", Exactly: &resourceapi.ExactDeviceRequest{DeviceClassName: v1alpha1.DefaultGPUClassName}}
		held := &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: fleetNode(i)}}
		held.Spec.Devices.Requests = []resourceapi.DeviceRequest{request}
		held, err := claims.Create(f.Context(), held, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		held.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: results}}
		_, err = claims.UpdateStatus(f.Context(), held, metav1.UpdateOptions{})
		return err
	})
	return func() {
		f.each(func(i int) error { return claims.Delete(f.Context(), fleetNode(i), metav1.DeleteOptions{}) })
	}
}
