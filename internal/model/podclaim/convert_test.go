package podclaim_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/model/podclaim"
	"railyard.dev/railyard/internal/testenv"
)

const (
	fromDRA    = v1alpha1.GPUSourceDRA
	fromPlugin = v1alpha1.GPUSourceDevicePlugin
	gpuQuota   = "requests.nvidia.com/gpu"
	kueueGate  = "schedulingGates: [{name: kueue.x-k8s.io/admission}], "
)

func TestWhenAGPURequestIsConvertedByDefault(t *testing.T) {
	dra, plugin := newNode(t, "dra", "dgx-a100", fromDRA, ""), newNode(t, "plugin", "dgx-a100", fromPlugin, "")
	charged := []*resourceapi.DeviceClass{{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.DefaultGPUClassName},
		Spec:       resourceapi.DeviceClassSpec{ExtendedResourceName: new("nvidia.com/gpu")},
	}}
	pluginPolicy := []v1alpha1.RDMANodePolicy{{Spec: v1alpha1.RDMANodePolicySpec{GPUSource: fromPlugin}}}
	for _, test := range []struct {
		name, annotations, spec string
		cluster                 cluster
		converted               bool
		advice                  string
	}{
		{name: "DRA nodes", cluster: cluster{nodes: []node{dra}}, converted: true},
		{name: "device plugin nodes", cluster: cluster{nodes: []node{plugin}}},
		{name: "both kinds of node", cluster: cluster{nodes: []node{dra, plugin}}},
		{name: "a pod that selects the DRA nodes", spec: "nodeSelector: {pool: dra}, ", cluster: cluster{nodes: []node{dra, plugin}}, converted: true},
		{name: "a GPU class and no node yet", converted: true, advice: "install the GPUs' device plugin or DRA driver"},
		{name: "no GPU class and no node yet", cluster: cluster{noGPUClass: true}, advice: "install the GPUs' device plugin or DRA driver"},
		{name: "a policy for a device plugin, and no node yet", cluster: cluster{policies: pluginPolicy}, advice: "kubectl rdma doctor"},
		{
			name: "a quota that would not count the claim", cluster: cluster{nodes: []node{dra}, quotas: quotaOn(gpuQuota)},
			advice: "ResourceQuota team limits requests.nvidia.com/gpu, and would not count a claim: limit gpu.nvidia.com.deviceclass",
		},
		{name: "a quota that counts the claim", cluster: cluster{nodes: []node{dra}, quotas: quotaOn(gpuQuota), classes: charged}, converted: true},
		{
			name:    "a quota with a scope, which counts only pods",
			cluster: cluster{nodes: []node{dra}, quotas: quotaOn(gpuQuota, corev1.ResourceQuotaScopeNotTerminating), classes: charged},
			advice:  "would not count a claim",
		},
		{name: "a quota on something else", cluster: cluster{nodes: []node{dra}, quotas: quotaOn("requests.cpu")}, converted: true},
		{name: "a pod that Kueue judges as it is stored", spec: kueueGate, cluster: cluster{nodes: []node{dra}}, advice: "run the pod in a Job"},
		{
			name: "a pod that Kueue has charged by its template", annotations: "kueue.x-k8s.io/pod-suspending-parent: leaderworkerset",
			spec: kueueGate, cluster: cluster{nodes: []node{dra}}, converted: true,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			pod := parse(t, "labels: {rdma: 'true'}, annotations: {"+test.annotations+"}", test.spec+withGPUs(2))
			warnings, err := autoSettings(t).Mutate(pod, test.cluster)
			testenv.Check(t, err)
			_, keepsRequest := pod.Spec.Containers[0].Resources.Limits["nvidia.com/gpu"]
			intent := onlyIntent(t, pod)
			testenv.Equal(t, "has pairs, has tickets, and keeps its request", []bool{test.converted, !test.converted, !test.converted},
				[]bool{intent.IsAligned(), intent.HasTickets(), keepsRequest})
			testenv.Equal(t, "there is advice", test.advice != "", len(warnings) > 0)
			testenv.Mentions(t, strings.Join(warnings, "\n"), test.advice)
		})
	}
}

func TestAPodThatCanNeverRunIsToldTheRightFix(t *testing.T) {
	dra := newNode(t, "dra", "gb200", fromDRA, "")
	for _, test := range []struct {
		conversion podclaim.Conversion
		label      string
		cluster    cluster
		want       string
	}{
		{podclaim.ConvertNever, "true", cluster{nodes: []node{dra}}, "workloads.convertGPURequests is false: set it to auto"},
		{podclaim.ConvertAuto, "rdma-ticket", cluster{nodes: []node{dra}}, `its label rdma is rdma-ticket: write "true"`},
		{podclaim.ConvertAuto, "true", cluster{nodes: []node{dra}, noGPUClass: true}, "name the GPU driver's class"},
		{podclaim.ConvertAuto, "true", cluster{nodes: []node{dra}}, "no node that the pod may run on has 8 GPUs"},
		{podclaim.ConvertAlways, "true", cluster{nodes: []node{newNode(t, "n", "gb200", fromPlugin, "")}}, "convertGPURequests to auto"},
		{podclaim.ConvertAuto, "true", cluster{nodes: []node{newNode(t, "n", "gb200", fromDRA, fromPlugin)}}, "remove that line"},
		{podclaim.ConvertAuto, "true", cluster{nodes: []node{newNode(t, "n", "gb200", fromPlugin, fromDRA)}}, "remove gpuSource: DRA"},
	} {
		s := autoSettings(t)
		s.ConvertGPURequests = test.conversion
		pod := parse(t, "labels: {rdma: '"+test.label+"'}", withGPUs(8))
		_, err := s.Mutate(pod, test.cluster)
		testenv.Check(t, err)
		// The controller's cache has no containers.
		pod.Spec.Containers = nil
		advice, err := s.Advise(pod, []podclaim.Intent{onlyIntent(t, pod)}, test.cluster)
		testenv.Check(t, err)
		testenv.Mentions(t, advice, test.want)
	}
}

