//go:build linux

// Package lab runs a real Kubernetes cluster with Railyard's chart.
//
// Everything runs in network, mount and PID namespaces of its own, and keeps its
// files in memory. So it reaches nothing outside, and ends with one process.
// Only the hardware and the GPU driver are stand-ins.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/programs"
	"railyard.dev/railyard/e2e/internal/released"
	"railyard.dev/railyard/internal/model/machine"
)

// Names and paths inside the lab.
const (
	// NodeName is the name of the first node, which also runs the control plane.
	NodeName = "node-0"
	// Namespace is the namespace that the chart is installed in.
	Namespace = "railyard-system"
	// ProbeImage is the image of the lab's pods.
	ProbeImage = "railyard-probe:lab"
	// KubeletDir and CDIDir are not the defaults, to show that they can be set.
	KubeletDir = "/var/lib/lab/kubelet"
	CDIDir     = "/run/lab/cdi"
	SysfsDir   = "/run/lab/sys"
	// PluginDir is the directory in which the plugin keeps its files.
	PluginDir = KubeletDir + "/plugins/" + v1alpha1.DriverName

	workDir    = "/run/lab"
	binDir     = workDir + "/bin"
	logDir     = workDir + "/log"
	kubeconfig = workDir + "/admin.kubeconfig"
	// serviceIP is the address of the Service kubernetes. There is no kube-proxy, so the first node has this address itself.
	serviceIP = "10.96.0.1"
	apiPort   = "443"
)

// alphaGates are DRA's alpha feature gates in Kubernetes 1.34. The environment variable ALPHA turns them on in every lab.
const alphaGates = "DRAConsumableCapacity=true,DRAExtendedResource=true,DRADeviceTaints=true," +
	"DRAPartitionableDevices=true,DRADeviceBindingConditions=true,ResourceHealthStatus=true"

// Options describe a lab.
type Options struct {
	// Machine is the hardware of the first node and of MoreNodes.
	Machine   machine.Machine
	MoreNodes int
	// DevicePlugin gives those nodes a device plugin for their GPUs, in place of a DRA driver.
	DevicePlugin bool
	// NVIDIA runs NVIDIA's own device plugin or DRA driver in place of the stand-in. Only its library NVML is then a stand-in.
	NVIDIA bool
	// Guests are further nodes, in virtual machines.
	Guests []Guest
	// MPI gives the first node and the guests MPIImage.
	MPI bool
	// Fleet leaves alone Nodes that have no kubelet. Otherwise they are tainted, and their pods evicted.
	Fleet bool
	// KeepOrphanedPods leaves alone the pods of a Node that has been deleted. Otherwise they are deleted after 40 s.
	KeepOrphanedPods bool
	// FeatureGates go to every Kubernetes program, as in "A=true,B=true".
	FeatureGates string
	// Env is added to the environment of the programs that run outside containers and guests, as in "GOGC=400".
	Env []string
	// Values are values of the chart, written as for helm --set.
	Values []string
	// Operators are other projects' controllers, which run beside Railyard. Each is built when a lab first needs it.
	Operators []Operator
	// Race builds the plugin with the race detector, and Races then returns its reports.
	// The environment variable RACE sets this in every lab.
	Race bool
	// Released installs the chart and the image of the last release. Upgrade then upgrades to the checkout.
	Released bool
	// Chart and Image are the paths of a packaged chart and of an image archive, which are installed in place of the checkout's.
	Chart, Image string
	// PackagedScheduler takes conda-forge's scheduler where there is one. It suits only labs whose pods come slowly.
	PackagedScheduler bool
	// Progress gets a line per step.
	Progress io.Writer
}

// Lab is a running cluster.
type Lab struct {
	*sandbox

	Client    client.Client
	Clientset kubernetes.Interface
	// Kubeconfig reaches the API server from outside, through a port on the loopback address.
	Kubeconfig []byte

	// more holds the sandboxes of Options.MoreNodes.
	more []*sandbox
	// credentials are the files that every node needs, by path.
	credentials []map[string]string
	options     Options
	store       *programs.Store
	// released is set only with Options.Released.
	released released.Source
}

func init() {
	// Threads that enter the lab are thrown away, and Go cannot throw away the main thread.
	runtime.LockOSThread()
}

