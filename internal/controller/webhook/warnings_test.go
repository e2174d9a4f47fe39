package webhook_test

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/controller/webhook"
	"railyard.dev/railyard/internal/testenv"
)

func TestWarningsAboutTheCluster(t *testing.T) {
	name := metav1.ObjectMeta{Name: "n"}
	node := &v1alpha1.RDMANode{ObjectMeta: name, Status: v1alpha1.RDMANodeStatus{
		Conditions: []metav1.Condition{{Type: v1alpha1.ConditionReady}},
		NICs: []v1alpha1.NICStatus{{
			PCIAddress: "0000:3b:00.0", RDMADevices: []string{"mlx5_0"}, Vendor: "15b3", LinkLayer: v1alpha1.LinkLayerRoCE,
			Role: v1alpha1.RoleCompute, Mode: v1alpha1.ModeVF, Policy: "rails", Network: "fabric",
		}},
	}}
	stored := &v1alpha1.RDMANodePolicy{
		ObjectMeta: metav1.ObjectMeta{Name: "rails"}, Spec: v1alpha1.RDMANodePolicySpec{NICs: []v1alpha1.NICRule{{Network: "fabric"}}},
	}
	handler := webhook.Objects{Cache: newPods(t, node, &corev1.Node{ObjectMeta: name}, stored).Cache}

	response, _ := admit(t, handler, "RDMANodePolicy", "{metadata: {name: rails}, spec: {nics: [{network: fabrik}, {mode: Shared}]}}")
	wantAllowed(t, response)
	testenv.Mentions(t, strings.Join(response.Warnings, "\n"), `no RDMANetwork "fabrik"`, "spec.nics[1] selects no NIC")

	response, _ = admit(t, handler, "RDMANetwork", "{metadata: {name: fabric}, spec: {addressing: Host}}")
	wantAllowed(t, response)
	testenv.Mentions(t, strings.Join(response.Warnings, "\n"), "n 0000:3b:00.0", "needs mode Exclusive")

	response, _ = admit(t, handler, "RDMANodePolicy", "{metadata: {name: rails}, spec: {rollout: {maxUnavailable: 0}}}")
	wantRefused(t, response, "spec.rollout.maxUnavailable")

	deletion := handler.Handle(t.Context(), admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{
		Kind: metav1.GroupVersionKind{Kind: "RDMANetwork"}, Operation: admissionv1.Delete,
		OldObject: runtime.RawExtension{Raw: []byte(`{"metadata": {"name": "fabric"}}`)},
	}})
	wantAllowed(t, &deletion.AdmissionResponse)
	testenv.Mentions(t, strings.Join(deletion.Warnings, "\n"), "in use by RDMANodePolicy rails")
}

func TestAWholeNodeGetsAWarningUnderAnOldScheduler(t *testing.T) {
	warningsFor := func(spec string, oldScheduler bool) string {
		handler := webhook.Objects{SchedulerTriesPermutations: oldScheduler}
		response, _ := admit(t, handler, "AlignedClaimTemplate", "{metadata: {name: eight}, spec: {"+spec+"}}")
		wantAllowed(t, response)
		return strings.Join(response.Warnings, "\n")
	}
	testenv.Mentions(t, warningsFor("gpus: 8, wholeNode: true", true), "before Kubernetes 1.36", "remove wholeNode")
	testenv.Equal(t, "under a new scheduler", "", warningsFor("gpus: 8, wholeNode: true", false))
	testenv.Equal(t, "without wholeNode", "", warningsFor("gpus: 8", true))
}

func TestAnObjectIsAllowedWhenTheCacheCannotBeRead(t *testing.T) {
	handler := webhook.Objects{Cache: fake.NewClientBuilder().WithScheme(runtime.NewScheme()).Build()}
	response, _ := admit(t, handler, "RDMANodePolicy", "{metadata: {name: p}, spec: {nics: [{network: fabric}]}}")
	wantAllowed(t, response)
	testenv.Equal(t, "warnings", 0, len(response.Warnings))
}
