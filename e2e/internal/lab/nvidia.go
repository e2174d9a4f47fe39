//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"railyard.dev/railyard/e2e/internal/programs"
	"railyard.dev/railyard/pkg/inventory"
)

const (
	// nvidiaRoot holds the files that NVIDIA's driver package would install.
	nvidiaRoot = workDir + "/nvidia-root"
	// nvidiaMajor is the major number of /dev/nvidia0 and its siblings, and nvidiaControlMinor is the minor number of /dev/nvidiactl.
	nvidiaMajor        = 195
	nvidiaControlMinor = 255
)

// nvidiaSoftware has the paths of what Options.NVIDIA needs.
type nvidiaSoftware struct {
	// program is the device plugin or the DRA driver. Only the DRA driver has a chart.
	program, chart string
	nvml           string
}

func (l *Lab) fetchNVIDIA(ctx context.Context) (software nvidiaSoftware, err error) {
	software.nvml, err = l.store.NVML(ctx)
	if err != nil {
		return software, err
	}
	if l.options.DevicePlugin {
		software.program, err = l.store.NVIDIADevicePlugin(ctx)
	} else {
		software.program, software.chart, err = l.store.NVIDIADRADriver(ctx)
	}
	return software, err
}

// startNVIDIA runs NVIDIA's device plugin or DRA driver as a process of a node, with the stand-in for NVML.
func (l *Lab) startNVIDIA(ctx context.Context, s *sandbox, node int) error {
	software, err := l.fetchNVIDIA(ctx)
	if err != nil {
		return err
	}
	if err := s.Enter(func() error { return installNVIDIAFiles(software.nvml) }); err != nil {
		return fmt.Errorf("install the files of NVIDIA's driver: %w", err)
	}
	args := []string{"--nvidia-driver-root=" + nvidiaRoot, "--container-driver-root=" + nvidiaRoot}
	kubeletSocket := "/var/lib/kubelet/device-plugins/kubelet.sock"
	if !l.options.DevicePlugin {
		args = append(args, "--node-name="+NameOfNode(node), "--kubeconfig="+kubeconfig, "--image-name="+ProbeImage, "--cdi-root="+CDIDir,
			"--kubelet-plugins-directory-path="+KubeletDir+"/plugins", "--kubelet-registrar-directory-path="+KubeletDir+"/plugins_registry",
			// NVIDIA's hook only links libraries and updates the loader's cache, and the lab's image has neither.
			"--nvidia-cdi-hook-path=/bin/true")
		if err := l.applyNVIDIAClass(ctx, software.chart); err != nil {
			return err
		}
	}
	// Both programs end if they start before the kubelet has made its directories.
	kubeletStarted := func() error {
		_, socketErr := os.Stat(s.Path(kubeletSocket))
		_, registryErr := os.Stat(s.Path(KubeletDir + "/plugins_registry"))
		return errors.Join(socketErr, registryErr)
	}
	if err := l.Until(ctx, kubeletStarted); err != nil {
		return fmt.Errorf("wait for the kubelet: %w", err)
	}
	cmd := s.command(context.WithoutCancel(ctx), filepath.Base(software.program), args...)
	cmd.Path = software.program
	cmd.Env = append(cmd.Env, "LAB_NVIDIA_PROC="+nvidiaProcDir)
	return s.supervise("gpu-driver", cmd)
}

// applyNVIDIAClass replaces the lab's DeviceClass for NVIDIA's GPUs by the one in the DRA driver's chart.
func (l *Lab) applyNVIDIAClass(ctx context.Context, chart string) error {
	class, err := l.Run(ctx, nil, "helm", "template", "nvidia", chart, "--namespace=nvidia", "--show-only=templates/deviceclass-gpu.yaml",
		"--api-versions=resource.k8s.io/v1", "--set=gpuResourcesEnabledOverride=true")
	if err != nil {
		return err
	}
	_, err = l.Kubectl(ctx, class, "replace", "-f", "-")
	return err
}

// installNVIDIAFiles writes the library, the device nodes and the files of /proc that NVIDIA's programs look for. It runs inside the lab.
func installNVIDIAFiles(nvml string) error {
	found, err := inventory.Scan(os.DirFS(SysfsDir))
	if err != nil {
		return err
	}
	if _, err := writeNVIDIAProc(found.GPUs); err != nil {
		return err
	}
	library, err := os.ReadFile(nvml)
	if err != nil {
		return err
	}
	const versioned = "libnvidia-ml.so." + programs.NVMLVersion
	makeNode := func(name string, minor int) error {
		return unix.Mknod(filepath.Join(nvidiaRoot, "dev", name), unix.S_IFCHR|0o666, int(unix.Mkdev(nvidiaMajor, uint32(minor))))
	}
	err = errors.Join(
		os.MkdirAll(nvidiaRoot+"/usr/lib64", 0o755), os.MkdirAll(nvidiaRoot+"/usr/bin", 0o755), os.MkdirAll(nvidiaRoot+"/dev", 0o755),
		os.WriteFile(nvidiaRoot+"/usr/lib64/"+versioned, library, 0o755),
		os.Symlink(versioned, nvidiaRoot+"/usr/lib64/libnvidia-ml.so.1"),
		// The DRA driver needs this file to exist, and runs it only to set up time slicing or MPS.
		os.WriteFile(nvidiaRoot+"/usr/bin/nvidia-smi", nil, 0o755),
		makeNode("nvidiactl", nvidiaControlMinor),
	)
	for minor := range found.GPUs {
		err = errors.Join(err, makeNode(fmt.Sprint("nvidia", minor), minor))
	}
	return err
}

// NCCL returns the directory of NCCL's libraries and the path of the program nccl-start, which pods can mount from their node.
func (l *Lab) NCCL(ctx context.Context) (libraries, starter string, err error) {
	return l.store.NCCL(ctx)
}
