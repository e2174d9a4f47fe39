package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/cli/sim"
	"railyard.dev/railyard/internal/model/availability"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/podclaim"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/pkg/inventory"
)

// simulation is a machine on which claims are allocated and prepared one after another.
type simulation struct {
	offer      *publish.Offer
	gpus       []inventory.PCIFunction
	idleSlices []resourceapi.ResourceSlice
	release    sim.Release
	workloads  podclaim.Settings
	// networks holds the RDMANetworks of the files, by name.
	networks map[string]*v1alpha1.RDMANetwork

	// Only these fields change with an allocation. published is the number of devices in the node's slices.
	node      *sim.Allocator
	held      []publish.Holding
	published int
}

// refusal is the reason why a demand cannot be met on the machine. Any other error is a mistake in the input.
type refusal string

func (r refusal) Error() string { return string(r) }

func newSimulation(offer *publish.Offer, release sim.Release, workloads podclaim.Settings) *simulation {
	workloads.SchedulerTriesPermutations = release.TriesPermutations
	s := &simulation{offer: offer, release: release, workloads: workloads, networks: map[string]*v1alpha1.RDMANetwork{}}
	for _, gpu := range offer.Layout.GPUs {
		s.gpus = append(s.gpus, gpu.PCIFunction)
	}
	s.idleSlices = s.slicesOf(offer.Devices)
	s.published = len(offer.Devices)
	s.node = sim.NewAllocator(defaultNodeName, s.idleSlices)
	s.node.Features = release.Allocator
	return s
}

func (s *simulation) slicesOf(devices []dradevice.Device) []resourceapi.ResourceSlice {
	return slices.Concat(sim.GPUSlices(defaultNodeName, s.gpus), dradevice.Slices(defaultNodeName, devices))
}

func (s *simulation) clone() *simulation {
	clone := *s
	clone.node = s.node.Clone()
	clone.held = slices.Clone(s.held)
	return &clone
}

// run meets the demands in order. After the simulation's timeout, it reports the remaining demands as not allocated.
func (s *simulation) run(ctx context.Context, demands []demand) (*simulationReport, error) {
	report := &simulationReport{Withheld: orEmpty(s.offer.Withheld)}
	before, current := s, s
	for _, d := range demands {
		if !d.isAlternative {
			before = current
		}
		// A demand that is not met leaves nothing allocated.
		attempt := before.clone()
		devices, err := untilDone(ctx, func() ([]deviceReport, error) { return attempt.meet(ctx, d) })
		entry := claimReport{Name: d.name, Allocated: err == nil, Devices: []deviceReport{}, Warnings: d.warnings}
		_, isRefusal := errors.AsType[refusal](err)
		switch {
		case err == nil:
			entry.Devices = orEmpty(devices)
			current = attempt
		case isRefusal || errors.Is(err, errSimulationTimeout):
			entry.Reason = strings.Join(append([]string{err.Error()}, d.warnings...), "; ")
		default:
			return nil, fmt.Errorf("%s: %w", d.name, err)
		}
		report.Claims = append(report.Claims, entry)
	}
	return report, nil
}

// meet does for one demand what the scheduler, the kubelet and the plugin would do.
func (s *simulation) meet(ctx context.Context, d demand) ([]deviceReport, error) {
	var allocations []*resourceapi.AllocationResult
	for _, spec := range d.claims {
		allocation, err := s.node.Allocate(ctx, spec)
		switch {
		case errors.Is(err, sim.ErrNoFit):
			return nil, refusal(s.whyNot(ctx, spec))
		case errors.Is(err, sim.ErrTimeout):
			return nil, refusal(err.Error() + ": an AlignedClaimTemplate avoids the search")
		case err != nil:
			return nil, err
		}
		allocations = append(allocations, allocation)
	}
	reports, err := s.giveGPUResources(d.pod)
	if err != nil {
		return nil, err
	}
	preparation := simulatedPrepare{simulation: s, gpus: slices.Clone(reports)}
	for _, allocation := range allocations {
		devices, err := preparation.prepare(allocation)
		if err != nil {
			return nil, err
		}
		reports = append(reports, devices...)
	}
	// Claims are only added here, so the available devices only become fewer.
	if available := publish.Available(s.offer.Devices, s.held); len(available) != s.published {
		s.node.Publish(s.slicesOf(available))
		s.published = len(available)
	}
	return reports, nil
}

