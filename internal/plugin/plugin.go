//go:build linux

// Package plugin is the kubelet plugin. It keeps a node's ResourceSlices and
// RDMANode true to the hardware, and serves the kubelet and the hook.
package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	metadatav1beta1 "k8s.io/dynamic-resource-allocation/api/metadata/v1beta1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/container"
	"railyard.dev/railyard/internal/health"
	"railyard.dev/railyard/internal/hook"
	"railyard.dev/railyard/internal/metrics"
	"railyard.dev/railyard/internal/prepare"
	"railyard.dev/railyard/internal/publish"
)

// Options are the plugin's flags.
type Options struct {
	NodeName string
	Sysfs    string
	// KubeletDir, CDIDir and HookDir have the same paths on the host and in the container.
	KubeletDir string
	CDIDir     string
	// HookDir defaults to a directory in the plugin's own.
	HookDir string
	// NRISocket is the runtime's, where it has NRI.
	NRISocket string
	// ProgramDir holds the hook and the check in the image.
	ProgramDir string
	// NVIDIAProcDir maps the UUIDs of NVIDIA's GPUs to their addresses.
	NVIDIAProcDir string
	// LockedMemory is containers' limit: unlimited, inherit or a size.
	LockedMemory string
	// TopologyFiles are tried in order, and the first that exists is used.
	TopologyFiles  []string
	RescanInterval time.Duration
	// SettleTime is how long the scheduler may take to record a device that it
	// chose just before the device was withdrawn.
	SettleTime     time.Duration
	HealthAddress  string
	MetricsAddress string
	Health         health.Thresholds
	Settings       publish.Settings
}

func (o Options) dir() hook.Dir {
	return hook.Dir(filepath.Join(o.KubeletDir, "plugins", v1alpha1.DriverName))
}

func (o Options) validate() error {
	switch {
	case o.NodeName == "":
		return fmt.Errorf("--node-name is empty: set it, or NODE_NAME, to the name of this Node")
	case o.RescanInterval <= 0:
		return fmt.Errorf("--rescan-interval is %s: give a positive time, such as 15s", o.RescanInterval)
	}
	return o.Settings.Validate()
}

// Run serves until the context ends or something fails for good.
func Run(ctx context.Context, options Options, config *rest.Config) error {
	if err := options.validate(); err != nil {
		return err
	}
	cluster, err := newCluster(options.NodeName, config)
	if err != nil {
		return err
	}
	publisher := newPublisher(ctx, options, cluster)
	outfitter, err := newOutfitter(options)
	if err != nil {
		return err
	}
	if err := errors.Join(removeLeftovers(options), outfitter.RemoveUnfinished()); err != nil {
		klog.FromContext(ctx).Error(err, "Could not remove an earlier plugin's temporary files")
	}
	if publisher.lockedMemoryErr = tryLockedMemory(outfitter.LockedMemory); publisher.lockedMemoryErr != nil {
		outfitter.LockedMemory = 0
	}
	if publisher.preparer, err = newPreparer(options, outfitter.Hook, publisher); err != nil {
		return err
	}
	outfitter.Record = publisher.preparer.Record
	listener, err := hook.Listen(options.dir())
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	status := newClaimReporter(publisher)
	publisher.healthChanged = status.changed
	registry := prometheus.NewRegistry()
	driver := &driver{preparer: publisher.preparer, publisher: publisher, status: status, outfitter: outfitter, operations: metrics.NewOperations(options.NodeName, registry), fail: fail}
	probes := &probes{publisher: publisher}

	// The hook needs no API server, so containers start even while that is away.
	group.Go(func() error { return hook.Serve(ctx, listener, driver.attach) })
	group.Go(func() error { return serveHTTP(ctx, "tcp", options.HealthAddress, probes.handler()) })
	group.Go(func() error {
		return serveHTTP(ctx, "tcp", options.MetricsAddress, metricsHandler(registry, publisher))
	})
	group.Go(func() error {
		return serveHTTP(ctx, "unix", filepath.Join(string(options.dir()), captureSocket), http.HandlerFunc(publisher.serveCapture))
	})
	group.Go(func() error { serveNRI(ctx, options.NRISocket, driver); return nil })
	group.Go(func() error { status.run(ctx); return nil })
	group.Go(func() error { driver.sweep(ctx); return nil })
	group.Go(func() error { return serveKubelet(ctx, options, driver, probes) })
	return group.Wait()
}

func newOutfitter(options Options) (outfitter *container.Outfitter, err error) {
	outfitter = &container.Outfitter{Dir: filepath.Join(string(options.dir()), "containers")}
	if outfitter.LockedMemory, err = parseLockedMemory(options.LockedMemory); err != nil {
		return nil, err
	}
	binDir := cmp.Or(options.HookDir, filepath.Join(string(options.dir()), "bin"))
	if outfitter.Hook, err = install(filepath.Join(options.ProgramDir, "railyard-hook"), binDir); err != nil {
		return nil, err
	}
	outfitter.Check, err = install(filepath.Join(options.ProgramDir, "railyard-check"), binDir)
	return outfitter, err
}

func newPreparer(options Options, hookPath string, node *publisher) (*prepare.Preparer, error) {
	bootID, err := hook.BootID()
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(options.Sysfs); err != nil {
		return nil, fmt.Errorf("--sysfs: %w", err)
	}
	return prepare.New(prepare.Options{
		Sysfs: node.sysfs, Dir: options.dir(), CDIDir: options.CDIDir, HookPath: hookPath, BootID: bootID,
	}, node)
}

func serveKubelet(ctx context.Context, options Options, driver *driver, probes *probes) error {
	cluster := driver.publisher.cluster
	if !cluster.watch(ctx, driver.publisher.poke) {
		return nil
	}
	helper, err := kubeletplugin.Start(ctx, driver,
		kubeletplugin.DriverName(v1alpha1.DriverName),
		kubeletplugin.KubeClient(cluster.client),
		kubeletplugin.NodeName(options.NodeName),
		kubeletplugin.RegistrarDirectoryPath(filepath.Join(options.KubeletDir, "plugins_registry")),
		kubeletplugin.PluginDataDirectoryPath(string(options.dir())),
		kubeletplugin.CDIDirectory(options.CDIDir),
		kubeletplugin.EnableDeviceMetadata(true, []schema.GroupVersion{metadatav1beta1.SchemeGroupVersion}),
	)
	if err != nil {
		return fmt.Errorf("register with the kubelet in %s: %w", options.KubeletDir, err)
	}
	defer helper.Stop()
	probes.helper.Store(helper)

	driver.publisher.run(ctx, helper)
	if cause := context.Cause(ctx); cause != context.Canceled { //nolint:errorlint // Only the bare value means a plain stop.
		return cause
	}
	return nil
}
