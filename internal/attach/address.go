//go:build linux

package attach

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/dump"
	"railyard.dev/railyard/internal/kernelfile"
)

const (
	// patience bounds each wait for the kernel or the network.
	patience = 20 * time.Second
	// probeTime is how long another holder of an address has to answer. It is
	// many round trips on a fabric, and is spent once per pod.
	probeTime = 5 * time.Millisecond
)

// Address is an address of a pod's link, and the way out from it.
type Address struct {
	Prefix  netip.Prefix `json:"prefix"`
	Gateway netip.Addr   `json:"gateway,omitzero"`
	// Routes are reached through Gateway whatever the source address.
	Routes []netip.Prefix `json:"routes,omitempty"`
}

// await polls on the calling goroutine, which may be inside a namespace.
func await(ctx context.Context, failure string, done func() (bool, error)) error {
	for began := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil || time.Since(began) > patience {
			return errors.New(failure)
		}
		time.Sleep(min(time.Millisecond+time.Since(began)/4, 50*time.Millisecond))
	}
}

func (l podLink) setSysctl(family, name, value string) error {
	return kernelfile.Write(filepath.Join(sysctlDir(family, l.InPod.Name), name), value)
}

// setPolicy comes before the link goes up. A pod's spec cannot set these, and a move resets them.
func (l podLink) setPolicy() error {
	advertised := "0"
	if l.Addressing == v1alpha1.AddressingRouterAdvertisement {
		advertised = "2"
	}
	needsIPv6 := advertised != "0" || slices.ContainsFunc(l.Addresses, func(a Address) bool { return a.Prefix.Addr().Is6() })
	for _, s := range []Sysctl{
		// With rails in one subnet, each link answers and asks only for its own address.
		{"ipv4", "arp_ignore", "1"}, {"ipv4", "arp_announce", "2"},
		// Traffic may come from another rail, even from another link of this pod.
		{"ipv4", "rp_filter", "2"}, {"ipv4", "accept_local", "1"},
		// The probe takes the place of duplicate detection, which costs a second.
		{"ipv6", "accept_dad", "0"}, {"ipv6", "ndisc_notify", "1"},
		{"ipv6", "accept_ra", advertised}, {"ipv6", "accept_ra_defrtr", advertised}, {"ipv6", "use_tempaddr", "0"},
		{"ipv6", "router_solicitation_delay", "0"}, {"ipv6", "disable_ipv6", "0"},
	} {
		if err := l.setSysctl(s.Family, s.Name, s.Value); err != nil && (s.Family == "ipv4" || needsIPv6) {
			return fmt.Errorf("check that the kernel has %s on: %w", s.Family, err)
		}
	}
	return nil
}

func (l podLink) awaitCarrier(ctx context.Context) error {
	if l.HeldDown || len(l.Addresses) == 0 {
		return nil
	}
	return await(ctx, "it has no carrier: check the NIC's link", func() (bool, error) {
		current, err := l.netlink.LinkByIndex(l.index())
		if err != nil || current.Attrs().RawFlags&unix.IFF_RUNNING == 0 {
			return false, err
		}
		if !slices.ContainsFunc(l.Addresses, func(a Address) bool { return a.Prefix.Addr().Is6() }) {
			return true, nil
		}
		// A neighbour solicitation is sent from the link-local address.
		usable, err := l.usableAddresses()
		return slices.ContainsFunc(usable, func(p netip.Prefix) bool { return p.Addr().IsLinkLocalUnicast() }), err
	})
}

func (l podLink) usableAddresses() ([]netip.Prefix, error) {
	all, err := dump.Whole(func() ([]netlink.Addr, error) { return l.netlink.AddrList(l.device, netlink.FAMILY_ALL) })
	var usable []netip.Prefix
	for _, address := range all {
		if prefix, ok := netipx.FromStdIPNet(address.IPNet); ok && address.Flags&unix.IFA_F_TENTATIVE == 0 {
			usable = append(usable, prefix)
		}
	}
	return usable, err
}

// solicit has the kernel ask who has an address, in the link's own way: ARP on
// Ethernet or IPoIB, or neighbour discovery.
func (l podLink) solicit(address netip.Addr) error {
	return l.netlink.NeighSet(&netlink.Neigh{LinkIndex: l.index(), IP: address.AsSlice(), Flags: netlink.NTF_USE})
}

