//go:build linux

package attach

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Attach brings each link into the namespace under the name that ChooseNames
// gave it, and sets it up. It leaves alone a link that is already attached.
// After an error the caller must call Detach.
func Attach(namespace *Namespace, links []Link) error {
	present, err := namespace.links()
	if err != nil {
		return err
	}
	for i := range links {
		link := &links[i]
		if link.findIn(present) != nil {
			continue
		}
		// A pod that may administer its network can have deleted the link.
		link.InPod.Index = 0
		if err := link.bringInto(namespace); err != nil {
			return fmt.Errorf("attach %s of %s: %w", link.HostName, link.Function, err)
		}
	}
	return namespace.enter(func(ns.NetNS) error {
		present, err := listLinks()
		if err != nil {
			return err
		}
		for i := range links {
			if err := links[i].setUp(present); err != nil {
				return fmt.Errorf("set up %s in the pod: %w", links[i].InPod.Name, err)
			}
		}
		return nil
	})
}

func (l *Link) bringInto(namespace *Namespace) error {
	if l.Kind == Moved {
		return l.moveInto(namespace)
	}
	onHost, err := netlink.LinkByName(l.HostName)
	if err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex = l.temporaryName(), onHost.Attrs().Index
	attrs.Namespace = netlink.NsFd(namespace.netns.Fd())
	return netlink.LinkAdd(&netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_BRIDGE})
}

// moveInto does not go by the name alone, which another interface may have taken since Inspect.
func (l *Link) moveInto(namespace *Namespace) error {
	onHost, err := netlink.LinkByIndex(l.Saved.Index)
	if isNotFound(err) {
		onHost, err = netlink.LinkByName(l.HostName)
		if err == nil && onHost.Attrs().HardwareAddr.String() != l.Saved.MAC {
			err = errors.New("it has left the host, and another interface has its name")
		}
	}
	if err != nil {
		return err
	}
	return move(onHost.Attrs().Index, namespace.netns, l.InPod.Name, 0)
}

// temporaryName is what a child is created as. Some kernels want the name to be
// free on the host too, and hosts do have interfaces called rdma0.
func (l *Link) temporaryName() string {
	sum := sha256.Sum256([]byte(l.InPod.Name))
	return "ry" + hex.EncodeToString(sum[:6])
}

func (l *Link) setUp(present []netlink.Link) error {
	if l.InPod.Index != 0 {
		return nil
	}
	link := l.findIn(present)
	if link == nil {
		return unix.ENODEV
	}
	if link.Attrs().Name != l.InPod.Name {
		if err := netlink.LinkSetName(link, l.InPod.Name); err != nil {
			return err
		}
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return err
	}
	l.InPod.Index, l.InPod.MAC = link.Attrs().Index, link.Attrs().HardwareAddr.String()
	return nil
}

// move changes a link's namespace and name in one request, so that it never
// bears a name on the host that udev or another link could want. With newIndex,
// Linux 5.13 and later also give it that index.
func move(index int, to ns.NetNS, name string, newIndex int) error {
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	request.AddData(header)
	request.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(to.Fd()))))
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	if newIndex != 0 {
		request.AddData(nl.NewRtAttr(unix.IFLA_NEW_IFINDEX, nl.Uint32Attr(uint32(newIndex))))
	}
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
