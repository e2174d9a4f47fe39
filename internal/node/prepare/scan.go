//go:build linux

package prepare

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/node/attach"
	"railyard.dev/railyard/pkg/inventory"
)

const pciDevices = "bus/pci/devices"

// Scan returns the node's inventory and the records of the prepared claims. A function that is in a pod appears as it
// was before it left the host. Scan waits for no claim's lock.
func (p *Preparer) Scan(ctx context.Context) (*inventory.Inventory, []*Record, error) {
	scan := p.scans.begin()
	defer p.scans.end(scan)
	records, err := p.records.current(ctx)
	if err != nil {
		return nil, nil, err
	}
	p.vfStates.refresh()
	found, err := inventory.Scan(p.vfStates)
	if err != nil {
		return nil, nil, fmt.Errorf("read sysfs: %w", err)
	}
	restoreAbsent(found, slices.Concat(absentFunctions(records...), p.scans.end(scan)))
	return found, records, nil
}

// scanFor reads only the functions of the given devices, as the host sees them.
func (p *Preparer) scanFor(devices []dradevice.Device) (*inventory.Inventory, error) {
	var functions []inventory.Address
	for _, device := range devices {
		for _, member := range device.Members {
			functions = append(functions, member.PF, member.Function.Address)
		}
	}
	found, err := inventory.ScanOnly(p.options.Sysfs, functions...)
	if err != nil {
		return nil, fmt.Errorf("read sysfs: %w", err)
	}
	return found, nil
}

// scanOf reads only the functions of a claim, as the host sees them.
func (p *Preparer) scanOf(record *Record) (*inventory.Inventory, error) {
	var devices []dradevice.Device
	for _, device := range record.Devices {
		devices = append(devices, device.Device)
	}
	return p.scanFor(devices)
}

// hasSameVerbsNodes reports whether each RDMA device of a claim still has the name and the verbs node that the record
// says. Unlike a scan, it reads nothing that costs a firmware command. It vouches for no claim that has management nodes.
func (p *Preparer) hasSameVerbsNodes(record *Record) bool {
	for _, device := range record.Devices {
		for _, function := range device.Functions {
			for _, rdma := range function.RDMADevices {
				owner, _ := fs.ReadFile(p.options.Sysfs, path.Join(pciDevices, string(function.Address), "infiniband_verbs", rdma.Verbs.Name, "ibdev"))
				if device.Management || strings.TrimSpace(string(owner)) != rdma.Name {
					return false
				}
			}
		}
	}
	return true
}

// scans tracks the scans that are under way. It tells each scan which functions have begun to leave the host since the
// scan read the records. The scan would otherwise report those functions as lost.
type scans struct {
	mutex   sync.Mutex
	running map[*runningScan]bool
}

type runningScan struct{ left []absentFunction }

// begin registers a scan. It must be called before the scan reads the records.
func (s *scans) begin() *runningScan {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.running == nil {
		s.running = map[*runningScan]bool{}
	}
	scan := &runningScan{}
	s.running[scan] = true
	return scan
}

// end unregisters a scan, and returns the functions that left the host during it. It may be called more than once.
func (s *scans) end(scan *runningScan) []absentFunction {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.running, scan)
	return scan.left
}

// markLeaving tells the running scans that a claim's functions are leaving the host. It must be called after the record
// of the attach is saved, and before anything is moved.
func (s *scans) markLeaving(record *Record) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for scan := range s.running {
		scan.left = append(scan.left, absentFunctions(record)...)
	}
}

// absentFunction is a function that is wholly or partly in a pod, as it was when its claim was prepared.
type absentFunction struct {
	saved inventory.NIC
	// withRDMA is set if the function's RDMA devices have left the host as well as its interfaces.
	withRDMA bool
}

// absentFunctions lists the functions that the records have taken into pods. It copies their ports, because users of
// the inventory change ports.
func absentFunctions(records ...*Record) []absentFunction {
	var absent []absentFunction
	for _, record := range records {
		if record.Attachment == nil || record.Attachment.Host {
			continue
		}
		for _, device := range record.Devices {
			for _, saved := range device.Functions {
				withRDMA := record.ownsRDMAOf(saved.Address) && !saved.Soft
				moved := slices.ContainsFunc(record.LinksOf(saved.Address), func(l attach.Link) bool { return l.Kind == attach.Moved })
				if !withRDMA && !moved {
					continue
				}
				saved.RDMADevices = slices.Clone(saved.RDMADevices)
				for i := range saved.RDMADevices {
					saved.RDMADevices[i].Ports = slices.Clone(saved.RDMADevices[i].Ports)
				}
				absent = append(absent, absentFunction{saved: saved, withRDMA: withRDMA})
			}
		}
	}
	return absent
}

// restoreAbsent adds to an inventory the parts of functions that the host cannot see while pods have them, so that
// those functions keep their place in the ResourceSlices.
func restoreAbsent(found *inventory.Inventory, absent []absentFunction) {
	for _, function := range absent {
		if !function.withRDMA {
			restorePorts(found.Function(function.saved.Address), function.saved)
			continue
		}
		found.Restore(function.saved)
		// The scan skips an RDMA device that it sees in the middle of a move, because the device then
		// lacks its verbs node or its ports.
		address := string(function.saved.Address)
		found.Skipped = slices.DeleteFunc(found.Skipped, func(w v1alpha1.Withheld) bool { return w.Device == address })
	}
}

func restorePorts(function *inventory.NIC, saved inventory.NIC) {
	if function == nil {
		return
	}
	if function.Soft {
		// The state of a Soft-RoCE port is the state of its interface, which the host cannot see now.
		function.RDMADevices = saved.RDMADevices
		return
	}
	for d := range min(len(function.RDMADevices), len(saved.RDMADevices)) {
		ports, savedPorts := function.RDMADevices[d].Ports, saved.RDMADevices[d].Ports
		for p := range min(len(ports), len(savedPorts)) {
			ports[p].Netdev = savedPorts[p].Netdev
		}
	}
}

// locator returns a function that finds the interfaces of a claim's functions on the host.
func (p *Preparer) locator(record *Record) attach.Locator {
	return func(address inventory.Address) ([]string, error) {
		found, err := p.scanOf(record)
		if err != nil {
			return nil, err
		}
		if function := found.Function(address); function != nil && len(function.RDMADevices) > 0 {
			return function.NetdevNames(), nil
		}
		return p.interfacesOf(address), nil
	}
}

// interfacesOf lists a function's interfaces in the order of their ports. It is used when the function's RDMA device is
// in a pod, so that the inventory has no ports for the function.
func (p *Preparer) interfacesOf(address inventory.Address) []string {
	dir := path.Join(pciDevices, string(address), "net")
	entries, _ := fs.ReadDir(p.options.Sysfs, dir)
	names := make([]string, len(entries))
	for _, entry := range entries {
		text, _ := fs.ReadFile(p.options.Sysfs, path.Join(dir, entry.Name(), "dev_port"))
		port, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		if port < 0 || port >= len(names) || names[port] != "" {
			// The interfaces cannot be told apart.
			return nil
		}
		names[port] = entry.Name()
	}
	return names
}
