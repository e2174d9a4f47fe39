//go:build linux

package plugin

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"railyard.dev/railyard/internal/hook"
)

// sandboxes attaches claims as soon as a pod's sandbox exists. That saves time, and some
// claims' device nodes are known only afterwards: the runtime fixes a container's nodes
// before the hook runs. It also gives containers their settings.
//
// NRI fails open, so nothing relies on it: the hook refuses a container whose nodes are wrong.
type sandboxes struct {
	driver    *driver
	connected func()
}

// nriIndex is late, so that what other plugins set counts as the container's own.
const nriIndex = "90"

// nriPatience is well within the kubelet's 45 s for a call.
const nriPatience = 20 * time.Second

func serveNRI(ctx context.Context, socket string, driver *driver) {
	// A pod that was prepared before the first attempt had ended could miss its settings.
	tried := sync.OnceFunc(func() { close(driver.serving) })
	defer time.AfterFunc(nriPatience, tried).Stop()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		defer tried()
		if !isSocket(socket) {
			return
		}
		plugin, err := stub.New(sandboxes{driver, tried}, stub.WithPluginName("railyard"), stub.WithPluginIdx(nriIndex),
			stub.WithSocketPath(socket), stub.WithOnClose(func() {}))
		if err == nil {
			defer context.AfterFunc(ctx, plugin.Stop)()
			err = plugin.Run(ctx)
		}
		if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Lost the connection to NRI")
		}
	}, time.Second)
}

func isSocket(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

// Synchronize implements stub.SynchronizeInterface. The runtime creates no container until the plugin has joined.
func (s sandboxes) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	s.connected()
	return nil, nil
}

// RunPodSandbox implements stub.RunPodInterface. It waits only where it must, and then
// answers before the runtime's deadline, which would drop the connection.
func (s sandboxes) RunPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	report := func(err error) {
		// The hook tries again, and fails the container with the reason.
		if err != nil {
			klog.FromContext(ctx).Error(err, "Could not attach ahead of the first container", "pod", klog.KRef(pod.GetNamespace(), pod.GetName()))
		}
	}
	claims, needed, err := s.driver.preparer.EarlyAttaches(ctx, pod.GetUid())
	if report(err); len(claims) == 0 {
		return nil
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), hook.Patience)
		defer cancel()
		report(s.attach(ctx, pod, claims, !needed))
	}()
	if !needed {
		return nil
	}
	budget := api.DefaultPluginRequestTimeout
	if deadline, ok := ctx.Deadline(); ok {
		budget = time.Until(deadline)
	}
	select {
	case <-done:
	case <-time.After(budget * 9 / 10):
	}
	return nil
}

func (s sandboxes) attach(ctx context.Context, pod *api.PodSandbox, claims []types.UID, headStart bool) error {
	for _, entry := range pod.GetLinux().GetNamespaces() {
		if entry.GetType() != "network" || entry.GetPath() == "" {
			continue
		}
		namespace, err := os.Open(entry.GetPath())
		if err != nil {
			return err
		}
		defer namespace.Close()
		for _, claim := range claims {
			request := hook.Request{ClaimUID: string(claim), Pod: hook.Pod{UID: pod.GetUid(), Name: pod.GetName()}, HeadStart: headStart}
			if err := s.driver.attach(ctx, request, namespace); err != nil {
				return err
			}
		}
	}
	return nil
}

// softRoCELacks says what keeps Soft-RoCE from working in pods, or returns "".
func softRoCELacks(nriSocket string) string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only for a bad pointer.
	return softRoCELacksOn(unix.ByteSliceToString(name.Release[:]), nriSocket)
}

func softRoCELacksOn(kernelRelease, nriSocket string) string {
	// Before this, rxe's sockets and routes were always the host's.
	if kernel, err := version.ParseGeneric(kernelRelease); err == nil && kernel.LessThan(version.MajorMinor(7, 1)) {
		return fmt.Sprintf("Soft-RoCE in pods needs Linux 7.1, and this is %s: upgrade the kernel", kernelRelease)
	}
	if !isSocket(nriSocket) {
		return fmt.Sprintf("Soft-RoCE needs NRI, and there is no socket at %s: turn NRI on in the container runtime", nriSocket)
	}
	return ""
}
