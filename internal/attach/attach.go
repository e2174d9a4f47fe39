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
	var arrived arrivals
	defer arrived.close()
	for i := range links {
		link := &links[i]
		inPod := link.findIn(present)
		if inPod != nil && link.InPod.Index != 0 {
			continue
		}
		// A pod that may administer its network can have deleted the link.
		link.InPod.Index = 0
		if inPod == nil {
			if err := link.bringInto(namespace, links, locate); err != nil {
				return err
			}
		}
		if err := namespace.enter(func(ns.NetNS) error { return arrived.add(link) }); err != nil {
			return link.failure(err)
		}
	}
	if len(arrived.links) == 0 {
		return nil
	}
	return namespace.enter(func(ns.NetNS) error { return arrived.finish(ctx) })
}

// Bring is the first part of an Attach, for links of which none is in the namespace yet. It leaves them down.
func Bring(namespace *Namespace, links []Link, locate Locator) error {
	for i := range links {
		if err := links[i].bringInto(namespace, links, locate); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) bringInto(namespace *Namespace, all []Link, locate Locator) error {
	if err := l.moveOrCreate(namespace, all, locate); err != nil {
		return fmt.Errorf("attach %s of %s: %w", l.HostName, l.Function, err)
	}
	return nil
}

func (l *Link) moveOrCreate(namespace *Namespace, all []Link, locate Locator) error {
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
