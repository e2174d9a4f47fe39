//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

// guestProgram returns the command line that runs a program of the guest root on the host, with that root's libraries.
func guestProgram(root, program string, args ...string) []string {
	libraries := filepath.Join(root, "usr/lib/x86_64-linux-gnu")
	return append([]string{filepath.Join(libraries, "ld-linux-x86-64.so.2"), "--library-path", libraries, filepath.Join(root, program)},
		args...)
}

// makeDisk writes the file system that a guest has as /var/lib and keeps when it reboots.
// The file system starts with containerd's images.
func (l *Lab) makeDisk(ctx context.Context, root string, node int) error {
	contents := shareDir(node) + "/disk"
	if err := os.CopyFS(l.Path(contents+"/containerd"), os.DirFS(l.Path("/var/lib/containerd"))); err != nil {
		return err
	}
	args := guestProgram(root, "usr/sbin/mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", l.Path(contents),
		l.Path(shareDir(node)+"/disk.img"), "2G")
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = []string{"MKE2FS_CONFIG=" + filepath.Join(root, "etc/mke2fs.conf")}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make the disk of %s: %w: %s", NameOfNode(node), err, output)
	}
	return os.RemoveAll(l.Path(contents))
}

func (l *Lab) boot(root string, node int, guest Guest) error {
	share := shareDir(node)
	kernel := guest.kernel().Dir(root)
	args := guestProgram(root, "usr/bin/qemu-system-x86_64",
		"-L", filepath.Join(root, "usr/share/qemu"), "-L", filepath.Join(root, "usr/share/seabios"),
		"-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-M", "q35", "-accel", "tcg,tb-size=1024", "-cpu", "Westmere", "-m", "3G",
		"-kernel", filepath.Join(kernel, "vmlinuz"), "-initrd", filepath.Join(kernel, "initramfs"),
		// With high-resolution timers, the short sleeps of Go's runtime cost an emulated machine most of its time.
		"-append", "console=ttyS0 quiet panic=-1 highres=off preempt=none mitigations=off apparmor=0 "+
			"init_on_alloc=0 norandmaps audit=0 "+guest.KernelArgs,
		"-virtfs", "local,security_model=none,readonly=on,mount_tag=root,path="+root,
		"-virtfs", "local,security_model=none,readonly=on,mount_tag=cache,path="+l.store.Cache,
		"-virtfs", "local,security_model=none,mount_tag=share,path="+share,
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+share+"/disk.img",
	)
	cmd := l.command(context.Background(), "qemu")
	for nic := range 1 + guestNICs {
		bridge := uplinkBridge
		if nic > 0 {
			bridge = RailBridge(nic - 1)
		}
		tap, err := l.newTap(tapName(node, nic), bridge)
		if err != nil {
			return err
		}
		defer tap.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, tap)
		args = append(args, "-netdev", fmt.Sprintf("tap,id=net%d,fd=%d", nic, 3+nic))
		for _, device := range guestDevices(node, nic) {
			args = append(args, "-device", device)
		}
	}
	cmd.Path = args[0]
	cmd.Args = args
	return l.supervise(NameOfNode(node), cmd)
}

func tapName(node, nic int) string {
	return farName(node, "tap"+strconv.Itoa(nic))
}

func guestMAC(node, nic int) net.HardwareAddr {
	return net.HardwareAddr{0x02, 0, 0, 0, byte(node), byte(nic)}
}

// guestDevices returns QEMU's devices for a NIC and for the part of the PCIe tree above it. NIC 0 is the uplink.
func guestDevices(node, nic int) []string {
	options := fmt.Sprintf("netdev=net%d,mac=%s,romfile=", nic, guestMAC(node, nic))
	rootPort := fmt.Sprintf("pcie-root-port,id=root%d,chassis=%[1]d,addr=1%[1]d", nic)
	switch nic {
	case 0:
		return []string{"virtio-net-pci," + options}
	case guestNICs:
		return []string{rootPort, fmt.Sprintf("virtio-net-pci,bus=root%d,%s", nic, options)}
	default:
		return []string{
			rootPort, fmt.Sprintf("x3130-upstream,id=switch%d,bus=root%[1]d", nic),
			fmt.Sprintf("xio3130-downstream,id=gpu%d,bus=switch%[1]d,chassis=%[1]d,slot=1", nic), fmt.Sprintf("pci-testdev,bus=gpu%d", nic),
			fmt.Sprintf("xio3130-downstream,id=nic%d,bus=switch%[1]d,chassis=%[1]d,slot=2", nic), fmt.Sprintf("igb,bus=nic%d,%s", nic, options),
		}
	}
}

func (l *Lab) newTap(name, bridge string) (*os.File, error) {
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1,
		NonPersist: true}
	tap.Name = name
	if err := l.InFabric(func() error {
		return errors.Join(netlink.LinkAdd(tap), joinBridge(tap, bridge), netlink.LinkSetUp(tap))
	}); err != nil {
		return nil, fmt.Errorf("create %s: %w", name, err)
	}
	return tap.Fds[0], nil
}

// LockGuestPort makes the switch port of a guest's rail drop every frame that is not from the NIC's own MAC address.
func (l *Lab) LockGuestPort(node, rail int) (unlock func() error, err error) {
	tap := tapName(node, 1+rail)
	mac := guestMAC(node, 1+rail).String()
	inFabric := func(commands ...string) error {
		return l.InFabric(func() error {
			cmd := exec.Command("bridge", "-batch", "-")
			cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("configure the switch port %s: %w: %s", tap, err, output)
			}
			return nil
		})
	}
	unlock = func() error { return inFabric("link set dev " + tap + " locked off learning on") }
	return unlock, inFabric("link set dev "+tap+" locked on learning off", "fdb replace "+mac+" dev "+tap+" master static")
}
