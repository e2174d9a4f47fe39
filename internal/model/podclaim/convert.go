package podclaim

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/model/dradevice"
)

// shouldConvert reports whether the pod's request for GPUs is to become a claim.
func (m *mutation) shouldConvert(gpus GPUResource) (bool, error) {
	if m.ConvertGPURequests != ConvertAuto {
		return m.ConvertGPURequests == ConvertAlways, nil
	}
	class, err := m.cluster.Class(gpus.ClassName)
	if class == nil {
		return false, err
	}
	suitsNodes, err := m.nodesWantClaims()
	if !suitsNodes {
		return false, err
	}
	obstacle, err := m.obstacleToConversion(m.pod, gpus, m.cluster)
	return obstacle == "" && err == nil, err
}

// nodesWantClaims reports whether the pod's nodes get their GPUs from a DRA driver. Where there
// are both kinds of node, the pod keeps its request, and with it the nodes that it has always had.
func (m *mutation) nodesWantClaims() (bool, error) {
	nodes, err := m.nodes()
	switch {
	case err != nil || nodes.some(nodeOffer.hasTickets):
		return false, err
	case nodes.some(nodeOffer.hasAlignedGPUs):
		return true, nil
	case nodes.some(nodeOffer.hasDevicePlugin):
		return false, nil
	}
	// The GPU nodes are yet to come.
	policies, err := m.cluster.Policies()
	usesDevicePlugin := func(p v1alpha1.RDMANodePolicy) bool { return p.Spec.GPUSource == v1alpha1.GPUSourceDevicePlugin }
	return err == nil && !slices.ContainsFunc(policies, usesDevicePlugin), err
}

// obstacleToConversion says why a pod's GPU request is not converted, and how to change that. It returns "" if nothing is in the way.
func (s Settings) obstacleToConversion(pod *corev1.Pod, gpus GPUResource, cluster Cluster) (string, error) {
	switch {
	case s.ConvertGPURequests == ConvertAlways:
		return "", nil
	case s.ConvertGPURequests == ConvertNever:
		return "the chart's workloads.convertGPURequests is false: set it to auto", nil
	case IsQueuedAsPod(pod):
		return "Kueue queues this pod by itself, and before its release 0.18 would not charge a claim: " +
			"run the pod in a Job, or with Kueue 0.18.2 or later set the chart's workloads.convertGPURequests to true", nil
	}
	return escapedQuota(gpus, cluster)
}

// escapedQuota describes a ResourceQuota that counts a request for GPUs and would not count a claim
// for them. It returns "" if there is none. Kubernetes charges a claim to the extended resource that the
// claim's class names, in a cluster that keeps that field. A quota with a scope counts only pods.
func escapedQuota(gpus GPUResource, cluster Cluster) (string, error) {
	quotas, quotasErr := cluster.Quotas()
	class, classErr := cluster.Class(gpus.ClassName)
	if err := errors.Join(quotasErr, classErr); err != nil {
		return "", err
	}
	claimsAreCharged := class != nil && ptr.Deref(class.Spec.ExtendedResourceName, "") == string(gpus.Name)
	limited := corev1.DefaultResourceRequestsPrefix + gpus.Name
	for _, quota := range quotas {
		_, limits := quota.Spec.Hard[limited]
		isScoped := len(quota.Spec.Scopes) > 0 || quota.Spec.ScopeSelector != nil
		if limits && (isScoped || !claimsAreCharged) {
			return fmt.Sprintf("ResourceQuota %s limits %s, and would not count a claim: limit %s there instead",
				quota.Name, limited, quotaOf(gpus.ClassName)), nil
		}
	}
	return "", nil
}

// quotaOf returns the name by which a ResourceQuota limits the devices of a class.
func quotaOf(class string) corev1.ResourceName {
	return corev1.ResourceName(class + corev1.ResourceClaimsPerClass)
}

