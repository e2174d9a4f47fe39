package group

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/klog/v2"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attribute"
	"railyard.dev/railyard/internal/rails"
)

// Supply is the cluster's nodes and free devices at one moment.
type Supply struct {
	nodes   []corev1.Node
	classes []resourceapi.DeviceClass
	// free holds the devices that no claim has, by node.
	free map[string][]device
}

type device struct {
	driver string
	resourceapi.Device
}

var compiled = cel.NewCache(64, cel.Features{EnableConsumableCapacity: true})

// NewSupply takes a GPU for busy if any device with its address is, such as a MIG device.
func NewSupply(nodes []corev1.Node, classes []resourceapi.DeviceClass, published []resourceapi.ResourceSlice, claims []resourceapi.ResourceClaim) *Supply {
	type id struct{ driver, pool, name string }
	allocated := sets.New[id]()
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.AdminAccess == nil || !*result.AdminAccess {
				allocated.Insert(id{result.Driver, result.Pool, result.Device})
			}
		}
	}
	s, busy := &Supply{nodes: nodes, classes: classes, free: map[string][]device{}}, sets.New[id]()
	for _, slice := range published {
		for _, d := range slice.Spec.Devices {
			switch node := slice.Spec.NodeName; {
			case node == nil:
			case allocated.Has(id{slice.Spec.Driver, slice.Spec.Pool.Name, d.Name}):
				busy.Insert(id{pool: *node, name: attribute.Text(d, attribute.PCIBusID)})
			case !slices.ContainsFunc(d.Taints, func(t resourceapi.DeviceTaint) bool { return t.Effect != resourceapi.DeviceTaintEffectNone }):
				s.free[*node] = append(s.free[*node], device{slice.Spec.Driver, d})
			}
		}
	}
	for node, devices := range s.free {
		s.free[node] = slices.DeleteFunc(devices, func(d device) bool {
			return busy.Has(id{pool: node, name: attribute.Text(d.Device, attribute.PCIBusID)})
		})
	}
	return s
}

// nodesFor returns what the nodes that suit any of some members have for them.
func (s *Supply) nodesFor(ctx context.Context, members []Member) (map[string]rails.Node, error) {
	// An aligned claim begins with a pair and its GPU.
	requests := members[0].Spec.Devices.Requests
	isPair, err := s.matcher(ctx, requests[0].Exactly)
	if err != nil {
		return nil, err
	}
	isGPU, err := s.matcher(ctx, requests[1].Exactly)
	if err != nil {
		return nil, err
	}
	found, suits := map[string]rails.Node{}, suitsAny(ctx, members)
	for i := range s.nodes {
		if name := s.nodes[i].Name; suits(&s.nodes[i]) {
			if node, ok := countPairs(s.free[name], isPair, isGPU, members[0].Within); ok {
				found[name] = node
			}
		}
	}
	return found, nil
}

// countPairs returns false for a node that cannot be told to be within anything.
func countPairs(free []device, isPair, isGPU func(device) bool, within resourceapi.QualifiedName) (node rails.Node, ok bool) {
	gpus := sets.New[string]()
	for _, d := range free {
		if d.driver != v1alpha1.DriverName && isGPU(d) {
			gpus.Insert(attribute.Text(d.Device, attribute.PCIBusID))
		}
	}
	for _, d := range free {
		gpu, rail := attribute.Text(d.Device, attribute.PCIBusID), d.Attributes[attribute.Rail].IntValue
		if d.driver == v1alpha1.DriverName && rail != nil && gpus.Has(gpu) && isPair(d) {
			gpus.Delete(gpu)
			node.Free, node.Place = node.Free.Add(int(*rail)), attribute.Text(d.Device, within)
		}
	}
	return node, within == "" || node.Place != ""
}

func (s *Supply) matcher(ctx context.Context, request *resourceapi.ExactDeviceRequest) (func(device) bool, error) {
	i := slices.IndexFunc(s.classes, func(c resourceapi.DeviceClass) bool { return c.Name == request.DeviceClassName })
	if i < 0 {
		return nil, fmt.Errorf("there is no DeviceClass %s: install its driver", request.DeviceClassName)
	}
	var programs []cel.CompilationResult
	for _, selector := range slices.Concat(s.classes[i].Spec.Selectors, request.Selectors) {
		program := compiled.GetOrCompile(selector.CEL.Expression)
		if program.Error != nil {
			return nil, fmt.Errorf("DeviceClass %s: %w", request.DeviceClassName, program.Error)
		}
		programs = append(programs, program)
	}
	return func(d device) bool {
		return !slices.ContainsFunc(programs, func(program cel.CompilationResult) bool {
			matches, _, _ := program.DeviceMatches(ctx, cel.Device{Driver: d.driver, Attributes: d.Attributes, Capacity: d.Capacity})
			return !matches
		})
	}, nil
}

// suitsAny judges by selectors, affinity and taints. CPU and memory are left to the scheduler.
func suitsAny(ctx context.Context, members []Member) func(*corev1.Node) bool {
	members = slices.CompactFunc(slices.Clone(members), func(a, b Member) bool { return samePlacement(a.Pod.Spec, b.Pod.Spec) })
	affinities := make([]nodeaffinity.RequiredNodeAffinity, len(members))
	for i, member := range members {
		affinities[i] = nodeaffinity.GetRequiredNodeAffinity(member.Pod)
	}
	repels := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	return func(node *corev1.Node) bool {
		for i, member := range members {
			_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(klog.FromContext(ctx), node.Spec.Taints, member.Pod.Spec.Tolerations, repels, true)
			if matches, _ := affinities[i].Match(node); matches && !repelled && !node.Spec.Unschedulable {
				return true
			}
		}
		return false
	}
}

func samePlacement(a, b corev1.PodSpec) bool {
	return maps.Equal(a.NodeSelector, b.NodeSelector) && reflect.DeepEqual(a.Affinity, b.Affinity) && reflect.DeepEqual(a.Tolerations, b.Tolerations)
}
