//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/e2e/internal/programs"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/model/claimstatus"
	"railyard.dev/railyard/internal/testenv"
)

// TestWorkloadDRA runs the label beside a GPU DRA driver, with no policy. Each NIC has one VF, so the pairs hold every function.
func TestWorkloadDRA(t *testing.T) {
	c := start(t, lab.Options{
		Machine: testenv.Machine(t, "dgx-a100").WithVFs(1),
		Values:  []string{"workloads.resources[0].name=example.com/vf,workloads.resources[0].className=rdma"},
	})
	c.scenario("the README's label on the default install", func(c cluster) {
		readmeLabel(c)
		if programs.Release() == "1.34" {
			// Under this scheduler, the label asks for the node's pairs one by one.
			wantEightPairsIn(c, "readme", 8)
		} else {
			wantEightPairsIn(c, "readme", 1)
		}
	})
	c.scenario("a template asks for a whole node", func(c cluster) {
		whole := aligned("whole", "gpus: 8, wholeNode: true")
		_, err := c.lab.Kubectl(c.Context(), whole, "create", "--dry-run=server", "--warnings-as-errors", "-f", "-")
		if programs.Release() == "1.34" {
			testenv.Fails(c, err, "remove wholeNode")
		} else {
			testenv.Check(c, err)
		}
		c.apply(whole, pod("whole", "whole"))
		wantRailsOfGPUs(c, "whole", 0, 1, 2, 3, 4, 5, 6, 7)
		c.wantEvent("whole", v1alpha1.ReasonRDMAAligned, dgxPairs[0].gpu, dgxPairs[7].gpu)
		wantEightPairsIn(c, "whole", 1)
	})
	c.scenario("a pod prefers one NUMA node, and a pod's own GPU claim gets its NICs", func(c cluster) {
		c.apply(podWithLimits("one", labelled, "nvidia.com/gpu: 1"))
		wantRailsOfGPUs(c, "one", 0)
		c.apply(podWithLimits("two", labelled, "nvidia.com/gpu: 2"))
		wantRailsOfGPUs(c, "two", 2, 3)
		c.apply(template("gpus", "{devices: {requests: [{name: all, exactly: {deviceClassName: gpu.nvidia.com, count: 3}}]}}"),
			strings.Replace(pod("own", "gpus"), "{name: own}", "{name: own, labels: {"+labelled+"}}", 1))
		wantRailsOfGPUs(c, "own", 1, 4, 5)
	})
	c.scenario("a function is offered both ways and given once", offeredBothWays)
	c.scenario("a pod that can never run is told the fix", func(c cluster) {
		// A quota with a scope counts only pods, in every release of Kubernetes.
		c.kubectl("create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=4", "--scopes=NotTerminating")
		defer c.kubectl("delete", "quota", "gpus")
		c.kubectl("wait", "quota/gpus", "--for=jsonpath={.status.used}", "--timeout=4m")
		manifest := podWithLimits("p", labelled, "nvidia.com/gpu: 2")
		c.eventuallyMentions(func() (string, error) {
			return c.lab.Kubectl(c.Context(), manifest, "create", "--dry-run=server", "-o=yaml", "-f", "-")
		}, "rdma-ticket")
		c.apply(manifest)
		c.wantEvent("p", v1alpha1.ReasonRDMAUnschedulable, "ResourceQuota gpus", "limit gpu.nvidia.com.deviceclass")
		c.wantRDMA("explain p", "ResourceQuota gpus")
	})
}

var readmeAdvice = regexp.MustCompile("keep `(.+?)` in the pod, and add the label `(.+?)`")

// readmeLabel runs the pod that the README describes.
func readmeLabel(c cluster) {
	text, err := os.ReadFile(filepath.Join(c.lab.Root(), "README.md"))
	testenv.Check(c, err)
	advice := readmeAdvice.FindStringSubmatch(string(text))
	if advice == nil {
		c.Fatal("the README no longer says which label to add")
	}
	c.apply(podWithLimits("readme", advice[2], advice[1]))
	wantRailsOfGPUs(c, "readme", 0, 1, 2, 3, 4, 5, 6, 7)
	c.wantEvent("readme", v1alpha1.ReasonRDMAAligned, dgxPairs[0].gpu, dgxPairs[7].gpu)
	testenv.Mentions(c, *c.running("readme").Spec.ResourceClaims[0].ResourceClaimTemplateName, "railyard-")
}

// wantEightPairsIn checks that the status of a pod's claim has 8 pairs in a number of entries, and that explain finds them.
func wantEightPairsIn(c cluster, pod string, entries int) {
	c.Helper()
	eventuallyEqual(c, "status entries, and pairs in them", []int{entries, 8}, func() ([]int, error) {
		allocated, err := c.claimOf(c.running(pod))
		return []int{len(allocated.Status.Devices), len(claimstatus.Of(allocated))}, err
	})
	c.wantRDMA("explain "+pod, dgxPairs[0].gpu, dgxPairs[7].gpu)
}

// wantRailsOfGPUs checks that a pod has the DGX's GPUs with these indices, and the NIC of each.
func wantRailsOfGPUs(c cluster, pod string, indices ...int) {
	c.Helper()
	var gpus, links []string
	for _, i := range indices {
		gpus = append(gpus, dgxPairs[i].gpu)
		links = append(links, fmt.Sprint("rdma", dgxPairs[i].rail))
	}
	slices.Sort(links)
	seen := c.inside(pod)
	testenv.Equal(c, "the GPUs and links of "+pod, [][]string{gpus, links}, [][]string{slices.Sorted(slices.Values(seen.GPUs)), linksUp(seen)})
	testenv.Equal(c, "the device nodes of "+pod, len(indices)+1, len(nodeNames(seen)))
}

func offeredBothWays(c cluster) {
	c.apply(podWithLimits("by-name", "", "example.com/vf: 6"))
	testenv.Equal(c, "links", []string{"rdma0", "rdma1", "rdma2", "rdma3", "rdma4", "rdma5"}, linksUp(c.inside("by-name")))
	// Either counters keep the scheduler from the pairs of those VFs, or the plugin withdraws the pairs.
	eventuallyEqual(c, "pairs that the scheduler takes for free", true, func() (bool, error) {
		devices, err := c.published()
		pairs := slices.DeleteFunc(devices, func(d resourceapi.Device) bool { return attribute.Text(d, v1alpha1.AttributeType) != "pair" })
		return len(pairs) == 2 || (len(pairs) == 8 && len(pairs[0].ConsumesCounters) > 0), err
	})
	c.apply(podWithLimits("two", labelled, "nvidia.com/gpu: 2"))
	wantRailsOfGPUs(c, "two", 6, 7)
	c.apply(podWithLimits("waiting", labelled, "nvidia.com/gpu: 1"))
	c.wantEvent("waiting", "FailedScheduling", "cannot allocate all claims")
	c.kubectl("delete", "pod", "by-name")
	testenv.Equal(c, "the links of the pod that waited", 1, len(linksUp(c.inside("waiting"))))
}

func urgentPod(c cluster) {
	c.apply("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 100000}",
		podWithLimits("low", labelled, "nvidia.com/gpu: 8"))
	c.running("low")
	c.eventually(func() error {
		return c.tryApply(podWithLimits("urgent", labelled, "nvidia.com/gpu: 8", "priorityClassName: urgent"))
	})
	wantOwnPairs(c, c.inside("urgent"), 8)
	c.wantEvent("low", "Preempted")
}
