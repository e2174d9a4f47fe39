//go:build linux

package lab

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// killInGuest is a format that takes the name of a program. The script kills the program, waits until its threads
// have ended, and leaves its command line in a variable. A process that has ended earlier has no command line.
const killInGuest = `for pid in $(busybox pidof %s); do
	command=$(tr '\0' ' ' </proc/$pid/cmdline)
	[ -z "$command" ] || break
done
kill -KILL $pid
while [ "$(ls /proc/$pid/task 2>/dev/null | wc -l)" -gt 1 ]; do sleep 0.2; done
`

// KillPlugin kills a node's plugin, and returns once the kubelet has started it again.
func (l *Lab) KillPlugin(ctx context.Context, node int) error {
	if err := l.killContained(ctx, node, "railyard-plugin"); err != nil {
		return err
	}
	return l.Until(ctx, func() error {
		_, err := l.Get(ctx, PluginMetrics(node))
		return err
	})
}

// KillController kills the controller. It does not wait for the next controller, which needs some time to get the Lease.
func (l *Lab) KillController(ctx context.Context) error {
	return l.killContained(ctx, 0, "railyard-controller")
}

// killContained kills a program of Railyard's image as soon as it runs, and returns once it has ended.
func (l *Lab) killContained(ctx context.Context, node int, name string) error {
	if l.isGuest(node) {
		_, err := l.InGuest(node, fmt.Sprintf(killInGuest, name))
		return err
	}
	var process Process
	if err := l.Until(ctx, func() (err error) {
		process, err = l.sandboxOf(node).Find(name)
		return err
	}); err != nil {
		return err
	}
	defer process.dir.Close()
	if err := process.Signal(unix.SIGKILL); err != nil {
		return fmt.Errorf("kill %s: %w", name, err)
	}
	return l.Until(ctx, func() error {
		if process.Signal(0) == nil {
			return fmt.Errorf("%s still runs", name)
		}
		return nil
	})
}

// KillKubelet kills a node's kubelet, and returns once the next kubelet has got past its start.
// Until then it would exit if containerd were killed.
func (l *Lab) KillKubelet(ctx context.Context, node int) error {
	return l.restartUntilLogged(ctx, node, "kubelet", "Starting Kubelet Plugin Manager")
}

// KillContainerd kills a node's containerd, and returns once it serves again. A kubelet that started sooner would exit.
func (l *Lab) KillContainerd(ctx context.Context, node int) error {
	return l.restartUntilLogged(ctx, node, "containerd", "containerd successfully booted")
}

func (l *Lab) restartUntilLogged(ctx context.Context, node int, name, line string) error {
	if err := l.restartOn(node, name); err != nil {
		return err
	}
	return l.Until(ctx, func() error {
		log, err := l.logOn(node, name)
		if err == nil && !strings.Contains(log, line) {
			return fmt.Errorf("%s has not logged %q", name, line)
		}
		return err
	})
}

// ReregisterNode deletes a Node, and returns once its kubelet has registered it again, which it does only as it starts.
func (l *Lab) ReregisterNode(ctx context.Context, node int) error {
	object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: NameOfNode(node)}}
	if err := l.Client.Delete(ctx, object); err != nil {
		return err
	}
	if err := l.KillKubelet(ctx, node); err != nil {
		return err
	}
	if err := l.Until(ctx, func() error { return l.Client.Get(ctx, client.ObjectKeyFromObject(object), object) }); err != nil {
		return err
	}
	// The GPU driver would go on naming the deleted Node as the owner of its slice.
	return l.restartOn(node, "gpu-driver")
}

// restartOn does what Restart does, on any node.
func (l *Lab) restartOn(node int, name string) error {
	if !l.isGuest(node) {
		return l.sandboxOf(node).Restart(name)
	}
	program := name
	if name == "gpu-driver" {
		program = gpuDriverName
	}
	// The log is emptied before the script ends, so that no caller reads the lines of the program that was killed.
	start := fmt.Sprintf(": >/share/%s\nsetsid $command >>/share/%[1]s 2>&1 </dev/null &", guestLogName(name))
	_, err := l.InGuest(node, fmt.Sprintf(killInGuest, program)+start)
	return err
}

// logOn does what Log does, on any node.
func (l *Lab) logOn(node int, name string) (string, error) {
	if l.isGuest(node) {
		log, err := os.ReadFile(l.Path(filepath.Join(shareDir(node), guestLogName(name))))
		return string(log), err
	}
	return l.sandboxOf(node).Log(name)
}

// guestLogName is the name of a program's log in a guest's shared directory.
func guestLogName(program string) string { return "guest-" + program + ".log" }
