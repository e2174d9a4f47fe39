package inventory

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"railyard.dev/railyard/api/v1alpha1"
)

type scanner struct {
	sysfs

	// rdma maps a PCI function's directory to those of its RDMA devices.
	rdma    map[string][]string
	skipped []v1alpha1.Withheld
	// only, if not nil, holds the functions that are asked for.
	only []Address
}

// Scan reads the file system that is, or copies, /sys. It must implement
// [fs.ReadLinkFS], as [os.DirFS] does.
//
// A device that cannot be understood is listed in Skipped, and a machine
// without RDMA hardware has an empty inventory. Scan fails only if it cannot
// list the devices at all.
func Scan(fsys fs.FS) (*Inventory, error) {
	return scan(fsys, nil)
}

// ScanOnly is a much quicker [Scan] for some functions, which must include the PF of
// each VF. Other functions may be absent or have only an address, and GIDs are not counted.
func ScanOnly(fsys fs.FS, functions ...Address) (*Inventory, error) {
	return scan(fsys, append([]Address{}, functions...))
}

func (s *scanner) wants(dir string) bool {
	return s.only == nil || slices.Contains(s.only, Address(path.Base(dir)))
}

func scan(fsys fs.FS, only []Address) (*Inventory, error) {
	s := &scanner{sysfs: sysfs{fsys}, rdma: map[string][]string{}, only: only}
	if err := s.findRDMADevices(); err != nil {
		return nil, err
	}
	functions, err := s.findFunctions()
	if err != nil {
		return nil, err
	}

	inventory := &Inventory{NetnsMode: NetnsShared}
	if s.text("module/ib_core/parameters/netns_mode") == "N" {
		inventory.NetnsMode = NetnsExclusive
	}
	if device, ok := s.charDevice("class/misc/rdma_cm"); ok {
		inventory.ConnectionManager = &device
	}
	for _, dir := range functions {
		switch {
		case s.exists(dir, "physfn"):
			// A VF is read with its PF.
		case len(s.rdma[dir]) > 0:
			if nic, ok := s.physicalFunction(dir); ok {
				inventory.NICs = s.add(inventory.NICs, nic)
			}
		case s.isGPU(dir):
			inventory.GPUs = append(inventory.GPUs, s.function(dir))
		case s.expectsRDMA(dir):
			s.skipWithoutRDMA(dir)
		case s.class(dir) == classEthernet:
			inventory.Ethernet = append(inventory.Ethernet, s.withVFs(dir, s.softNIC(dir), s.softNIC))
		}
	}
	inventory.Skipped = s.skipped
	return inventory, nil
}

func (s *scanner) skip(device, reason, message string) {
	s.skipped = append(s.skipped, v1alpha1.Withheld{Device: device, Reason: reason, Message: message})
}

func (s *scanner) findRDMADevices() error {
	const class = "class/infiniband"
	names, err := s.listStrictly(class)
	if err != nil {
		return err
	}
	for _, name := range names {
		dir := s.follow(class, name)
		function := functionAbove(dir)
		if strings.HasPrefix(name, SoftRoCEPrefix) {
			continue
		}
		if function == "" {
			if netdev := s.text(dir, "parent"); netdev != "" {
				function = functionAbove(s.follow("class/net", netdev))
			}
		}
		if function == "" {
			s.skip(name, "NotPCI", "it does not link to a PCI function, so it has no place in the topology")
			continue
		}
		s.rdma[function] = append(s.rdma[function], dir)
	}
	return nil
}

// findFunctions returns the directories of all PCI functions, in PCI order.
func (s *scanner) findFunctions() ([]string, error) {
	const bus = "bus/pci/devices"
	names, err := s.listStrictly(bus)
	if err != nil {
		return nil, err
	}
	dirs := slices.Collect(maps.Keys(s.rdma))
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !s.wants(name) }) {
		if dir := s.follow(bus, name); isAddress(path.Base(dir)) && s.rdma[dir] == nil {
			dirs = append(dirs, dir)
		}
	}
	slices.SortFunc(dirs, func(a, b string) int { return Address(path.Base(a)).Compare(Address(path.Base(b))) })
	return dirs, nil
}

