//go:build linux

package attach

import (
	"testing"

	"railyard.dev/railyard/internal/testenv"
)

func TestPFCIsReadFromTheKernelsReply(t *testing.T) {
	reply := []byte{
		0, 21, 0, 0, // struct dcbmsg, with DCB_CMD_IEEE_GET
		8, 0, 1, 0, 'e', 't', 'h', 0, // DCB_ATTR_IFNAME
		20, 0, 13, 0, // DCB_ATTR_IEEE
		8, 0, 1, 0, 1, 1, 1, 1, // DCB_ATTR_IEEE_ETS
		8, 0, 2, 0, 8, 1 << 3, 0, 0, // DCB_ATTR_IEEE_PFC: pfc_cap, pfc_en
	}
	priorities, err := pfcIn([][]byte{reply})
	testenv.Check(t, err)
	testenv.Equal(t, "priorities", 1<<3, priorities)
	_, err = pfcIn([][]byte{reply[:12], nil})
	testenv.Fails(t, err, "does not report PFC")
}
