//go:build linux

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/e2e/internal/report"
	"railyard.dev/railyard/internal/testenv"
)

// checkJournals judges the journals of a job whose pods have gone, and adds what the pods held to the soak's holdings.
func (s *soak) checkJournals(job soakJob, pods []*corev1.Pod) error {
	var railsOfPods [][]int64
	for _, pod := range pods {
		journal, err := s.journalOf(pod)
		if err := errors.Join(err, s.checkEntries(job, journal)); err != nil {
			return err
		}
		// The pod has done its work, so the first entry is the report of its first container.
		first := *journal.entries[0].Report
		held := holding{pod: pod.Name, from: first.Started}
		for _, entry := range journal.entries {
			if entry.Report == nil {
				continue
			}
			held.until = entry.Report.Started
			if now, then := s.heldIn(journal.node, *entry.Report), s.heldIn(journal.node, first); !slices.Equal(now, then) {
				return fmt.Errorf("pod %s started with %v, and later had %v", pod.Name, then, now)
			}
		}
		if err := s.holdings.add(held, s.heldIn(journal.node, first)); err != nil {
			return err
		}

		var rails []int64
		for _, device := range first.Devices {
			rails = append(rails, device.Rail)
			s.progress.count("devices in the mode " + string(s.modeOf(device)))
		}
		slices.Sort(rails)
		railsOfPods = append(railsOfPods, rails)
		s.progress.count(podsThatRan)
		s.progress.count("pods of the kind " + job.kind.name)
	}
	if len(slices.CompactFunc(slices.Clone(railsOfPods), slices.Equal)) > 1 {
		return fmt.Errorf("the pods of the group have the rails %v", railsOfPods)
	}
	return nil
}

// checkEntries fails unless each container had all its devices as it started, and still had them as it stopped.
func (s *soak) checkEntries(job soakJob, journal podJournal) error {
	for _, entry := range journal.entries {
		var err error
		if entry.Error != "" {
			err = errors.New(entry.Error)
		} else if entry.Report != nil {
			err = s.checkReport(job, journal.node, *entry.Report)
		}
		if err != nil {
			return fmt.Errorf("a container of %s on %s, at the stage %s: %w: %s", journal.pod, lab.NameOfNode(journal.node), entry.Stage, err, journal)
		}
	}
	return nil
}

// checkReport fails unless a container has the devices that its job asks for, and no others.
func (s *soak) checkReport(job soakJob, node int, seen report.Report) error {
	nics := max(job.kind.gpus, 1)
	if len(seen.GPUs) != job.kind.gpus || len(seen.Devices) != nics {
		return fmt.Errorf("it has %d GPUs and %d NICs, want %d and %d", len(seen.GPUs), len(seen.Devices), job.kind.gpus, nics)
	}
	wantNodes := []string{"rdma_cm"}
	for _, device := range seen.Devices {
		if err := s.checkDevice(job, node, device, seen); err != nil {
			return fmt.Errorf("rail %d: %w", device.Rail, err)
		}
		wantNodes = append(wantNodes, s.functions[device.RDMADevices].verbs)
	}
	slices.Sort(wantNodes)
	if nodes := nodeNames(seen); !slices.Equal(nodes, wantNodes) {
		return fmt.Errorf("it may open the device nodes %v, want %v", nodes, wantNodes)
	}
	if addresses := addressesIn(seen); len(addresses) != nics {
		return fmt.Errorf("it has the addresses %v, want one for each NIC", addresses)
	}
	return nil
}

func (s *soak) checkDevice(job soakJob, node int, device report.Device, seen report.Report) error {
	if mode := s.modeOf(device); mode == "" || mode != cmp.Or(job.kind.mode, mode) {
		return fmt.Errorf("the policy or the claim does not allow it to have %s", device.RDMADevices)
	}
	if job.kind.gpus > 0 && !slices.Contains(seen.GPUs, device.BusID) {
		return fmt.Errorf("its NIC is paired with the GPU %s, which it does not have", device.BusID)
	}
	name := fmt.Sprint("rdma", device.Rail)
	i := slices.IndexFunc(seen.Interfaces, func(link report.Interface) bool { return link.Name == name })
	if i < 0 || !seen.Interfaces[i].Up || len(seen.Interfaces[i].Addresses) == 0 {
		return fmt.Errorf("it has no interface %s that is up and has an address", name)
	}
	network := s.rails[device.Rail].network
	if job.tenant != soakTenants[0] {
		network = job.tenant
	}
	network = cmp.Or(job.kind.network, network)
	address, err := netip.ParsePrefix(seen.Interfaces[i].Addresses[0])
	if want := s.subnet(network, node, int(device.Rail)); err == nil && address.Masked() != want {
		return fmt.Errorf("its address %s is not in %s of the network %s", address, want, network)
	}
	return err
}

