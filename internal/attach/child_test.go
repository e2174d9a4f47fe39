//go:build linux

package attach

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"railyard.dev/railyard/internal/testenv"
)

// The numbers are those of include/uapi/linux/if_link.h. ipoib_new_child_link, in
// drivers/infiniband/ulp/ipoib/ipoib_netlink.c, needs IFLA_LINK, and takes the
// parent's key where there is no IFLA_IPOIB_PKEY.
func TestTheMessageThatCreatesAnIPoIBChild(t *testing.T) {
	const head = "1000 0506" + // RTM_NEWLINK; request, acknowledge, exclusive, create
		"00000000 00000000 00000000 00000000" + // struct ifinfomsg
		"0800 0300 72793100" + // IFLA_IFNAME "ry1"
		"0800 0500 07000000" + // IFLA_LINK 7
		"0800 1c00 09000000" // IFLA_NET_NS_FD 9
	const kind, mode = "0900 0100 69706f6962000000", "0600 0200 01000000" // IFLA_INFO_KIND "ipoib"; IFLA_IPOIB_MODE connected
	parent := &netlink.IPoIB{LinkAttrs: netlink.LinkAttrs{Index: 7}, Pkey: 0x8001, Mode: netlink.IPOIB_MODE_CONNECTED}
	for pkey, info := range map[uint16]string{
		0:      "1c00 1200" + kind + "0c00 0200" + mode,
		0x8005: "2400 1200" + kind + "1400 0200" + "0600 0100 05800000" + mode,
	} {
		message := ipoibRequest("ry1", parent, pkey, 9).Serialize()
		testenv.Equal(t, "message", strings.ReplaceAll(head+info, " ", ""), hex.EncodeToString(message[4:8])+hex.EncodeToString(message[16:]))
	}
}
