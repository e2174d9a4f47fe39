//go:build linux

package attach

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"
)

// mountDetached mounts a file system at no path, and returns its root. It is
// unmounted when that is closed.
func mountDetached(fileSystem string) (*os.Root, error) {
	config, err := unix.Fsopen(fileSystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", fileSystem, err)
	}
	defer os.NewFile(uintptr(config), fileSystem).Close()
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, fmt.Errorf("create %s: %w", fileSystem, err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", fileSystem, err)
	}
	defer os.NewFile(uintptr(mount), fileSystem).Close()
	return os.OpenRoot("/proc/self/fd/" + strconv.Itoa(mount))
}

// Sysfs returns sysfs as the namespace sees it, with the RDMA devices that it owns.
func (n *Namespace) Sysfs() (root *os.Root, err error) {
	err = n.enter(func(ns.NetNS) error {
		root, err = mountDetached("sysfs")
		return err
	})
	return root, err
}

// AwaitGID returns the index of an address's RoCE v2 GID. The kernel adds GIDs
// in the background, at the first free index, and only logs a full table.
func AwaitGID(ctx context.Context, sysfs fs.FS, device string, port int, address netip.Addr) (index int, err error) {
	dir := path.Join("class/infiniband", device, "ports", strconv.Itoa(port))
	read := func(elements ...string) string {
		// An unused entry fails to read, or reads as zeros.
		text, _ := fs.ReadFile(sysfs, path.Join(dir, path.Join(elements...)))
		return strings.TrimSpace(string(text))
	}
	err = await(ctx, fmt.Sprintf("%s has no RoCE v2 GID for %s: its GID table may be full, so lower shares or remove addresses", device, address), func() (bool, error) {
		for index = 0; ; index++ {
			entry := strconv.Itoa(index)
			if _, err := fs.Stat(sysfs, path.Join(dir, "gids", entry)); err != nil {
				return false, nil //nolint:nilerr // This is the table's end.
			}
			if gid, _ := netip.ParseAddr(read("gids", entry)); gid.Unmap() == address && read("gid_attrs/types", entry) == "RoCE v2" {
				return true, nil
			}
		}
	})
	return index, err
}
