package podinfo

import (
	"fmt"
	"slices"
	"strings"
)

// Finding is the outcome for one RDMA device.
type Finding struct {
	OK   bool
	Text string
}

// Check compares a container's devices with what its own ibv_devices printed,
// warnings included. Only the image's libibverbs knows which ABI versions it supports.
func (d Devices) Check(ibvDevices string) []Finding {
	var findings []Finding
	for _, nic := range d.NICs {
		for _, device := range nic.RDMADevices {
			findings = append(findings, checkDevice(nic, device, ibvDevices))
		}
	}
	return findings
}

func checkDevice(nic NIC, device RDMADevice, ibvDevices string) Finding {
	cause := "no provider library in the image drives it"
	for line := range strings.Lines(ibvDevices) {
		words := strings.Fields(line)
		if len(words) > 0 && words[0] == device.Name {
			return Finding{OK: true, Text: device.Name + ": ok"}
		}
		// Older releases name the device by its path in sysfs.
		if _, warning, ok := strings.Cut(line, "Warning: "); ok && strings.Contains(warning, "kernel ABI") &&
			slices.ContainsFunc(words, func(word string) bool { return word == device.Name || strings.HasSuffix(word, "/"+device.Name) }) {
			cause = strings.TrimSpace(warning)
		}
	}
	return Finding{Text: fmt.Sprintf("%s: libibverbs does not list it: %s. The host's driver is %s, with ABI version %d: "+
		"install a matching provider in the image, or ask the administrator for providerMounts", device.Name, cause, nic.Driver, device.ABIVersion)}
}
