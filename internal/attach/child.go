//go:build linux

package attach

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// temporaryName is what a child is created as if its own is refused. Some kernels want
// that to be free on the host too, and hosts do have interfaces called rdma0.
func (l *Link) temporaryName() string {
	sum := sha256.Sum256([]byte(l.InPod.Name))
	return "ry" + hex.EncodeToString(sum[:6])
}

// createChild creates the link in the pod's namespace, on a parent in the calling thread's.
func (l *Link) createChild(parent netlink.Link, namespace *Namespace) error {
	err := l.createChildAs(l.InPod.Name, parent, namespace)
	if errors.Is(err, unix.EEXIST) {
		return l.createChildAs(l.temporaryName(), parent, namespace)
	}
	return err
}

func (l *Link) createChildAs(name string, parent netlink.Link, namespace *Namespace) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex = name, parent.Attrs().Index
	attrs.Namespace = netlink.NsFd(namespace.netns.Fd())
	switch l.Kind {
	case IPVlan:
		return netlink.LinkAdd(&netlink.IPVlan{LinkAttrs: attrs, Mode: netlink.IPVLAN_MODE_L2})
	case IPoIB:
		ipoib, ok := parent.(*netlink.IPoIB)
		if !ok {
			return fmt.Errorf("it is a %s link, and only an IPoIB one can have a child: set devicesOnly", parent.Type())
		}
		_, err := ipoibRequest(attrs.Name, ipoib, l.PKey, int(namespace.netns.Fd())).Execute(unix.NETLINK_ROUTE, 0)
		return err
	default:
		return netlink.LinkAdd(&netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_BRIDGE})
	}
}

// ipoibRequest creates a child in its parent's mode. With no key attribute the
// kernel gives it the parent's partition; the netlink library would send zero,
// which is invalid.
func ipoibRequest(name string, parent *netlink.IPoIB, pkey uint16, namespaceFD int) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	request.AddData(nl.NewRtAttr(unix.IFLA_LINK, nl.Uint32Attr(uint32(parent.Index))))
	request.AddData(nl.NewRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(namespaceFD))))

	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.NonZeroTerminated("ipoib"))
	data := info.AddRtAttr(nl.IFLA_INFO_DATA, nil)
	if pkey != 0 {
		data.AddRtAttr(nl.IFLA_IPOIB_PKEY, nl.Uint16Attr(pkey))
	}
	data.AddRtAttr(nl.IFLA_IPOIB_MODE, nl.Uint16Attr(uint16(parent.Mode)))
	request.AddData(info)
	return request
}