// Main must be called first by a program that starts labs. A lab runs that same program
// as its init process and its GPU driver, and in those processes Main does not return.
func Main() {
	log.SetLogger(klog.Background())
	roles := map[string]func() error{initName: runInit, gpuDriverName: runGPUDriver, devicePluginName: runDevicePlugin}
	role, ok := roles[filepath.Base(os.Args[0])]
	if !ok {
		return
	}
	if err := role(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Start returns once Railyard is ready. The lab ends with this process, unless Keep is called.
func Start(ctx context.Context, options Options) (*Lab, error) {
	if os.Getenv("ALPHA") != "" {
		options.FeatureGates = alphaGates + "," + options.FeatureGates
	}
	if os.Getenv("RACE") != "" {
		options.Race = true
	}
	store, err := programs.NewStore(ctx, options.Progress)
	if err != nil {
		return nil, err
	}
	l := &Lab{options: options, store: store}
	paths, err := l.fetchPrograms(ctx)
	if err != nil {
		return nil, err
	}
	images, err := l.buildImages(ctx)
	if err != nil {
		return nil, err
	}
	config := initConfig{Machine: options.Machine, Programs: paths, KeepDirs: []string{l.store.Root, l.store.Cache}}
	l.sandbox, err = newSandbox(l.store.Root, config, nil)
	if err != nil {
		return nil, err
	}
	l.env = options.Env

	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	startNodes := func(ctx context.Context) error { return l.startNodes(ctx, config, images) }
	type step struct {
		title string
		run   func(context.Context) error
	}
	steps := []step{
		{"Starting etcd, the API server, the controller manager and the scheduler", l.startControlPlane},
		{"Starting containerd, the kubelet and the GPU driver", startNodes},
		{"Installing the Helm chart", l.installChart},
	}
	if len(options.Operators) > 0 {
		steps = append(steps, step{"Starting the operators", l.installOperators})
	}
	for _, step := range steps {
		fmt.Fprintln(options.Progress, step.title)
		if err := step.run(ctx); err != nil {
			if !errors.Is(ctx.Err(), context.Canceled) {
				err = fmt.Errorf("%w\n%s", err, l.Logs(15))
			}
			return nil, errors.Join(err, l.Stop())
		}
	}
	return l, nil
}

// fetching keeps labs that start together from building the same program.
var fetching sync.Mutex

// fetchPrograms returns the path of each program by its name. It may take minutes, so it runs before anything is started.
func (l *Lab) fetchPrograms(ctx context.Context) (paths map[string]string, err error) {
	fetching.Lock()
	defer fetching.Unlock()
	paths = map[string]string{}
	for _, name := range programs.Names() {
		if name == programs.Scheduler && l.options.PackagedScheduler {
			paths[name], err = l.store.PackagedScheduler(ctx)
		} else {
			paths[name], err = l.store.Path(ctx, name)
		}
		if err != nil {
			return nil, err
		}
	}
	if l.options.NVIDIA {
		if _, err := l.fetchNVIDIA(ctx); err != nil {
			return nil, err
		}
	}
	for _, operator := range l.options.Operators {
		if _, _, err := l.fetchOperator(ctx, operator); err != nil {
			return nil, err
		}
	}
	for _, guest := range l.options.Guests {
		if _, err := l.store.GuestRoot(ctx); err != nil {
			return nil, err
		}
		if guest.Crun || l.options.MPI {
			if _, err := l.store.GuestExtras(ctx); err != nil {
				return nil, err
			}
		}
		if guest.Adapter == nil {
			continue
		}
		if _, err := l.store.SoftHCA(ctx, guest.kernel()); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// Stop ends every process of the lab, and returns once nothing is left of it.
func (l *Lab) Stop() error {
	var err error
	for _, node := range append(l.more, l.sandbox) {
		err = errors.Join(err, node.stop())
	}
	return err
}

// Keep lets the lab outlive this process. It returns the ID of each node's init process, for StopKept.
func (l *Lab) Keep() (pids []int, err error) {
	for _, node := range append(l.more, l.sandbox) {
		pids = append(pids, node.PID())
		err = errors.Join(err, node.keep())
	}
	return pids, err
}

// Logs returns the last lines of each program's log on each node.
func (l *Lab) Logs(lines int) string {
	var text strings.Builder
	for _, node := range append(l.more, l.sandbox) {
		text.WriteString(node.logs(lines))
	}
	return text.String()
}

// NameOfNode names a node by its index. The nodes in sandboxes come first, then the guests.
func NameOfNode(index int) string { return "node-" + strconv.Itoa(index) }

func nodeIP(index int) string { return "192.0.2." + strconv.Itoa(10+index) }

func (l *Lab) nodeCount() int { return 1 + l.options.MoreNodes + len(l.options.Guests) }

// EnterNode does what Enter does, on the node with this index. The node must not be a guest.
func (l *Lab) EnterNode(index int, inside func() error) error {
	return l.sandboxOf(index).Enter(inside)
}

// sandboxOf returns the sandbox of a node that is not a guest.
func (l *Lab) sandboxOf(index int) *sandbox {
	if index == 0 {
		return l.sandbox
	}
	return l.more[index-1]
}

func (l *Lab) isGuest(index int) bool { return index > l.options.MoreNodes }

// Guests counts the emulated machines, each of which slows everything down.
func (l *Lab) Guests() int { return len(l.options.Guests) }

// Root returns the directory of the checkout.
func (l *Lab) Root() string {
	return l.store.Root
}

// Program returns the path that one of the lab's programs has outside it.
func (l *Lab) Program(name string) (string, error) {
	return os.Readlink(l.Path(filepath.Join(binDir, name)))
}

// Until polls until check returns nil. When the context ends, or a process of
// the lab does, it returns the last error.
func (l *Lab) Until(ctx context.Context, check func() error) error {
	for {
		began := time.Now()
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-l.failed.Done():
			return context.Cause(l.failed)
		// A check that runs a program would otherwise starve what it waits for.
		case <-time.After(100*time.Millisecond + min(time.Since(began), time.Second)):
		}
	}
}
