//go:build linux

package attach_test

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"testing/fstest"

	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/testenv"
)

func TestAGIDIsFoundAnywhereInItsTable(t *testing.T) {
	address := netip.MustParseAddr("192.0.2.50")
	for _, v1 := range []int{0, 4, 253} {
		sysfs := fstest.MapFS{}
		write := func(table string, index int, text string) {
			sysfs[fmt.Sprintf("class/infiniband/mlx5_0/ports/1/%s/%d", table, index)] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		for index := range 255 {
			write("gids", index, netip.IPv6Unspecified().StringExpanded())
		}
		for i, kind := range []string{"IB/RoCE v1", "RoCE v2"} {
			write("gids", v1+i, netip.AddrFrom16(address.As16()).StringExpanded())
			write("gid_attrs/types", v1+i, kind)
		}
		index, err := attach.AwaitGID(t.Context(), sysfs, "mlx5_0", 1, address)
		testenv.Check(t, err)
		testenv.Equal(t, "index", v1+1, index)

		over, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = attach.AwaitGID(over, sysfs, "mlx5_0", 1, address.Next())
		testenv.Fails(t, err, "no RoCE v2 GID for 192.0.2.51")
	}
}
