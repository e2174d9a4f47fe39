//go:build linux

package attach

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"railyard.dev/railyard/internal/node/kernel"
)

// HostState is the state of a link on the host. It covers what the link loses when it changes namespace, and what a pod
// could change while it has the link.
type HostState struct {
	Index    int
	MAC      string
	MTU      int
	TxQueue  int
	Alias    string
	AltNames []string
	Group    uint32
	Flags    uint32
	Sysctls  []Sysctl
	Entries  []Entry

	Settings []Setting
	IPoIB    *IPoIBSettings
	Driver   *DriverSettings
	// NoXDP is set if the link is known to have had no XDP program.
	NoXDP bool
	// SysctlsUnread is set until FinishSaving has read Sysctls and Driver.
	SysctlsUnread bool
}

// host is the host's network configuration at one moment.
type host struct {
	links   []netlink.Link
	entries []Entry
}

// readHost lists the host's links. It lists addresses, routes and neighbours only if one of the wanted links will be moved.
func readHost(wanted []Link) (*host, error) {
	links, err := kernel.Links()
	if err != nil {
		return nil, err
	}
	h := &host{links: links}
	if slices.ContainsFunc(wanted, func(l Link) bool { return l.Kind == Moved }) {
		h.entries, err = dumpEntries()
	}
	return h, err
}

func (h *host) save(link netlink.Link) (*HostState, error) {
	attrs := link.Attrs()
	state := &HostState{
		Index: attrs.Index, MAC: attrs.HardwareAddr.String(), MTU: attrs.MTU, TxQueue: attrs.TxQLen,
		Alias: attrs.Alias, AltNames: attrs.AltNames, Group: attrs.Group, Flags: attrs.RawFlags, SysctlsUnread: true,
	}
	for _, entry := range h.entries {
		if entry.uses(attrs.Index) {
			state.Entries = append(state.Entries, entry)
		}
	}
	return state, state.saveSettings(link)
}

// FinishSaving adds the sysctls and the ethtool settings to the saved state of the links that will leave the
// host. That takes about a hundred reads for each link, so Inspect, which runs under the node's planning lock,
// leaves it out. The caller must record the links after this call and before it calls Attach.
func FinishSaving(links []Link) {
	defaults := sync.OnceValue(func() []Sysctl { return readSysctls("default") })
	var reads sync.WaitGroup
	defer reads.Wait()
	for _, link := range links {
		saved := link.Saved
		if saved == nil || !saved.SysctlsUnread {
			continue
		}
		reads.Go(func() {
			// IPv6's MTU follows the link's MTU unless it is set separately, and an IPoIB interface may come back with a lower MTU.
			followsLink := Sysctl{Family: "ipv6", Name: "mtu", Value: strconv.Itoa(saved.MTU)}
			// A link that comes back starts from the namespace's defaults, so only the other values are saved.
			saved.Sysctls = slices.DeleteFunc(readSysctls(link.HostName), func(s Sysctl) bool {
				return s == followsLink || slices.Contains(defaults(), s)
			})
		})
		// The kernel serves one ethtool request at a time, under its RTNL lock.
		saved.Driver = readDriverSettings(link.HostName)
		saved.SysctlsUnread = false
	}
}

// restoreLink restores everything except the link's name, addresses, routes and neighbours.
func (s *HostState) restoreLink(ctx context.Context, link netlink.Link) error {
	attrs := link.Attrs()
	name := attrs.Name
	mac := s.hardwareAddress(attrs.HardwareAddr)
	return applySteps([]step{
		{"XDP program", true, func() error { return s.removeXDP(link) }},
		{"hardware address", !bytes.Equal(attrs.HardwareAddr, mac), func() error { return netlink.LinkSetHardwareAddr(link, mac) }},
		{"IPoIB mode", true, func() error { return s.restoreIPoIB(link) }},
		{"MTU", attrs.MTU != s.MTU, func() error { return netlink.LinkSetMTU(link, s.MTU) }},
		{"settings", true, func() error { return s.restoreSettings(link) }},
		{"queue length", attrs.TxQLen != s.TxQueue, func() error { return netlink.LinkSetTxQLen(link, s.TxQueue) }},
		{"alias", attrs.Alias != s.Alias, func() error { return netlink.LinkSetAlias(link, s.Alias) }},
		{"group", attrs.Group != s.Group, func() error { return netlink.LinkSetGroup(link, int(s.Group)) }},
		{"alternative names", !slices.Equal(attrs.AltNames, s.AltNames), func() error { return s.restoreAltNames(link) }},
		// Some settings act only when the link goes up, so they come before the flags.
		{"sysctls", true, func() error { writeSysctls(ctx, name, s.Sysctls); return nil }},
		{"ethtool settings", true, func() error { s.restoreDriver(ctx, name); return nil }},
		{"flags", (attrs.RawFlags^s.Flags)&settableFlags != 0, func() error { return setFlags(attrs.Index, s.Flags) }},
	})
}

// hardwareAddress returns the hardware address to restore. Only the GUID of an IPoIB address is restored: the kernel
// chooses the queue pair number, and the subnet manager chooses the prefix.
func (s *HostState) hardwareAddress(current net.HardwareAddr) net.HardwareAddr {
	saved, _ := net.ParseMAC(s.MAC)
	if portGUID(saved) != nil && portGUID(current) != nil {
		return slices.Concat(current[:ipoibGUIDOffset], portGUID(saved))
	}
	return saved
}

// restoreDriver restores the ethtool settings. It only logs a failure, which must not keep a pod from terminating.
func (s *HostState) restoreDriver(ctx context.Context, name string) {
	if err := s.Driver.restore(name); err != nil {
		klog.FromContext(ctx).Error(err, "Could not restore an ethtool setting", "interface", name)
	}
}

// step is one setting of a link. Its function set is called only if differs is true.
type step struct {
	what    string
	differs bool
	set     func() error
}

func applySteps(steps []step) error {
	for _, s := range steps {
		if !s.differs {
			continue
		}
		if err := s.set(); err != nil {
			return fmt.Errorf("%s: %w", s.what, err)
		}
	}
	return nil
}

func (s *HostState) restoreAltNames(link netlink.Link) error {
	for _, name := range s.AltNames {
		if err := netlink.LinkAddAltName(link, name); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	return nil
}

// settableFlags are the flags that __dev_change_flags takes from a request.
const settableFlags = unix.IFF_UP | unix.IFF_NOARP | unix.IFF_PROMISC | unix.IFF_ALLMULTI | unix.IFF_MULTICAST |
	unix.IFF_DEBUG | unix.IFF_NOTRAILERS | unix.IFF_DYNAMIC | unix.IFF_PORTSEL | unix.IFF_AUTOMEDIA

func setFlags(index int, flags uint32) error {
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	header.Flags = flags
	header.Change = settableFlags
	request.AddData(header)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
