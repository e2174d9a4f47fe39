//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Reboot imitates a power cut on the first node, and spares the control plane. It kills the node's programs and containers,
// removes mounted namespaces and CDI specs, and makes the NICs anew. The kernel keeps running, so the boot ID stays the same.
func (l *Lab) Reboot(ctx context.Context, whileDown func()) error {
	var starts []func() error
	for _, name := range []string{"containerd", "kubelet", "gpu-driver"} {
		start, err := l.kill(name)
		if err != nil {
			return err
		}
		starts = append(starts, start)
	}
	err := errors.Join(l.killContainers(), l.Enter(l.unmountAndWipe), l.replaceNICs())
	whileDown()
	containerdAnswers := func() error {
		_, err := l.Run(ctx, nil, "ctr", "version")
		return err
	}
	for _, start := range starts {
		// The kubelet ends if containerd does not answer.
		err = errors.Join(err, start(), l.Until(ctx, containerdAnswers))
	}
	return err
}

// RebootGuest cuts a guest's power once its disk is in sync, and boots it again. Only /var/lib survives, which has the
// state of containerd, the kubelet and the plugin. It returns when the kubelet has reported the new boot.
func (l *Lab) RebootGuest(ctx context.Context, node int, whileDown func()) error {
	root, err := l.store.GuestRoot(ctx)
	if err != nil {
		return err
	}
	oldBootID, err := l.InGuest(node, "cat /proc/sys/kernel/random/boot_id; sync")
	if err != nil {
		return err
	}
	if _, err := l.kill(NameOfNode(node)); err != nil {
		return err
	}
	whileDown()
	if err := l.boot(root, node, l.options.Guests[node-1-l.options.MoreNodes]); err != nil {
		return err
	}
	return l.Until(ctx, func() error {
		var reported corev1.Node
		if err := l.Client.Get(ctx, client.ObjectKey{Name: NameOfNode(node)}, &reported); err != nil {
			return err
		}
		if reported.Status.NodeInfo.BootID == strings.TrimSpace(oldBootID) {
			return fmt.Errorf("%s has not reported since its reboot", reported.Name)
		}
		return nil
	})
}

// shimOrContained matches the status file of containerd's shim or of a process in a container.
// A process in a container has two IDs: one in the lab, and one in its own PID namespace.
var shimOrContained = regexp.MustCompile(`(?m)^(Name:\tcontainerd-shim.*|NSpid:\t\d+\t\d+)$`)

func (l *Lab) killContainers() error {
	dirs, err := filepath.Glob(l.Path("/proc/[0-9]*"))
	for _, path := range dirs {
		dir, openErr := os.Open(path)
		if openErr != nil {
			continue
		}
		if status, _ := os.ReadFile(filepath.Join(path, "status")); shimOrContained.Match(status) {
			// The process may have ended with its container's first process.
			_ = Process{dir}.Signal(unix.SIGKILL)
		}
		dir.Close()
	}
	return err
}

func (l *Lab) unmountAndWipe() error {
	err := os.RemoveAll(CDIDir)
	pins, _ := filepath.Glob(KubeletDir + "/plugins/*/netns/*")
	for _, pin := range pins {
		err = errors.Join(err, unix.Unmount(pin, unix.MNT_DETACH))
	}
	return err
}

func (l *Lab) replaceNICs() error {
	functions := l.options.Machine.Functions()
	return ns.WithNetNSPath(fmt.Sprintf("/proc/%d/ns/net", l.PID()), func(ns.NetNS) error {
		fabric, err := ns.GetNS(l.Path(fabricPath))
		if err != nil {
			return err
		}
		defer fabric.Close()
		for _, f := range functions {
			err = errors.Join(err, fabric.Do(func(ns.NetNS) error {
				return netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: portIndex(0, f)}})
			}))
		}
		return errors.Join(err, plugIn(fabric, 0, functions))
	})
}
