//go:build linux

package attach

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"
)

const (
	// largestGIDTable is rxe's. It ends the search in a table whose every read fails.
	largestGIDTable = 1024
	// A new GID lies past many free entries only if they have been freed since. So for
	// the time that it usually takes to come, the search ends after these many.
	usualGIDTime, usualGIDGap = 30 * time.Millisecond, 8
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
	read := func(table string, index int) (string, error) {
		text, err := fs.ReadFile(sysfs, path.Join(dir, table, strconv.Itoa(index)))
		return strings.TrimSpace(string(text)), err
	}
	began := time.Now()
	err = await(ctx, fmt.Sprintf("%s has no RoCE v2 GID for %s: its GID table may be full, so lower shares or remove addresses", device, address), func() (bool, error) {
		lastUsed := 0
		for index = 0; index-lastUsed <= usualGIDGap || time.Since(began) > usualGIDTime; index++ {
			// An unused entry fails to read, or reads as zeros.
			text, err := read("gids", index)
			if errors.Is(err, fs.ErrNotExist) || index == largestGIDTable {
				return false, nil
			}
			gid, _ := netip.ParseAddr(text)
			if gid.IsValid() && !gid.IsUnspecified() {
				lastUsed = index
			}
			if gid.Unmap() != address {
				continue
			}
			if kind, _ := read("gid_attrs/types", index); kind == "RoCE v2" {
				return true, nil
			}
		}
		return false, nil
	})
	return index, err
}
