package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// DriverName is the name under which Railyard publishes and prepares devices.
const DriverName = "rdma.railyard.dev"

// ConditionReady is the condition that every Railyard resource with a status
// carries. When it is false, its message names the cause and the fix.
const ConditionReady = "Ready"

// GroupVersion is the API group and version of this package's types.
var GroupVersion = schema.GroupVersion{Group: "railyard.dev", Version: "v1alpha1"}

// AddToScheme registers this package's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&AlignedClaimTemplate{}, &AlignedClaimTemplateList{},
		&RDMANodePolicy{}, &RDMANodePolicyList{},
		&RDMANode{}, &RDMANodeList{},
		&RDMANetwork{}, &RDMANetworkList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
