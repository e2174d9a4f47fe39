//go:build linux

package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"k8s.io/klog/v2"

	"railyard.dev/railyard/pkg/inventory"
)

// Locator names the interfaces that a PCI function has on the host now.
type Locator func(inventory.Address) ([]string, error)

// Detach deletes the children, and gives the moved links back to the host as
// they were. The namespace is nil if it is gone; the kernel has then returned
// the moved links itself, and they are found by their PCI address.
func Detach(ctx context.Context, namespace *Namespace, links []Link, locate Locator) error {
	returned := map[*Link]string{}
	if namespace != nil {
		if err := namespace.evict(links, returned); err != nil {
			return err
		}
	}
	var restored []restoredLink
	for i := range links {
		link := &links[i]
		if link.Kind != Moved || link.InPod == nil {
			continue
		}
		onHost, err := link.findOnHost(returned[link], locate)
		if err != nil {
			return fmt.Errorf("find the interface of %s: %w", link.Function, err)
		}
		if onHost == nil {
			// Failing would keep the pod from ever terminating.
			klog.FromContext(ctx).Info("An interface no longer exists and is not restored", "function", link.Function, "interface", link.HostName)
			continue
		}
		if err := link.Saved.restoreLink(ctx, onHost, link.HostName); err != nil {
			return fmt.Errorf("restore %s of %s: %w", link.HostName, link.Function, err)
		}
		restored = append(restored, restoredLink{saved: link.Saved, index: onHost.Attrs().Index})
	}
	restoreNetworking(ctx, restored)
	for i := range links {
		links[i].InPod = nil
	}
	return nil
}

// evict empties the namespace of the links, and notes the names under which it returned them.
func (n *Namespace) evict(links []Link, returned map[*Link]string) error {
	onHost, err := listLinks()
	if err != nil {
		return err
	}
	return n.enter(func(host ns.NetNS) error {
		present, err := listLinks()
		if err != nil {
			return err
		}
		var problems []error
		// Children go before their parents.
		for i := range slices.Backward(links) {
			link := &links[i]
			if link.InPod == nil || link.findIn(present) == nil {
				continue
			}
			inPod := link.findIn(present)
			err := link.removeRules(inPod.Attrs().Index)
			if err == nil && link.Kind == Moved {
				returned[link], err = link.moveBack(inPod, host, onHost)
			} else if err == nil {
				err = netlink.LinkDel(inPod)
			}
			if err != nil {
				problems = append(problems, fmt.Errorf("take %s of %s from the pod: %w", link.InPod.Name, link.Function, err))
			}
		}
		return errors.Join(problems...)
	})
}

func (l *Link) moveBack(inPod netlink.Link, host ns.NetNS, onHost []netlink.Link) (string, error) {
	name, index := l.HostName, l.Saved.Index
	if byName(onHost, name) != nil {
		name = l.fallbackName()
	}
	if slices.ContainsFunc(onHost, func(other netlink.Link) bool { return other.Attrs().Index == index }) {
		index = 0
	}
	// Alternative names travel with the link, and one that the host has would bar its way.
	for _, altName := range inPod.Attrs().AltNames {
		if !slices.Contains(l.Saved.AltNames, altName) {
			if err := netlink.LinkDelAltName(inPod, altName); err != nil {
				return "", err
			}
		}
	}
	return name, move(inPod.Attrs().Index, host, name, index)
}

func (l *Link) fallbackName() string {
	return "ry" + strconv.Itoa(l.Saved.Index)
}

// findOnHost returns nil if the function has no interface any more.
func (l *Link) findOnHost(returnedAs string, locate Locator) (netlink.Link, error) {
	if returnedAs != "" {
		return netlink.LinkByName(returnedAs)
	}
	// It never left, or was brought back. Neither the name nor the index alone is
	// proof: another interface may have taken either.
	link, err := netlink.LinkByIndex(l.Saved.Index)
	if err == nil && (link.Attrs().Name == l.HostName || link.Attrs().Name == l.fallbackName()) {
		return link, nil
	}
	if err != nil && !isNotFound(err) {
		return nil, err
	}
	names, err := locate(l.Function)
	if err != nil {
		return nil, err
	}
	if l.Port >= len(names) {
		return nil, nil //nolint:nilnil // No interface is an answer, not a failure.
	}
	if link, err = netlink.LinkByName(names[l.Port]); isNotFound(err) {
		return nil, nil //nolint:nilnil // As above.
	}
	return link, err
}
