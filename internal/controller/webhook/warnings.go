package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/controller/lookup"
	"railyard.dev/railyard/internal/model/foresee"
)

// warningTimeout limits the wait for a cache that is still being filled. The API server waits 5 s for the whole answer.
const warningTimeout = 2 * time.Second

const slowWholeNode = "spec.wholeNode: before Kubernetes 1.36 the scheduler is slow to refuse a node that is one GPU short, " +
	"which delays all pods: remove wholeNode, and select the nodes by a label"

// Objects is the validating webhook. It refuses what Validate refuses, and warns of what cannot work in this cluster as it is now.
type Objects struct {
	Cache client.Reader
	// SchedulerTriesPermutations is the field of podclaim.Settings that has the same name.
	SchedulerTriesPermutations bool
}

// Handle implements admission.Handler.
func (o Objects) Handle(ctx context.Context, request admission.Request) admission.Response {
	response := Validate(ctx, request)
	if !response.Allowed {
		return response
	}
	ctx, cancel := context.WithTimeout(ctx, warningTimeout)
	defer cancel()
	warnings, err := o.warnings(ctx, request)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not check an object against the cluster", "kind", request.Kind.Kind, "name", request.Name)
		return response
	}
	return response.WithWarnings(warnings...)
}

func (o Objects) warnings(ctx context.Context, request admission.Request) ([]string, error) {
	deleting := request.Operation == admissionv1.Delete
	switch {
	case request.Kind.Kind == "AlignedClaimTemplate" && !deleting:
		var object v1alpha1.AlignedClaimTemplate
		if err := json.Unmarshal(request.Object.Raw, &object); err != nil {
			return nil, err
		}
		if object.Spec.WholeNode && o.SchedulerTriesPermutations {
			return []string{slowWholeNode}, nil
		}
	case request.Kind.Kind == "RDMANodePolicy" && !deleting:
		var object v1alpha1.RDMANodePolicy
		cluster, err := o.readCluster(ctx)
		if err := errors.Join(err, json.Unmarshal(request.Object.Raw, &object)); err != nil {
			return nil, err
		}
		return foresee.Policy(&object, cluster), nil
	case request.Kind.Kind == "RDMANetwork" && !deleting:
		var object v1alpha1.RDMANetwork
		cluster, err := o.readCluster(ctx)
		if err := errors.Join(err, json.Unmarshal(request.Object.Raw, &object)); err != nil {
			return nil, err
		}
		return foresee.Network(&object, cluster.Nodes), nil
	case request.Kind.Kind == "RDMANetwork":
		// The request has no name when a whole collection is deleted.
		var object v1alpha1.RDMANetwork
		var policies v1alpha1.RDMANodePolicyList
		var templates v1alpha1.AlignedClaimTemplateList
		if err := errors.Join(json.Unmarshal(request.OldObject.Raw, &object), o.list(ctx, &policies), o.list(ctx, &templates)); err != nil {
			return nil, err
		}
		return foresee.NetworkDeletion(object.Name, policies.Items, templates.Items), nil
	}
	return nil, nil
}

func (o Objects) list(ctx context.Context, list client.ObjectList) error {
	return o.Cache.List(ctx, list, client.UnsafeDisableDeepCopy)
}

func (o Objects) readCluster(ctx context.Context) (foresee.Cluster, error) {
	var policies v1alpha1.RDMANodePolicyList
	var networks v1alpha1.RDMANetworkList
	var nodes v1alpha1.RDMANodeList
	if err := errors.Join(o.list(ctx, &policies), o.list(ctx, &networks), o.list(ctx, &nodes)); err != nil {
		return foresee.Cluster{}, err
	}
	cluster := foresee.Cluster{Policies: policies.Items, Networks: map[string]*v1alpha1.RDMANetwork{}}
	for i := range networks.Items {
		cluster.Networks[networks.Items[i].Name] = &networks.Items[i]
	}
	slices.SortFunc(nodes.Items, func(a, b v1alpha1.RDMANode) int { return strings.Compare(a.Name, b.Name) })
	var err error
	cluster.Nodes, err = lookup.WithLabels(ctx, o.Cache, nodes.Items)
	return cluster, err
}
