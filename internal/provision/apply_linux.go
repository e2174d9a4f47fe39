package provision

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Provisioner changes a node's PFs, one at a time.
type Provisioner struct {
	Sysfs string
	Node  string
	// Patience is how long VFs' interfaces may take to appear.
	Patience time.Duration
}

// Apply makes a change. A VF that gets no interface in time is no error: it is
// withheld, and the others are published.
func (p Provisioner) Apply(ctx context.Context, change Change) error {
	pf, err := netlink.LinkByName(change.Netdev)
	if err != nil {
		return fmt.Errorf("find %s: %w", change.Netdev, err)
	}
	if change.MTU != 0 {
		if err := netlink.LinkSetMTU(pf, change.MTU); err != nil {
			return fmt.Errorf("raise the MTU of %s to %d: %w", change.Netdev, change.MTU, err)
		}
	}
	dir := filepath.Join(p.Sysfs, "bus/pci/devices", string(change.PF))
	if change.Recreate {
		// The kernel changes the number only from zero or to it.
		for _, count := range []int{0, change.VFs} {
			if err := write(filepath.Join(dir, "sriov_numvfs"), strconv.Itoa(count)); err != nil {
				return fmt.Errorf("set %d VFs: check that SR-IOV is on in the BIOS, and see the kernel's log: %w", count, err)
			}
		}
		// Drivers refuse to configure VFs that they are still probing.
		p.awaitInterfaces(ctx, dir, change.Identify)
	}
	for _, index := range change.Identify {
		if err := p.identify(pf, change, index); err != nil {
			return fmt.Errorf("give VF %d its identity: %w", index, err)
		}
		if err := p.rebind(filepath.Join(dir, "virtfn"+strconv.Itoa(index))); err != nil {
			return fmt.Errorf("rebind VF %d: %w", index, err)
		}
	}
	p.awaitInterfaces(ctx, dir, change.Identify)
	return nil
}

// write does not create the file: in sysfs a missing one means something.
func write(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

func (p Provisioner) awaitInterfaces(ctx context.Context, pfDir string, vfs []int) {
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, p.Patience, true, func(context.Context) (bool, error) {
		for _, index := range vfs {
			if names, _ := os.ReadDir(filepath.Join(pfDir, "virtfn"+strconv.Itoa(index), "net")); len(names) == 0 {
				return false, nil
			}
		}
		return true, nil
	})
}

func (p Provisioner) identify(pf netlink.Link, change Change, index int) error {
	if !change.InfiniBand {
		return netlink.LinkSetVfHardwareAddr(pf, index, Identity(p.Node, change.PF, index, 6))
	}
	_, err := guidRequest(pf.Attrs().Index, index, Identity(p.Node, change.PF, index, 8)).Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// guidRequest gives an InfiniBand VF its node and port GUID, and makes its link
// follow the PF's. A new VF's is held down.
func guidRequest(pfIndex, vf int, guid net.HardwareAddr) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(pfIndex)
	request.AddData(header)

	list := nl.NewRtAttr(unix.IFLA_VFINFO_LIST, nil)
	info := list.AddRtAttr(nl.IFLA_VF_INFO, nil)
	// The kernel takes a GUID as a number in the host's byte order.
	value := nl.VfGUID{Vf: uint32(vf), GUID: binary.BigEndian.Uint64(guid)}
	info.AddRtAttr(nl.IFLA_VF_IB_NODE_GUID, value.Serialize())
	info.AddRtAttr(nl.IFLA_VF_IB_PORT_GUID, value.Serialize())
	info.AddRtAttr(nl.IFLA_VF_LINK_STATE, (&nl.VfLinkState{Vf: uint32(vf), LinkState: nl.IFLA_VF_LINK_STATE_AUTO}).Serialize())
	request.AddData(list)
	return request
}

// rebind makes a VF's driver read its new identity.
func (p Provisioner) rebind(vfLink string) error {
	target, err := os.Readlink(vfLink)
	if err != nil {
		return err
	}
	address := filepath.Base(target)
	if err := write(filepath.Join(vfLink, "driver/unbind"), address); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return write(filepath.Join(p.Sysfs, "bus/pci/drivers_probe"), address)
}
