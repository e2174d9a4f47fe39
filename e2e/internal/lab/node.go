//go:build linux

package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/e2e/internal/programs"
	"railyard.dev/railyard/internal/cli/sim"
)

// QuickRestarts is a feature gate that makes the kubelet restart a container within a second however often it ends.
const QuickRestarts = "KubeletCrashLoopBackOffMax=true"

// NoTaints returns the feature gates that turn device taints off.
func NoTaints() string {
	if programs.Release() == "1.34" {
		return "DRADeviceTaints=false"
	}
	return "DRADeviceTaints=false,DRADeviceTaintRules=false"
}

const containerdSocket = "/run/containerd/containerd.sock"

// containerdConfig ends with the table for NRI, so that more of NRI's settings can be appended.
const containerdConfig = `version = 3
imports = []
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.image-verifier.v1.bindir"]

[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + ProbeImage + `"

[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_apparmor = true
cdi_spec_dirs = ["` + CDIDir + `"]

[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["` + binDir + `"]
conf_dir = "` + workDir + `/cni"

[plugins."io.containerd.nri.v1.nri"]
plugin_path = "` + workDir + `/nri"
plugin_config_path = "` + workDir + `/nri"
`

// guestNRITimeouts are longer than containerd's defaults of 2 s and 5 s, which an emulated machine cannot meet.
const guestNRITimeouts = `plugin_request_timeout = "30s"
plugin_registration_timeout = "30s"
`

// crunConfig makes crun the default runtime. It has the same command line as runc, so the same shim calls it.
const crunConfig = `
[plugins."io.containerd.cri.v1.runtime".containerd]
default_runtime_name = "crun"

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.crun]
runtime_type = "io.containerd.runc.v2"
options = {BinaryName = "/usr/bin/crun", Root = "/run/crun"}
`

// cniConfig is a format that takes the subnet of the node's pods.
const cniConfig = `{"cniVersion": "1.0.0", "name": "lab", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}
]}`

// The kubelet's own API is open, as only the lab's processes can reach it.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://` + containerdSocket + `
volumePluginDir: ` + workDir + `/volume-plugins
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
oomScoreAdj: 0
resolvConf: ""
clusterDNS: [` + serviceIP + `]
clusterDomain: ` + clusterDomain + `
makeIPTablesUtilChains: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
`

// nodeFiles returns the configuration files of a node's programs, by path.
func (l *Lab) nodeFiles(node int) map[string]string {
	containerd := containerdConfig
	// The timers are short because tests wait for them. On a guest they are long, as it has no processor time to spare.
	timers := "nodeStatusUpdateFrequency: 1s\nsyncFrequency: 3s\n"
	if node > l.options.MoreNodes {
		containerd += guestNRITimeouts
		if l.options.Guests[node-1-l.options.MoreNodes].Crun {
			containerd += crunConfig
		}
		timers = "nodeStatusUpdateFrequency: 10s\nsyncFrequency: 30s\nlocalStorageCapacityIsolation: false\n"
	}
	if strings.Contains(l.options.FeatureGates, QuickRestarts) {
		timers += "crashLoopBackOff: {maxContainerRestartPeriod: 1s}\n"
	}
	files := map[string]string{
		workDir + "/containerd.toml":  containerd,
		workDir + "/cni/lab.conflist": fmt.Sprintf(cniConfig, podSubnet(node)),
		workDir + "/kubelet.yaml":     kubeletConfig + timers,
	}
	maps.Copy(files, l.credentials[node])
	return files
}

func (l *Lab) kubeletArgs(node int) []string {
	return []string{
		"--config=" + workDir + "/kubelet.yaml", "--kubeconfig=" + kubeletKubeconfig, "--feature-gates=" + l.options.FeatureGates,
		"--root-dir=" + KubeletDir, "--cert-dir=" + workDir + "/kubelet-certs", "--node-ip=" + nodeIP(node),
	}
}

func (l *Lab) startNodes(ctx context.Context, config initConfig, images [][]byte) error {
	for _, class := range sim.GPUClasses() {
		if err := l.Client.Create(ctx, class); err != nil {
			return err
		}
	}
	if err := l.startRuntime(ctx, l.sandbox, 0, images); err != nil {
		return err
	}
	if err := errors.Join(l.startGuests(ctx, config.Programs), l.startKubelet(ctx, l.sandbox, 0)); err != nil {
		return err
	}
	for config.Index = 1; config.Index <= l.options.MoreNodes; config.Index++ {
		fabric, err := os.Open(l.Path(fabricPath))
		if err != nil {
			return err
		}
		s, err := newSandbox(l.store.Root, config, fabric)
		fabric.Close()
		if err != nil {
			return err
		}
		s.env = l.options.Env
		l.more = append(l.more, s)
		if err := errors.Join(l.startRuntime(ctx, s, config.Index, images), l.startKubelet(ctx, s, config.Index)); err != nil {
			return err
		}
	}
	return l.Until(ctx, func() error { return l.nodesReady(ctx) })
}

func (l *Lab) startRuntime(ctx context.Context, s *sandbox, node int, images [][]byte) error {
	if err := errors.Join(s.writeFiles(l.nodeFiles(node)), s.spawn("containerd", "--config="+workDir+"/containerd.toml")); err != nil {
		return err
	}
	listening := func() error {
		_, err := os.Stat(s.Path(containerdSocket))
		return err
	}
	if err := l.Until(ctx, listening); err != nil {
		return fmt.Errorf("wait for containerd: %w", err)
	}
	for _, archive := range images {
		if err := s.importImage(ctx, archive); err != nil {
			return err
		}
	}
	return nil
}

func (s *sandbox) importImage(ctx context.Context, archive []byte) error {
	_, err := s.Run(ctx, bytes.NewReader(archive), "ctr", "--namespace=k8s.io", "images", "import", "-")
	return err
}

// startKubelet starts a node's kubelet and, if the node has GPUs, their driver.
func (l *Lab) startKubelet(ctx context.Context, s *sandbox, node int) error {
	if err := s.spawn("kubelet", l.kubeletArgs(node)...); err != nil || len(l.options.Machine.GPUs) == 0 {
		return err
	}
	if l.options.NVIDIA {
		return l.startNVIDIA(ctx, s, node)
	}
	role := gpuDriverName
	if l.options.DevicePlugin {
		role = devicePluginName
	}
	cmd := s.command(context.WithoutCancel(ctx), role)
	cmd.Path = "/proc/self/exe"
	cmd.Args = []string{role}
	return s.supervise("gpu-driver", cmd)
}

func (l *Lab) nodesReady(ctx context.Context) error {
	for index := range l.nodeCount() {
		var node corev1.Node
		if err := l.Client.Get(ctx, client.ObjectKey{Name: NameOfNode(index)}, &node); err != nil {
			return err
		}
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			return fmt.Errorf("%s is not ready", node.Name)
		}
	}
	return nil
}