func TestAHandWrittenAnnotationEscapesNoQuota(t *testing.T) {
	for _, annotation := range []string{
		`[{"name":"a","aligned":{"gpus":8,"gpuClassName":"gpu.nvidia.com"}}]`,
		`[{"name":"a","requests":[{"name":"r","className":"gpu.nvidia.com","count":8}]}]`,
	} {
		_, err := autoSettings(t).Mutate(annotated(t, annotation, "a"), cluster{quotas: quotaOn(gpuQuota)})
		testenv.Fails(t, err, "ResourceQuota team")
	}
	const namesNoTemplate = `[{"name":"a","gpuTemplate":"gone","aligned":{"gpus":8,"gpuClassName":"gpu.nvidia.com"}}]`
	_, err := settings(t, false).Mutate(annotated(t, namesNoTemplate, "a"), cluster{})
	testenv.Fails(t, err, "no template gone")
}

func TestHowALabelledPodIsPlaced(t *testing.T) {
	eight, sixteen := newNode(t, "eight", "dgx-a100", fromDRA, ""), newNode(t, "sixteen", "dgx-2", fromDRA, "")
	older := newNode(t, "older", "dgx-a100", fromDRA, "")
	for i := range older.slices {
		older.slices[i].Spec.Devices = slices.DeleteFunc(older.slices[i].Spec.Devices, func(d resourceapi.Device) bool {
			return attribute.Text(d, v1alpha1.AttributeType) == "node"
		})
	}
	onlyEight := cluster{nodes: []node{eight}}
	const whole, oneNUMANode, anywhere = "a whole node", "NUMANode", ""
	for _, test := range []struct {
		name, labels, spec string
		cluster            cluster
		oldScheduler       bool
		want               string
	}{
		{name: "all the GPUs of every node", spec: withGPUs(8), cluster: onlyEight, want: whole},
		{name: "an old scheduler would try every order of the GPUs", spec: withGPUs(8), cluster: onlyEight, oldScheduler: true, want: anywhere},
		{name: "part of a node, under an old scheduler", spec: withGPUs(4), cluster: onlyEight, oldScheduler: true, want: oneNUMANode},
		{name: "smaller nodes could not run it anyway", spec: withGPUs(8), cluster: cluster{nodes: []node{eight, newNode(t, "four", "gb200", fromDRA, "")}}, want: whole},
		{name: "a larger node would be lost", spec: withGPUs(8), cluster: cluster{nodes: []node{eight, sixteen}}, want: oneNUMANode},
		{name: "the larger node is not selected", spec: "nodeSelector: {pool: eight}, " + withGPUs(8), cluster: cluster{nodes: []node{eight, sixteen}}, want: whole},
		{name: "the node of an older plugin would be lost", spec: withGPUs(8), cluster: cluster{nodes: []node{eight, older}}, want: oneNUMANode},
		{
			name: "a quota on pairs would be escaped", spec: withGPUs(8), want: oneNUMANode,
			cluster: cluster{nodes: []node{eight}, quotas: quotaOn("rdma-aligned.deviceclass.resource.k8s.io/devices")},
		},
		{
			name: "two containers divide the GPUs", cluster: onlyEight, want: oneNUMANode,
			spec: "containers: [" + asks("a", "nvidia.com/gpu: 4") + ", " + asks("b", "nvidia.com/gpu: 4") + "]",
		},
		{name: "a group pins single pairs", labels: "railyard.dev/group: job", spec: withGPUs(8), cluster: onlyEight, want: oneNUMANode},
		{name: "part of a node", spec: withGPUs(4), cluster: onlyEight, want: oneNUMANode},
		{name: "one GPU", spec: withGPUs(1), cluster: onlyEight, want: anywhere},
		{name: "KAI allocates no subrequests", spec: "schedulerName: kai-scheduler, " + withGPUs(4), cluster: onlyEight, want: anywhere},
		{name: "Kueue admits no subrequests", spec: kueueGate + withGPUs(4), cluster: onlyEight, want: anywhere},
	} {
		pod := parse(t, "labels: {"+cmp.Or(test.labels, "app: a")+", rdma: 'true'}", test.spec)
		s := settings(t, true)
		s.SchedulerTriesPermutations = test.oldScheduler
		_, err := s.Mutate(pod, test.cluster)
		testenv.Check(t, err)
		aligned := onlyIntent(t, pod).Aligned
		got := string(aligned.PreferWithin)
		if aligned.WholeNode {
			got += whole
			testenv.Equal(t, "the container's claims", []corev1.ResourceClaim{{Name: "railyard"}}, pod.Spec.Containers[0].Resources.Claims)
		}
		testenv.Equal(t, test.name, test.want, got)
	}
}
