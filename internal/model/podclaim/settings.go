// Package podclaim describes the claims for a pod that asks for RDMA by a label or
// by an extended resource. It talks to no API server.
//
// The webhook describes a pod's claims in an annotation, and points the pod at ResourceClaimTemplates
// that pods with the same needs share. Only a claim that a group pins to rails belongs to one pod. A pod
// has no UID while it is admitted, so the webhook only names that claim, and the controller creates it.
package podclaim

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/base/manifest"
)

// Settings are the administrator's choices. They come from the chart's value workloads.
type Settings struct {
	// Labels are the label keys by which a pod asks for RDMA.
	Labels []string `json:"labels"`
	// GPUResources are the extended resources that stand for whole GPUs.
	GPUResources []GPUResource `json:"gpuResources"`
	// ConvertGPURequests says when a labelled pod's requests for GPUResources become claims on the GPUs' DRA driver.
	ConvertGPURequests Conversion `json:"convertGPURequests"`
	// Resources are the extended resources that stand for RDMA devices.
	Resources []Resource `json:"resources"`
	// QueueLabels are the label keys that are copied from a pod to the claims that the controller creates for it.
	// The KAI scheduler takes a claim that a pod names directly for a shared claim, and wants the pod's queue on it.
	QueueLabels []string `json:"queueLabels"`
	// PairsNeedGPUs refuses a pod that asks for more pairs and tickets than GPUs.
	PairsNeedGPUs bool `json:"pairsNeedGPUs"`

	// SchedulerTriesPermutations is a fact about the cluster, and not a choice. Such a scheduler tries every order of
	// a node's seven free GPUs before it refuses one request for eight.
	SchedulerTriesPermutations bool `json:"-"`
}

// Conversion says when GPU requests are converted. Its JSON form is "auto", true or false.
type Conversion int

// These are the values of Conversion.
const (
	// ConvertAuto converts where the pod's nodes have a GPU DRA driver, and the claim escapes no quota.
	ConvertAuto Conversion = iota
	ConvertAlways
	ConvertNever
)

// UnmarshalJSON implements json.Unmarshaler.
func (c *Conversion) UnmarshalJSON(text []byte) error {
	switch string(text) {
	case `"auto"`, "null":
		*c = ConvertAuto
	case "true":
		*c = ConvertAlways
	case "false":
		*c = ConvertNever
	default:
		return fmt.Errorf("convertGPURequests is %.100s: use auto, true or false", text)
	}
	return nil
}

// GPUResource is an extended resource, and the DeviceClass of the same GPUs.
type GPUResource struct {
	Name      corev1.ResourceName `json:"name"`
	ClassName string              `json:"className"`
}

// Resource says what an extended resource of another driver becomes.
type Resource struct {
	Name      corev1.ResourceName `json:"name"`
	ClassName string              `json:"className"`
	Rail      *int                `json:"rail,omitempty"`
	// DropNetworks lists the networks to remove from the pod's Multus annotation.
	DropNetworks []string `json:"dropNetworks,omitempty"`
}

// ClaimLabels returns the labels of a pod's claim: the labels of its aligned spec, which may be nil, and the pod's queue labels.
func (s Settings) ClaimLabels(pod *corev1.Pod, aligned *v1alpha1.AlignedClaimSpec) map[string]string {
	labels := map[string]string{}
	if aligned != nil && aligned.ClaimLabels != nil {
		maps.Copy(labels, *aligned.ClaimLabels)
	}
	for _, key := range s.QueueLabels {
		if value, ok := pod.Labels[key]; ok {
			labels[key] = value
		}
	}
	return labels
}

// ParseSettings reads settings from JSON.
func ParseSettings(text string) (Settings, error) {
	s, err := manifest.Decode[Settings]([]byte(text))
	if err != nil {
		return Settings{}, err
	}
	return *s, s.Validate()
}

// maxNames bounds the work of admitting a pod.
const maxNames = 1000

// Validate checks the names in the settings.
func (s Settings) Validate() error {
	if len(s.Labels)+len(s.QueueLabels)+len(s.GPUResources)+len(s.Resources) > maxNames {
		return fmt.Errorf("there are more than the limit of %d labels and resources: list fewer", maxNames)
	}
	names := slices.Concat(s.Labels, s.QueueLabels)
	for _, resource := range s.GPUResources {
		names = append(names, string(resource.Name))
	}
	for _, resource := range s.Resources {
		if len(validation.IsDNS1123Subdomain(resource.ClassName)) > 0 {
			return fmt.Errorf("the className of %.300s is %.300q: give the name of a DeviceClass", resource.Name, resource.ClassName)
		}
		names = append(names, string(resource.Name))
	}
	for i, name := range names {
		if len(validation.IsQualifiedName(name)) > 0 || slices.Contains(names[:i], name) {
			return fmt.Errorf("%.300q is not a label key or resource name, or is listed twice: write each once, such as example.com/rdma", name)
		}
	}
	return nil
}