// giveGPUResources gives a pod the GPUs that it asks for as a resource. It takes the first free GPUs,
// where a real device plugin may take any. The request of each report is the container's name.
func (s *simulation) giveGPUResources(pod *corev1.Pod) (reports []deviceReport, err error) {
	if pod == nil {
		return nil, nil
	}
	isPlainInit := func(c corev1.Container) bool { return c.RestartPolicy == nil }
	for _, c := range slices.Concat(slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), isPlainInit), pod.Spec.Containers) {
		for _, resource := range s.workloads.GPUResources {
			limit := c.Resources.Limits[resource.Name]
			if !limit.IsZero() && s.offer.Input().Policy.GPUSource == v1alpha1.GPUSourceDRA && !s.release.ExtendedResources {
				return nil, refusal(fmt.Sprintf("the machine's GPUs come from a DRA driver, so it has no %s: "+
					"add the label railyard.dev/rdma to the pod", resource.Name))
			}
			for range limit.Value() {
				gpu, err := s.takeFreeGPU(c.Name)
				if err != nil {
					return nil, err
				}
				reports = append(reports, gpu)
			}
		}
	}
	return reports, nil
}

func (s *simulation) takeFreeGPU(request string) (deviceReport, error) {
	for index, gpu := range s.gpus {
		if driver, name := sim.GPUDriver(gpu), sim.GPUName(index); s.node.IsFree(driver, name) {
			s.node.Occupy(driver, name)
			return deviceReport{Request: request, Driver: driver, Device: name, GPU: string(gpu.Address)}, nil
		}
	}
	return deviceReport{}, refusal(fmt.Sprintf("too few of the machine's %s are free", count(len(s.gpus), "GPU")))
}

// whyNot says why a claim does not fit. It names the first request that cannot be met even by itself.
// If there is no such request, it counts the free GPUs and pairs.
func (s *simulation) whyNot(ctx context.Context, spec resourceapi.ResourceClaimSpec) string {
	for _, request := range spec.Devices.Requests {
		alone := resourceapi.ResourceClaimSpec{Devices: resourceapi.DeviceClaim{Requests: []resourceapi.DeviceRequest{request}}}
		if _, err := s.node.Try(ctx, alone); err == nil {
			continue
		}
		reason := fmt.Sprintf("too few free devices of class %s match request %s", availability.Alternatives(request)[0].DeviceClassName, request.Name)
		if request.Exactly != nil && request.Exactly.DeviceClassName == attribute.NodeClass {
			return "wholeNode needs a machine with exactly that many GPUs, whose NICs are all healthy, free and within maxDistance"
		}
		if request.Exactly != nil && len(request.Exactly.Selectors) > 0 {
			reason += " and its selectors, such as maxDistance"
		}
		return reason
	}
	free, withPair := 0, 0
	for index, gpu := range s.gpus {
		if !s.node.IsFree(sim.GPUDriver(gpu), sim.GPUName(index)) {
			continue
		}
		free++
		if slices.ContainsFunc(s.offer.Devices, func(d dradevice.Device) bool {
			return d.Pair != nil && d.Pair.GPU == gpu.Address && s.node.IsFree(v1alpha1.DriverName, d.Name)
		}) {
			withPair++
		}
	}
	return fmt.Sprintf("no set of free devices meets all its requests and constraints; of %s, %d free and %d with a free pair",
		count(len(s.gpus), "GPU"), free, withPair)
}