func (l podLink) forget(address netip.Addr) error {
	if err := l.netlink.NeighDel(&netlink.Neigh{LinkIndex: l.index(), IP: address.AsSlice()}); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func (l podLink) probe(context.Context) error {
	for _, address := range l.Addresses {
		if err := l.solicit(address.Prefix.Addr()); err != nil {
			return fmt.Errorf("ask whether %s is in use: %w", address.Prefix.Addr(), err)
		}
	}
	l.probed = time.Now()
	return nil
}

func (l podLink) checkProbe(context.Context) error {
	if len(l.Addresses) == 0 {
		return nil
	}
	time.Sleep(time.Until(l.probed.Add(probeTime)))
	neighbours, err := dump.Whole(func() ([]netlink.Neigh, error) { return l.netlink.NeighList(l.index(), netlink.FAMILY_ALL) })
	for _, address := range l.Addresses {
		own := address.Prefix.Addr()
		for _, n := range neighbours {
			if n.IP.Equal(own.AsSlice()) && n.State&netlink.NUD_REACHABLE != 0 {
				return fmt.Errorf("%s is already in use by %s: add it to the RDMANetwork's exclude, and recreate the pod", own, n.HardwareAddr)
			}
		}
		err = errors.Join(err, l.forget(own))
	}
	return err
}

func (l podLink) assign(context.Context) error {
	for _, address := range l.Addresses {
		if err := l.netlink.AddrReplace(l.device, &netlink.Addr{IPNet: netipx.PrefixIPNet(address.Prefix)}); err != nil {
			return fmt.Errorf("add %s: %w", address.Prefix, err)
		}
	}
	return nil
}

// learn waits until the addresses can be used, and notes them.
func (l podLink) learn(ctx context.Context) error {
	if l.Addressing == v1alpha1.AddressingRouterAdvertisement {
		return l.learnAdvertised(ctx)
	}
	l.InPod.Addresses = l.Addresses
	if l.HeldDown || len(l.Addresses) == 0 {
		return nil
	}
	return await(ctx, "its addresses stay tentative", func() (bool, error) {
		usable, err := l.usableAddresses()
		return !slices.ContainsFunc(l.Addresses, func(a Address) bool { return !slices.Contains(usable, a.Prefix) }), err
	})
}

// learnAdvertised takes the router out of the main table, where it would compete
// with the pod's default route, to serve as the rail's gateway.
func (l podLink) learnAdvertised(ctx context.Context) error {
	var address Address
	if err := await(ctx, "no router advertises a prefix on it: check the rail's router, or use addressing Pool", func() (bool, error) {
		usable, err := l.usableAddresses()
		i := slices.IndexFunc(usable, func(p netip.Prefix) bool { return p.Addr().Is6() && p.Addr().IsGlobalUnicast() })
		if i >= 0 {
			address.Prefix = usable[i]
		}
		return i >= 0, err
	}); err != nil {
		return err
	}
	if err := l.setSysctl("ipv6", "accept_ra_defrtr", "0"); err != nil {
		return err
	}
	routes, err := dump.Whole(func() ([]netlink.Route, error) { return l.netlink.RouteList(l.device, netlink.FAMILY_V6) })
	for _, route := range routes {
		if route.Gw != nil && route.Protocol == unix.RTPROT_RA && isDefault(route.Dst) {
			address.Gateway, _ = netipx.FromStdIP(route.Gw)
			err = errors.Join(err, l.netlink.RouteDel(&route))
		}
	}
	l.InPod.Addresses = []Address{address}
	return err
}

func isDefault(destination *net.IPNet) bool {
	return destination == nil || !slices.ContainsFunc(destination.Mask, func(b byte) bool { return b != 0 })
}

// announce updates the caches of peers that knew an earlier holder of an address.
// Asking for its own IPv4 address is a gratuitous ARP. For IPv6, ndisc_notify does it.
func (l podLink) announce(ctx context.Context) error {
	for _, address := range l.InPod.Addresses {
		if own := address.Prefix.Addr(); own.Is4() {
			if err := errors.Join(l.solicit(own), l.forget(own)); err != nil {
				klog.FromContext(ctx).Error(err, "Could not announce an address", "address", own)
			}
		}
	}
	return nil
}

// hostAddresses returns a link's addresses on the host, each with its subnet's gateway and routes.
func hostAddresses(link netlink.Link) ([]Address, error) {
	usable, err := podLink{device: link, netlink: &netlink.Handle{}}.usableAddresses()
	if err != nil {
		return nil, err
	}
	routes, err := dump.Whole(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{LinkIndex: link.Attrs().Index}, netlink.RT_FILTER_OIF|netlink.RT_FILTER_TABLE)
	})
	var addresses []Address
	for _, prefix := range slices.DeleteFunc(usable, func(p netip.Prefix) bool { return !p.Addr().IsGlobalUnicast() }) {
		address := Address{Prefix: prefix}
		for _, route := range routes {
			gateway, ok := netipx.FromStdIP(route.Gw)
			if !ok || gateway.Is4() != prefix.Addr().Is4() || address.Gateway.IsValid() && address.Gateway != gateway {
				continue
			}
			address.Gateway = gateway
			if !isDefault(route.Dst) {
				destination, _ := netipx.FromStdIPNet(route.Dst)
				address.Routes = append(address.Routes, destination)
			}
		}
		addresses = append(addresses, address)
	}
	return addresses, err
}