// modeOf works out a device's mode from its function and the policy, and not from what the plugin says of it.
func (s *soak) modeOf(device report.Device) v1alpha1.Mode {
	rail := s.rails[device.Rail]
	switch {
	case !s.functions[device.RDMADevices].isVF:
		return rail.pfMode()
	case rail.mode == v1alpha1.ModeVF:
		return v1alpha1.ModeVF
	default:
		return ""
	}
}

func addressesIn(seen report.Report) (addresses []string) {
	for _, link := range seen.Interfaces {
		addresses = append(addresses, link.Addresses...)
	}
	return addresses
}

// heldThing is a GPU, a function or an address. Only pods that all share it may have it at the same time.
type heldThing struct {
	name   string
	shared bool
}

// heldIn lists what a container has. A VF and a share both count as a share of their NIC, which no pod may then have whole.
func (s *soak) heldIn(node int, seen report.Report) (things []heldThing) {
	on := " on " + lab.NameOfNode(node)
	for _, gpu := range seen.GPUs {
		things = append(things, heldThing{name: "the GPU " + gpu + on})
	}
	for _, device := range seen.Devices {
		mode := s.modeOf(device)
		things = append(things, heldThing{name: "the NIC " + device.PF + on, shared: mode != v1alpha1.ModeExclusive})
		if mode == v1alpha1.ModeVF {
			things = append(things, heldThing{name: "the VF " + device.RDMADevices + on})
		}
	}
	for _, address := range addressesIn(seen) {
		things = append(things, heldThing{name: "the address " + address})
	}
	return things
}

// holding is the time from a pod's first report to its last. The nodes of a soak share one clock.
type holding struct {
	pod         string
	from, until time.Time
	shared      bool
}

// holdings remembers who has held what. Its methods may be called from any goroutine.
type holdings struct {
	mutex   sync.Mutex
	byThing map[string][]holding
}

// add fails if a pod that was added earlier has held one of the things at the same time.
func (h *holdings) add(held holding, things []heldThing) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.byThing == nil {
		h.byThing = map[string][]holding{}
	}
	for _, thing := range things {
		held.shared = thing.shared
		for _, other := range h.byThing[thing.name] {
			apart := held.until.Before(other.from) || other.until.Before(held.from)
			if !apart && (!held.shared || !other.shared) {
				return fmt.Errorf("%s was held twice: by %s, and by %s", thing.name, other, held)
			}
		}
		h.byThing[thing.name] = append(h.byThing[thing.name], held)
	}
	return nil
}

func (h holding) String() string {
	return fmt.Sprintf("%s from %s until %s", h.pod, h.from.Format(time.StampMilli), h.until.Format(time.StampMilli))
}

func TestTheSoakNoticesWhatIsHeldTwice(t *testing.T) {
	during := func(pod string, from, until int64) holding {
		return holding{pod: pod, from: time.Unix(from, 0), until: time.Unix(until, 0)}
	}
	share, whole := []heldThing{{name: "the NIC", shared: true}}, []heldThing{{name: "the NIC"}}
	var h holdings
	testenv.Check(t, h.add(during("first", 10, 20), share))
	testenv.Check(t, h.add(during("beside", 15, 25), share))
	testenv.Check(t, h.add(during("later", 30, 40), whole))
	testenv.Fails(t, h.add(during("whole beside a share", 5, 12), whole), "the NIC was held twice", "first")
	testenv.Fails(t, h.add(during("share beside the whole", 35, 35), share), "the NIC was held twice", "later")
	testenv.Fails(t, h.add(during("whole beside the whole", 28, 50), whole), "the NIC was held twice", "later")
}
