//go:build linux

package attach

import (
	"context"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// arrivals configures links as they come into a pod. Its methods run in the pod's namespace.
//
// The kernel takes long over each move. A link goes up at once, so that it gets
// its carrier while the next ones are moved.
type arrivals struct {
	netlink *netlink.Handle
	links   []podLink
}

// podLink is a link that has arrived in its pod.
type podLink struct {
	*Link

	device  netlink.Link
	netlink *netlink.Handle
}

func (l podLink) index() int {
	return l.device.Attrs().Index
}

func (l *Link) failure(err error) error {
	return fmt.Errorf("set up %s in the pod: %w", l.InPod.Name, err)
}

func (a *arrivals) close() {
	if a.netlink != nil {
		a.netlink.Close()
	}
}

func (a *arrivals) add(link *Link) (err error) {
	if a.netlink == nil {
		if a.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
	}
	l := podLink{Link: link, netlink: a.netlink}
	if l.device, err = a.netlink.LinkByName(link.InPod.Name); isNotFound(err) {
		l.device, err = a.netlink.LinkByName(link.temporaryName())
	}
	if err != nil {
		return fmt.Errorf("it has not arrived: %w", err)
	}
	a.links = append(a.links, l)
	return l.setUp()
}

// finish probes late, as a switch may drop what a port sends just after it comes up. It adds no address until every
// link has probed: a probe goes out from whatever address the pod has, and peers would take that for the probing link's.
func (a *arrivals) finish(ctx context.Context) error {
	for _, round := range [][]func(podLink, context.Context) error{
		{podLink.awaitCarrier}, {podLink.probe}, {podLink.checkProbe, podLink.assign, podLink.learn, podLink.route, podLink.announce},
	} {
		for _, l := range a.links {
			for _, step := range round {
				if err := step(l, ctx); err != nil {
					return l.failure(err)
				}
			}
		}
	}
	for _, l := range a.links {
		l.InPod.Index, l.InPod.MAC = l.index(), l.device.Attrs().HardwareAddr.String()
	}
	return nil
}

func (l podLink) setUp() error {
	attrs := l.device.Attrs()
	if attrs.Name != l.InPod.Name {
		if err := l.netlink.LinkSetName(l.device, l.InPod.Name); err != nil {
			return err
		}
	}
	if l.MTU != 0 && l.MTU != attrs.MTU {
		if err := l.netlink.LinkSetMTU(l.device, l.MTU); err != nil {
			return fmt.Errorf("set the MTU to %d: %w", l.MTU, err)
		}
	}
	if err := l.setPolicy(); err != nil {
		return err
	}
	return l.netlink.LinkSetUp(l.device)
}
