//go:build linux

package attach

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"railyard.dev/railyard/internal/dump"
	"railyard.dev/railyard/pkg/inventory"
)

// RDMA netlink calls act on the calling thread's namespace, so those about a
// pod's devices are made from inside it.

// findRDMA returns nil if the calling thread's namespace has no such device.
func findRDMA(name string) (*netlink.RdmaLink, error) {
	devices, err := dump.Whole(netlink.RdmaLinkList)
	// Without ib_core the protocol does not exist.
	if err != nil && !errors.Is(err, unix.EPROTONOSUPPORT) {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	if i := slices.IndexFunc(devices, func(d *netlink.RdmaLink) bool { return d.Attrs.Name == name }); i >= 0 {
		return devices[i], nil
	}
	return nil, nil //nolint:nilnil // No device is an answer, not a failure.
}

func moveRDMA(name string, to ns.NetNS) error {
	device, err := findRDMA(name)
	if device == nil {
		return err
	}
	if err := netlink.RdmaLinkSetNsFd(device, uint32(to.Fd())); err != nil {
		return fmt.Errorf("move RDMA device %s: %w", name, err)
	}
	return nil
}

// TakeRDMA moves an RDMA device into the namespace, if the host has it. It must
// come before the function's link: the move makes IPoIB links anew on the host.
func (n *Namespace) TakeRDMA(name string) error {
	return moveRDMA(name, n.netns)
}

// ReturnRDMA moves an RDMA device back, if the namespace has it.
func (n *Namespace) ReturnRDMA(name string) error {
	return n.enter(func(host ns.NetNS) error { return moveRDMA(name, host) })
}

// CreateSoftRoCE makes an rxe device on a link of the namespace, unless it exists.
func (n *Namespace) CreateSoftRoCE(name, link string) error {
	return n.enter(func(ns.NetNS) error {
		if device, err := findRDMA(name); device != nil || err != nil {
			return err
		}
		if err := netlink.RdmaLinkAdd(name, "rxe", link); err != nil {
			return fmt.Errorf("create a Soft-RoCE device on %s: check that the node can load rdma_rxe: %w", link, err)
		}
		return nil
	})
}

// DeleteSoftRoCE deletes an rxe device, if it exists.
func (n *Namespace) DeleteSoftRoCE(name string) error {
	return n.enter(func(ns.NetNS) error {
		if device, err := findRDMA(name); device == nil {
			return err
		}
		return netlink.RdmaLinkDel(name)
	})
}

// From the kernel's rdma_netlink.h.
const (
	cmdGetCharDevice   = 15
	attrCharDeviceType = 69
	attrCharDeviceName = 70
	attrCharDevice     = 72
)

// CharDevice asks the kernel for a character device of an RDMA device in the
// namespace: uverbs, with port 0, or a port's umad or issm.
func (n *Namespace) CharDevice(name, kind string, port int) (node inventory.CharDevice, err error) {
	err = n.enter(func(ns.NetNS) error {
		device, err := findRDMA(name)
		if device == nil {
			return errors.Join(err, errors.New("it is not in the pod"))
		}
		request := nl.NewNetlinkRequest(nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT|cmdGetCharDevice, 0)
		request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(device.Attrs.Index)))
		request.AddData(nl.NewRtAttr(attrCharDeviceType, nl.ZeroTerminated(kind)))
		if port != 0 {
			request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(uint32(port))))
		}
		replies, err := request.Execute(unix.NETLINK_RDMA, 0)
		if err != nil {
			return err
		}
		attributes, err := nl.ParseRouteAttrAsMap(slices.Concat(replies...))
		if len(attributes[attrCharDevice].Value) != 8 {
			return errors.Join(err, errors.New("the kernel names none"))
		}
		number := native.Uint64(attributes[attrCharDevice].Value)
		node = inventory.CharDevice{
			Name: strings.TrimRight(string(attributes[attrCharDeviceName].Value), "\x00"), Major: int64(unix.Major(number)), Minor: int64(unix.Minor(number)),
		}
		return nil
	})
	if err != nil {
		return node, fmt.Errorf("find the %s node of %s: %w", kind, name, err)
	}
	return node, nil
}
