//go:build linux

package attach

import (
	"errors"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// From the kernel's dcbnl.h.
const (
	dcbGetIEEE        = 21
	dcbAttrName       = 1
	dcbAttrIEEE       = 13
	dcbAttrIEEEPFC    = 2
	dcbHeaderSize     = 4
	pfcEnabledOffset  = 1 // in struct ieee_pfc
	attributeTypeMask = ^uint16(unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
)

// PFC returns the priorities on which an interface has flow control, as a bit each.
func PFC(name string) (uint8, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETDCB, 0)
	request.AddData(raw{unix.AF_UNSPEC, dcbGetIEEE, 0, 0})
	request.AddData(nl.NewRtAttr(dcbAttrName, nl.ZeroTerminated(name)))
	replies, err := request.Execute(unix.NETLINK_ROUTE, 0)
	if err != nil {
		return 0, err
	}
	return pfcIn(replies)
}

func pfcIn(replies [][]byte) (uint8, error) {
	find := func(message []byte, wanted uint16) []byte {
		attributes, _ := nl.ParseRouteAttr(message)
		for _, a := range attributes {
			if a.Attr.Type&attributeTypeMask == wanted {
				return a.Value
			}
		}
		return nil
	}
	for _, reply := range replies {
		if pfc := find(find(reply[min(len(reply), dcbHeaderSize):], dcbAttrIEEE), dcbAttrIEEEPFC); len(pfc) > pfcEnabledOffset {
			return pfc[pfcEnabledOffset], nil
		}
	}
	return 0, errors.New("its driver does not report PFC")
}
