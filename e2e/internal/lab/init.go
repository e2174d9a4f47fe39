//go:build linux

package lab

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"railyard.dev/railyard/internal/model/machine"
)

const (
	initName  = "railyard-lab-init"
	initReady = "ready"
	initKeep  = "keep"
)

// initConfig is the first line of init's standard input.
type initConfig struct {
	// Index is the index of the node.
	Index   int
	Machine machine.Machine
	// Programs maps names to paths.
	Programs map[string]string
	// KeepDirs stay visible even where they lie under a directory that the lab covers.
	KeepDirs []string
}

// runInit is process 1 of the lab.
func runInit() error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	// Orphans, such as containerd's shims, are then reaped by the kernel.
	signal.Ignore(unix.SIGCHLD)

	stdin := bufio.NewReader(os.Stdin)
	line, err := stdin.ReadBytes('\n')
	if err != nil {
		return err
	}
	var config initConfig
	if err := json.Unmarshal(line, &config); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "API port"))
	if err != nil {
		return err
	}
	if err := setUp(config); err != nil {
		return err
	}
	go forward(listener, net.JoinHostPort("127.0.0.1", apiPort))
	if err := announceReady(); err != nil {
		return err
	}

	// Standard input closes when the parent ends, however it ends.
	go func() {
		if rest, _ := io.ReadAll(stdin); string(rest) != initKeep {
			stop <- unix.SIGTERM
		}
	}()
	<-stop
	return cleanUp()
}

func setUp(config initConfig) error {
	if err := mountAll(config.KeepDirs); err != nil {
		return err
	}
	for name, path := range config.Programs {
		if err := os.Symlink(path, filepath.Join(binDir, name)); err != nil {
			return err
		}
	}
	if err := unix.Sethostname([]byte(NameOfNode(config.Index))); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	fabric, err := openFabric(config.Index)
	if err != nil {
		return fmt.Errorf("open the fabric's namespace: %w", err)
	}
	defer fabric.Close()
	return errors.Join(createUplink(fabric, config.Index), createHardware(fabric, config.Index, config.Machine))
}

// announceReady closes the pipe that the parent is reading, and logs to a file from then on.
func announceReady() error {
	log, err := os.Create(filepath.Join(logDir, "init.log"))
	if err != nil {
		return err
	}
	fmt.Print(initReady)
	return errors.Join(unix.Dup3(int(log.Fd()), 1, 0), unix.Dup3(int(log.Fd()), 2, 0), log.Close())
}

func forward(listener net.Listener, to string) {
	for {
		outer, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer outer.Close()
			inner, err := net.Dial("tcp", to)
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(inner, outer)
				inner.Close()
			}()
			_, _ = io.Copy(outer, inner)
		}()
	}
}

// cleanUp kills the lab's processes and removes the containers' cgroups. Everything else ends with the namespaces.
func cleanUp() error {
	if os.Getpid() != 1 {
		return errors.New("refusing to clean up outside the lab's PID namespace")
	}
	// For process 1 of a namespace, -1 means every other process in it.
	if err := unix.Kill(-1, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	containers, _ := os.ReadDir("/run/containerd/io.containerd.runtime.v2.task/k8s.io")
	version1, _ := filepath.Glob("/sys/fs/cgroup/*/k8s.io")
	var problems []error
	for _, parent := range append(version1, "/sys/fs/cgroup/k8s.io") {
		for _, container := range containers {
			problems = append(problems, removeCgroup(filepath.Join(parent, container.Name())))
		}
		// This fails, rightly, if another lab or runtime has containers in it.
		_ = unix.Rmdir(parent)
	}
	return errors.Join(problems...)
}

func removeCgroup(dir string) error {
	deadline := time.Now().Add(2 * time.Minute)
	for {
		err := unix.Rmdir(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
