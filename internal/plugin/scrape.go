//go:build linux

package plugin

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/metrics"
	"railyard.dev/railyard/internal/prepare"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// scraper says what there is to measure, from the last scan and the current records.
type scraper struct {
	publisher *publisher
	owners    *owners
}

// scrape is one listing of the ports.
type scrape struct {
	sysfs   string
	ports   map[portKey]metrics.Port
	closers []func() error
}

type portKey struct {
	device string
	number int
}

func (s scraper) state() (*nodeReport, []*prepare.Record) {
	report := s.publisher.lastReport.Load()
	if report == nil || report.layout == nil {
		report = &nodeReport{layout: &topology.Layout{}}
	}
	// Without the records, ports are still worth having.
	held, _ := s.publisher.preparer.Held(context.Background())
	return report, held
}

func (s scraper) nicLabels(nic *topology.NIC) prometheus.Labels {
	labels := prometheus.Labels{"node": s.publisher.options.NodeName, "nic": string(nic.Address), "role": string(nic.Role)}
	if nic.Rail != topology.NoRail {
		labels["rail"] = strconv.Itoa(nic.Rail)
	}
	var gpus []string
	for _, gpu := range nic.GPUs {
		gpus = append(gpus, string(gpu))
	}
	labels["gpu"] = strings.Join(gpus, ",")
	return labels
}

func with(labels prometheus.Labels, more ...prometheus.Labels) prometheus.Labels {
	labels = maps.Clone(labels)
	for _, m := range more {
		maps.Copy(labels, m)
	}
	return labels
}

func (s scraper) ports() ([]metrics.Port, func()) {
	report, held := s.state()
	sc := &scrape{sysfs: s.publisher.options.Sysfs, ports: map[portKey]metrics.Port{}}
	for i := range report.layout.NICs {
		nic := &report.layout.NICs[i]
		sc.add(nic.NIC, nic.RDMANames(), with(s.nicLabels(nic), prometheus.Labels{"function": "pf"}), true)
		for _, vf := range nic.VFs {
			sc.add(vf, vf.RDMANames(), with(s.nicLabels(nic), prometheus.Labels{"function": "vf"}), false)
		}
	}
	known := s.owners.learn(held)
	for _, record := range held {
		for _, device := range record.Devices {
			for i, member := range device.Members {
				// What several pods send through one port is no one's.
				if nic := report.layout.NIC(member.PF); nic != nil && !device.AdminAccess && (member.Mode != v1alpha1.ModeShared || member.Soft) {
					labels := with(s.nicLabels(nic), holderLabels(record, known), functionLabels(device, member))
					sc.addHeld(s.publisher.preparer, record, member, device.Functions[i], labels)
				}
			}
		}
	}
	return slices.Collect(maps.Values(sc.ports)), func() {
		for _, release := range sc.closers {
			_ = release()
		}
	}
}

func functionLabels(device prepare.Device, member publish.Member) prometheus.Labels {
	labels := prometheus.Labels{"function": "pf"}
	if member.Soft {
		labels["function"] = "soft"
	} else if member.Mode == v1alpha1.ModeVF {
		labels["function"] = "vf"
	}
	if device.Pair != nil {
		labels["gpu"] = string(device.Pair.GPU)
	}
	return labels
}

// add lists a function's ports as the host sees them. A Soft-RoCE NIC has no RDMA device, and goes by its interface.
func (sc *scrape) add(function inventory.NIC, names []string, labels prometheus.Labels, physical bool) (keys []portKey) {
	if len(names) == 0 && physical {
		names = function.NetdevNames()
	}
	for i, name := range names[:min(len(names), len(function.RDMADevices))] {
		for _, port := range function.RDMADevices[i].Ports {
			listed := metrics.Port{Device: name, Number: port.Number, Labels: labels, Open: func(name string) (*os.File, error) { return os.Open(filepath.Join(sc.sysfs, name)) }}
			if physical && port.Netdev != nil {
				listed.InterfaceCounters = func() map[string]uint64 { return attach.Counters(port.Netdev.Name) }
			}
			keys = append(keys, portKey{name, port.Number})
			sc.ports[keys[len(keys)-1]] = listed
		}
	}
	return keys
}

// addHeld reads in the pod's namespace what has left the host's.
func (sc *scrape) addHeld(preparer *prepare.Preparer, record *prepare.Record, member publish.Member, function inventory.NIC, labels prometheus.Labels) {
	whole := member.Mode == v1alpha1.ModeExclusive
	keys := sc.add(function, member.RDMADevices, labels, whole)
	if !whole && len(record.OwnRDMA) == 0 {
		return
	}
	namespace, err := preparer.Namespace(record)
	if err != nil {
		return
	}
	sc.closers = append(sc.closers, namespace.Close)
	links := record.LinksOf(function.Address)
	for i, key := range keys {
		port := sc.ports[key]
		onHost := port.Open
		port.Open = func(name string) (*os.File, error) {
			if file, err := onHost(name); err == nil {
				return file, nil
			}
			root, err := namespace.Sysfs()
			if err != nil {
				return nil, err
			}
			defer root.Close()
			return root.Open(name)
		}
		if whole && i < len(links) && links[i].InPod != nil {
			port.InterfaceCounters = func() map[string]uint64 { return namespace.Counters(links[i].InPod.Index) }
		}
		sc.ports[key] = port
	}
}