// Permit returns an error if an intent asks for GPUs that the webhook would not give to a pod now.
// A tenant can write the annotation, and must not get around a quota in that way.
func (s Settings) Permit(intent Intent, cluster Cluster) error {
	if intent.GPUTemplate != "" {
		return checkGPUTemplate(intent, cluster)
	}
	for _, gpus := range s.GPUResources {
		if s.ConvertGPURequests != ConvertAuto || !intent.usesClass(gpus.ClassName) {
			continue
		}
		obstacle, err := escapedQuota(gpus, cluster)
		if obstacle != "" {
			err = errors.New("the pod's GPU request cannot be converted, as " + obstacle)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// place chooses how the GPUs of a converted request are to be placed on their node.
func (m *mutation) place(aligned *v1alpha1.AlignedClaimSpec, gpus GPUResource) error {
	takesWholeNodes, err := m.takesWholeNodes(*aligned, gpus)
	if takesWholeNodes {
		// A claim for a whole node has one request for all its GPUs. A claim that goes pair by pair leaves nothing to permute.
		aligned.WholeNode = !m.SchedulerTriesPermutations
	} else {
		m.preferOneNUMANode(aligned)
	}
	return err
}

func (m *mutation) preferOneNUMANode(aligned *v1alpha1.AlignedClaimSpec) {
	if aligned.GPUs > 1 && aligned.GPUs <= 8 && allowsSubrequests(m.pod) {
		aligned.PreferWithin = v1alpha1.DomainNUMANode
	}
}

// takesWholeNodes reports whether the pod can ask for a whole node, and lose nothing by that.
func (m *mutation) takesWholeNodes(aligned v1alpha1.AlignedClaimSpec, gpus GPUResource) (bool, error) {
	// A container cannot name a part of a whole node. A group pins single pairs. Kueue would need another class mapped.
	takesAPart := slices.ContainsFunc(m.containers(), func(c container) bool {
		return c.limit(gpus.Name) != 0 && c.limit(gpus.Name) != int64(aligned.GPUs)
	})
	inGroup := m.pod.Labels[v1alpha1.LabelGroup] != "" || m.pod.Labels[v1alpha1.LabelGroupFrom] != ""
	_, isBuiltIn := dradevice.BuiltInClass(aligned.NICClassName)
	if takesAPart || inGroup || IsQueuedAsPod(m.pod) || !isBuiltIn || aligned.GPUs > attribute.MaxNodeGPUs {
		return false, nil
	}
	nodes, nodesErr := m.nodes()
	quotas, quotasErr := m.cluster.Quotas()
	pairClass, pairErr := m.cluster.Class(aligned.NICClassName)
	nodeClass, nodeErr := m.cluster.Class(attribute.NodeClass)
	if err := errors.Join(nodesErr, quotasErr, pairErr, nodeErr); err != nil || pairClass == nil || nodeClass == nil {
		return false, err
	}
	// A quota on the class of the pairs would not count the device for all of them, and that class's config would not apply.
	isLimited := slices.ContainsFunc(quotas, func(quota corev1.ResourceQuota) bool {
		_, limits := quota.Spec.Hard[quotaOf(pairClass.Name)]
		return limits
	})
	return !isLimited && len(pairClass.Spec.Config) == 0 && nodes.needsOnlyWholeNodes(int(aligned.GPUs)), nil
}

// gpuRange holds the indices of the GPUs that one container gets, from first up to but not including end.
type gpuRange struct {
	container

	first, end int64
}

// divideGPUs gives each container its GPUs, and returns the pod's number of GPUs.
// As with a device plugin, later containers reuse the GPUs of a plain init container.
func (m *mutation) divideGPUs(gpus GPUResource) (ranges []gpuRange, total int32) {
	// A pod that asks for more than a claim holds is refused later, so counting can stop here.
	const tooMany = resourceapi.AllocationResultsMaxSize + 1
	var next int64
	for _, c := range m.containers() {
		end := min(next+min(c.limit(gpus.Name), tooMany), tooMany)
		ranges = append(ranges, gpuRange{c, next, end})
		total = max(total, int32(end))
		if !c.init {
			next = end
		}
	}
	return ranges, total
}

// addRequests lets a container use the requests of its GPUs. Each format turns the index of a GPU into the name of a request.
func (r gpuRange) addRequests(claim string, formats ...string) {
	for i := r.first; i < r.end; i++ {
		for _, format := range formats {
			r.addClaim(claim, fmt.Sprintf(format, i))
		}
	}
}

// convertToPairs replaces the pod's request for GPUs by an aligned claim.
func (m *mutation) convertToPairs(gpus GPUResource, nicClass string) error {
	ranges, total := m.divideGPUs(gpus)
	aligned := v1alpha1.AlignedClaimSpec{GPUs: total, GPUClassName: gpus.ClassName, NICClassName: nicClass}
	if err := m.place(&aligned, gpus); err != nil {
		return err
	}
	for _, r := range ranges {
		if aligned.WholeNode && r.end > r.first {
			r.addClaim(labelClaim, "")
		} else {
			r.addRequests(labelClaim, "gpu-%d", "nic-%d")
		}
		r.removeResource(gpus.Name)
	}
	return m.add(Intent{Name: labelClaim, Aligned: &aligned})
}

// convertToGPUs replaces the pod's request for GPUs by requests for GPUs alone, and returns those.
func (m *mutation) convertToGPUs(gpus GPUResource) (requests []Request) {
	ranges, total := m.divideGPUs(gpus)
	for _, r := range ranges {
		r.addRequests(labelClaim, "gpu-%d")
		r.removeResource(gpus.Name)
	}
	for i := range total {
		requests = append(requests, Request{Name: fmt.Sprint("gpu-", i), ClassName: gpus.ClassName, Count: 1})
	}
	return requests
}
