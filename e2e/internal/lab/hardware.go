//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/google/renameio/v2"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"railyard.dev/railyard/internal/dump"
	"railyard.dev/railyard/internal/machine"
)

const (
	// fabricPath is the network namespace that stands for the switches. It has
	// a bridge per rail, and the far end of each NIC's veth.
	fabricPath = workDir + "/fabric"
	// firstPortIndex is the interface index of the first function's far end. A
	// veth reports its peer's index, and so tells which function it is.
	firstPortIndex = 1000
)

func createUplink() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	uplink := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	uplink.Name, uplink.HardwareAddr = "uplink0", net.HardwareAddr{2, 0, 0, 0, 0, 1}
	err = errors.Join(netlink.LinkSetUp(lo), netlink.LinkAdd(uplink), netlink.LinkSetUp(uplink))
	for _, cidr := range []string{nodeIP + "/24", serviceIP + "/32"} {
		address, parseErr := netlink.ParseAddr(cidr)
		err = errors.Join(err, parseErr, netlink.AddrAdd(uplink, address))
	}
	if err != nil {
		return fmt.Errorf("give the node its addresses: %w", err)
	}
	return nil
}

// createHardware writes the machine's sysfs, and makes a veth for each of its interfaces.
func createHardware(m machine.Machine) error {
	if err := os.CopyFS(SysfsDir, m.Sysfs()); err != nil {
		return fmt.Errorf("write sysfs: %w", err)
	}
	fabric, err := createFabric()
	if err != nil {
		return fmt.Errorf("create the fabric's namespace: %w", err)
	}
	defer fabric.Close()
	functions := m.Functions()
	for _, f := range functions {
		if f.Netdev == "" {
			continue
		}
		if err := fabric.Do(func(node ns.NetNS) error { return plugIn(f, node) }); err != nil {
			return fmt.Errorf("create %s: %w", f.Netdev, err)
		}
		// As on a real host, PFs are up and VFs are down.
		if f.PF == nil {
			if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: f.Netdev}}); err != nil {
				return fmt.Errorf("set %s up: %w", f.Netdev, err)
			}
		}
	}
	updates := make(chan netlink.LinkUpdate, 4096)
	if err := netlink.LinkSubscribe(updates, nil); err != nil {
		return err
	}
	go func() {
		shown := map[*machine.Function]string{}
		for _, f := range functions {
			shown[f] = f.Netdev
		}
		for range updates {
			if len(updates) == 0 {
				mirror(shown)
			}
		}
	}()
	return nil
}

func createFabric() (ns.NetNS, error) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- errors.Join(os.WriteFile(fabricPath, nil, 0o400), unix.Unshare(unix.CLONE_NEWNET),
			mount("/proc/thread-self/ns/net", fabricPath, "", unix.MS_BIND))
	}()
	if err := <-done; err != nil {
		return nil, err
	}
	return ns.GetNS(fabricPath)
}

// plugIn runs in the fabric's namespace.
func plugIn(f *machine.Function, node ns.NetNS) error {
	rail := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	if f.PF == nil {
		rail.Name = "rail" + strconv.Itoa(f.Index)
		if err := errors.Join(netlink.LinkAdd(rail), netlink.LinkSetUp(rail)); err != nil {
			return err
		}
	} else {
		rail.Name = "rail" + strconv.Itoa(f.PF.Index)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Index = "to-"+f.Netdev, firstPortIndex+f.Index
	port := netlink.NewVeth(attrs)
	port.PeerName, port.PeerNamespace = f.Netdev, netlink.NsFd(node.Fd())
	if err := errors.Join(netlink.LinkAdd(port), netlink.LinkSetMaster(port, rail)); err != nil || f.Down {
		return err
	}
	return netlink.LinkSetUp(port)
}

// mirror does what the kernel does to sysfs: an interface that leaves the host
// leaves its function's directory, and a port follows its PF's carrier. shown
// holds the name that each function's interface has there now.
func mirror(shown map[*machine.Function]string) {
	links, err := dump.Whole(netlink.LinkList)
	if err != nil {
		log.Print(err)
		return
	}
	onHost := map[int]*netlink.LinkAttrs{}
	for _, link := range links {
		if link.Type() == "veth" {
			onHost[link.Attrs().ParentIndex-firstPortIndex] = link.Attrs()
		}
	}
	for f, old := range shown {
		name, pf := "", f
		if link := onHost[f.Index]; link != nil {
			name = link.Name
		}
		if f.PF != nil {
			pf = f.PF
		}
		err := rename(filepath.Join(SysfsDir, f.Dir(), "net"), old, name)
		if link := onHost[pf.Index]; link != nil {
			err = errors.Join(err, setPortState(f, link.RawFlags&unix.IFF_LOWER_UP != 0))
		}
		// A test may have taken the function off the bus.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Print(err)
		}
		shown[f] = name
	}
}

func rename(netDir, old, name string) error {
	if old == name {
		return nil
	}
	if old != "" {
		if err := os.RemoveAll(filepath.Join(netDir, old)); err != nil || name == "" {
			return err
		}
	}
	return os.Mkdir(filepath.Join(netDir, name), 0o755)
}

func setPortState(f *machine.Function, up bool) error {
	state, rate := "1: DOWN\n", 10
	if up {
		state, rate = "4: ACTIVE\n", f.RateGbps
	}
	dir := filepath.Join(SysfsDir, f.PortDir())
	if current, err := os.ReadFile(filepath.Join(dir, "state")); err != nil || string(current) == state {
		return err
	}
	return errors.Join(
		renameio.WriteFile(filepath.Join(dir, "rate"), fmt.Appendf(nil, "%d Gb/sec (4X)\n", rate), 0o644, renameio.WithTempDir(dir)),
		renameio.WriteFile(filepath.Join(dir, "state"), []byte(state), 0o644, renameio.WithTempDir(dir)),
	)
}

// SetCable plugs in or pulls the cable of the NIC with the given interface.
func (l *Lab) SetCable(netdev string, plugged bool) error {
	fabric, err := ns.GetNS(l.Path(fabricPath))
	if err != nil {
		return err
	}
	defer fabric.Close()
	return fabric.Do(func(ns.NetNS) error {
		port, err := netlink.LinkByName("to-" + netdev)
		if err != nil {
			return err
		}
		if plugged {
			return netlink.LinkSetUp(port)
		}
		return netlink.LinkSetDown(port)
	})
}
