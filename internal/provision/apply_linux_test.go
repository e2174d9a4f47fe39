package provision

import (
	"encoding/hex"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"railyard.dev/railyard/internal/testenv"
)

// The numbers and structs are those of include/uapi/linux/if_link.h, as do_setvfinfo in net/core/rtnetlink.c reads them.
func TestTheMessageThatGivesAVFItsGUIDs(t *testing.T) {
	const guid = "03000000 00000000 0807060504030201" // struct ifla_vf_guid: the VF, padding, and a 64-bit number
	const want = "1300 0500" +                        // RTM_SETLINK; request, acknowledge
		"00000000 07000000 00000000 00000000" + // struct ifinfomsg, for interface 7
		"3c00 1600" + "3800 0100" + // IFLA_VFINFO_LIST, IFLA_VF_INFO
		"1400 0a00" + guid + "1400 0b00" + guid + // IFLA_VF_IB_NODE_GUID, IFLA_VF_IB_PORT_GUID
		"0c00 0500 03000000 00000000" // IFLA_VF_LINK_STATE auto
	message := guidRequest(7, 3, net.HardwareAddr{1, 2, 3, 4, 5, 6, 7, 8}).Serialize()
	testenv.Equal(t, "message", strings.ReplaceAll(want, " ", ""), hex.EncodeToString(message[4:8])+hex.EncodeToString(message[16:]))
}

func TestLateInterfacesAreAwaitedAndOneThatNeverComesIsGivenUp(t *testing.T) {
	pf := t.TempDir()
	late := filepath.Join(pf, "virtfn0/net/ens0v0")
	time.AfterFunc(100*time.Millisecond, func() { _ = os.MkdirAll(late, 0o755) })
	Provisioner{Patience: time.Minute}.awaitInterfaces(t.Context(), pf, []int{0})
	_, err := os.Stat(late)
	testenv.Check(t, err)

	// The test's own timeout is what fails if this waits for ever.
	Provisioner{Patience: time.Millisecond}.awaitInterfaces(t.Context(), pf, []int{0, 1})
	testenv.Fails(t, write(filepath.Join(pf, "sriov_numvfs"), "2"), "no such file")
}
