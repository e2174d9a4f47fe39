package health

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// errorCounters are those that a bad cable or transceiver raises. Congestion raises none of them.
var errorCounters = []string{
	"counters/symbol_error", "counters/port_rcv_errors", "counters/link_error_recovery",
	"counters/local_link_integrity_errors", "counters/excessive_buffer_overrun_errors", "hw_counters/rx_icrc_encapsulated",
}

func number(sysfs fs.FS, elements ...string) (uint64, bool) {
	text, _ := fs.ReadFile(sysfs, path.Join(elements...))
	n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return n, err == nil
}

// reading is a port's counters at one moment.
type reading struct {
	up bool
	// downs counts drops that came and went between two scans too, if countsDowns.
	downs, errors uint64
	countsDowns   bool
}

func read(sysfs fs.FS, device string, port inventory.Port) reading {
	r, dir := reading{up: port.Active}, path.Join("class/infiniband", device, "ports", strconv.Itoa(port.Number))
	if r.downs, r.countsDowns = number(sysfs, dir, "counters/link_downed"); !r.countsDowns && port.Netdev != nil {
		r.downs, r.countsDowns = number(sysfs, "class/net", port.Netdev.Name, "carrier_down_count")
	}
	for _, name := range errorCounters {
		count, _ := number(sysfs, dir, name)
		r.errors += count
	}
	return r
}

// since returns the drops and errors after an earlier reading. Counters can be reset.
func (r reading) since(earlier reading) (drops, errors uint64) {
	if r.countsDowns && earlier.countsDowns {
		drops = r.downs - min(r.downs, earlier.downs)
	} else if earlier.up && !r.up {
		drops = 1
	}
	return drops, r.errors - min(r.errors, earlier.errors)
}

// Narrowed returns a fault if a function's PCIe link has fewer lanes than both its ends allow.
func Narrowed(sysfs fs.FS, function inventory.PCIFunction) Fault {
	const devices = "bus/pci/devices"
	current, _ := number(sysfs, devices, string(function.Address), "current_link_width")
	widest, _ := number(sysfs, devices, string(function.Address), "max_link_width")
	if n := len(function.Bridges); n > 0 {
		if slot, ok := number(sysfs, devices, string(function.Bridges[n-1]), "max_link_width"); ok && slot > 0 {
			widest = min(widest, slot)
		}
	}
	// A virtual machine reports 0, or 255 for "unknown".
	if current == 0 || current >= widest || widest > 32 {
		return Fault{}
	}
	return Fault{"PCIeNarrowed", fmt.Sprintf("its PCIe link has %d of %d lanes: reseat the card", current, widest)}
}

// Slow returns a fault if a compute NIC's port is slower than is usual for the node's cards of its kind.
func Slow(layout *topology.Layout, nic topology.NIC, port inventory.Port) Fault {
	usual, counts := 0, map[int]int{}
	for _, peer := range layout.NICs {
		if peer.Role == nic.Role && peer.Vendor == nic.Vendor && peer.Device == nic.Device && peer.LinkLayer == nic.LinkLayer {
			rate := peer.KnownRateMbps
			if counts[rate]++; counts[rate] > counts[usual] || counts[rate] == counts[usual] && rate > usual {
				usual = rate
			}
		}
	}
	if nic.Role != v1alpha1.RoleCompute || port.RateMbps == 0 || port.RateMbps >= usual {
		return Fault{}
	}
	return Fault{"SlowLink", fmt.Sprintf("it runs at %g Gb/s, and its peers at %g: check the cable and the switch port", float64(port.RateMbps)/1000, float64(usual)/1000)}
}

// Down returns a fault if a port is not active.
func Down(port inventory.Port) Fault {
	switch {
	case port.Active:
		return Fault{}
	case port.Initializing:
		return Fault{ReasonNoSubnetManager, "its link is up and no subnet manager has configured it: check that one runs on the fabric"}
	default:
		return Fault{ReasonLinkDown, "no port is active: check the cable, the switch, and that the interface is up or the subnet manager runs"}
	}
}