// add makes one NIC of a bond that spans cards, since its links cannot be used apart.
func (s *scanner) add(nics []NIC, nic NIC) []NIC {
	first := slices.IndexFunc(nics, func(other NIC) bool { return nic.Bond() != "" && other.Bond() == nic.Bond() })
	if first < 0 {
		return append(nics, nic)
	}
	nics[first].RDMADevices = append(nics[first].RDMADevices, nic.RDMADevices...)
	s.skip(string(nic.Address), "BondMember", fmt.Sprintf("it is part of bond %s, which is published as %s", nic.Bond(), nics[first].Address))
	return nics
}

func (s *scanner) physicalFunction(dir string) (NIC, bool) {
	nic := s.nic(dir, true)
	if len(nic.RDMADevices) == 0 {
		return NIC{}, false
	}
	if s.managesNVSwitch(dir, nic) {
		s.skip(string(nic.Address), "NVSwitchManagement", "it manages the NVSwitches and is not on the network")
		return NIC{}, false
	}
	return s.withVFs(dir, nic, func(vfDir string) NIC { return s.nic(vfDir, false) }), true
}

func (s *scanner) withVFs(dir string, nic NIC, read func(dir string) NIC) NIC {
	nic.MaxVFs = s.number(0, dir, "sriov_totalvfs")
	for i := 0; ; i++ {
		vfDir := s.follow(dir, "virtfn"+strconv.Itoa(i))
		if vfDir == "" {
			return nic
		}
		vf := NIC{PCIFunction: PCIFunction{Address: Address(path.Base(vfDir))}}
		if s.wants(vfDir) {
			vf = read(vfDir)
		}
		vf.LinkLayer = nic.LinkLayer
		nic.VFs = append(nic.VFs, vf)
	}
}

func (s *scanner) nic(dir string, physical bool) NIC {
	nic := NIC{PCIFunction: s.function(dir)}
	// Subfunctions are made by and for other software. They count only where
	// the function has no RDMA device of its own.
	isSubfunction := func(rdmaDir string) bool { return strings.Contains(strings.TrimPrefix(rdmaDir, dir), ".sf.") }
	own := slices.DeleteFunc(slices.Clone(s.rdma[dir]), isSubfunction)
	if len(own) == 0 {
		own = s.rdma[dir]
	}
	for _, rdmaDir := range own {
		device, layer, problem := s.rdmaDevice(dir, rdmaDir, physical)
		if problem != nil {
			s.skip(string(nic.Address), problem.reason, fmt.Sprintf("%s %s", path.Base(rdmaDir), problem.message))
			continue
		}
		if nic.LinkLayer == "" {
			nic.LinkLayer = layer
		}
		nic.RDMADevices = append(nic.RDMADevices, device)
	}
	return nic
}

// managesNVSwitch recognises the ConnectX functions of an HGX B200 baseboard by
// the marker that NVIDIA's fabric manager looks for. Only root can read it.
func (s *scanner) managesNVSwitch(dir string, nic NIC) bool {
	return nic.Vendor == vendorMellanox && nic.LinkLayer == v1alpha1.LinkLayerInfiniBand &&
		strings.Contains(s.text(dir, "vpd"), "SW_MNG")
}

func (s *scanner) skipWithoutRDMA(dir string) {
	address := path.Base(dir)
	for _, name := range s.list(dir, "net") {
		if netdev := s.netdev(path.Join(dir, "net", name)); netdev.MasterKind == masterBond {
			s.skip(address, "BondMember", fmt.Sprintf("it is served by the RDMA device of bond %s", netdev.Master))
			return
		}
	}
	message := "no driver is bound to it: load or bind the NIC's kernel driver"
	if driver := s.linkName(dir, "driver"); driver != "" {
		message = fmt.Sprintf("it is bound to %s and has no RDMA device: load the NIC's RDMA driver, such as mlx5_ib", driver)
	}
	s.skip(address, "NoRDMADevice", message)
}
