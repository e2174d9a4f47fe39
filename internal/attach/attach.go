//go:build linux

package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Attach brings each link into the namespace under the name that ChooseNames
// gave it, sets it up and addresses it. It leaves alone a link that is already
// attached. After an error the caller must call Detach.
func Attach(ctx context.Context, namespace *Namespace, links []Link, locate Locator) error {
	present, err := namespace.links()
	if err != nil {
		return err
	}
	var fresh []*Link
	for i := range links {
		link := &links[i]
		inPod := link.findIn(present)
		if inPod != nil && link.InPod.Index != 0 {
			continue
		}
		// A pod that may administer its network can have deleted the link.
		link.InPod.Index, fresh = 0, append(fresh, link)
		if inPod == nil {
			if err := link.bringInto(namespace, links, locate); err != nil {
				return fmt.Errorf("attach %s of %s: %w", link.HostName, link.Function, err)
			}
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	return namespace.enter(func(ns.NetNS) error { return configure(ctx, fresh) })
}

func (l *Link) bringInto(namespace *Namespace, all []Link, locate Locator) error {
	if l.Kind == Moved {
		onHost, err := l.findOnHost("", locate)
		if err == nil && onHost == nil {
			err = errors.New("it has left the host")
		}
		if err != nil {
			return err
		}
		if err = move(onHost.Attrs().Index, namespace.netns, l.InPod.Name, 0); errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("the pod has one of its alternative names %v: remove that with ip link property del: %w", onHost.Attrs().AltNames, err)
		}
		return err
	}
	createOn := func(parentName string) error {
		parent, err := netlink.LinkByName(parentName)
		if err != nil {
			return err
		}
		return l.createChild(parent, namespace)
	}
	for _, other := range all {
		if other.Kind == Moved && other.HostName == l.HostName {
			// The pod has the parent too.
			return namespace.enter(func(ns.NetNS) error { return createOn(other.InPod.Name) })
		}
	}
	return createOn(l.HostName)
}

// configure runs in the pod's namespace. Each step is taken for all links before
// the next, so that they wait for the kernel and the network together.
func configure(ctx context.Context, links []*Link) error {
	present, err := listLinks()
	if err != nil {
		return err
	}
	var all []podLink
	for _, link := range links {
		found := link.findIn(present)
		if found == nil {
			return fmt.Errorf("%s has not arrived in the pod", link.InPod.Name)
		}
		all = append(all, podLink{link, found})
	}
	for _, step := range []func(podLink, context.Context) error{
		podLink.setUp, podLink.awaitCarrier, podLink.probe, podLink.checkProbe, podLink.assign, podLink.learn, podLink.route, podLink.announce,
	} {
		for _, link := range all {
			if err := step(link, ctx); err != nil {
				return fmt.Errorf("set up %s in the pod: %w", link.InPod.Name, err)
			}
		}
	}
	for _, link := range all {
		link.InPod.Index, link.InPod.MAC = link.index(), link.device.Attrs().HardwareAddr.String()
	}
	return nil
}

// podLink is a link that has arrived in its pod.
type podLink struct {
	*Link

	device netlink.Link
}

func (l podLink) index() int {
	return l.device.Attrs().Index
}

func (l podLink) setUp(context.Context) error {
	attrs := l.device.Attrs()
	if attrs.Name != l.InPod.Name {
		if err := netlink.LinkSetName(l.device, l.InPod.Name); err != nil {
			return err
		}
	}
	if l.MTU != 0 && l.MTU != attrs.MTU {
		if err := netlink.LinkSetMTU(l.device, l.MTU); err != nil {
			return fmt.Errorf("set the MTU to %d: %w", l.MTU, err)
		}
	}
	if err := l.setPolicy(); err != nil {
		return err
	}
	return netlink.LinkSetUp(l.device)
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
