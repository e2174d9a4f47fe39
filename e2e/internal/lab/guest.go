//go:build linux

package lab

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"railyard.dev/railyard/e2e/internal/programs"
)

//go:embed boot.sh
var bootScript string

const (
	shellPort = "2323"
	// guestNICs are rail0 and rail1, each on a switch with a GPU, and rail2, on a root port of its own.
	guestNICs = 3
	// scriptTimeout ends the wait for a guest whose kernel hangs.
	scriptTimeout = 5 * time.Minute
)

// Guest is a node in a virtual machine, with the kernel's RDMA stack and
// emulated SR-IOV NICs. It needs no hardware virtualisation.
type Guest struct {
	// Kernel is programs.BackportsKernel unless it is set.
	Kernel     programs.Kernel
	KernelArgs string
	// Adapter, if not nil, makes RDMA NICs of the two SR-IOV NICs.
	Adapter *Adapter
	// Crun makes crun run all of the guest's containers, in place of runc.
	Crun bool
	// Setup is a shell script that runs before containerd starts.
	Setup string
	// Sysfs, if not nil, is given to the plugin in place of the guest's real sysfs.
	Sysfs fs.FS
}

// Adapter configures softhca, the kernel module that stands in for an RDMA adapter.
type Adapter struct {
	// InfiniBand makes both NICs InfiniBand HCAs, whose interfaces are ib0 and ib1 and start down. Otherwise they are RoCE.
	InfiniBand bool
	// PKeys is every InfiniBand port's table of partition keys. Without it, ports are only in the default partition.
	PKeys []string
	// GIDs is the size of each RoCE port's GID table, or 16 if it is zero.
	GIDs int
}

func (a Adapter) moduleParameters() string {
	var parameters []string
	if a.InfiniBand {
		parameters = append(parameters, "infiniband=all")
	}
	if len(a.PKeys) > 0 {
		parameters = append(parameters, "pkeys="+strings.Join(a.PKeys, ","))
	}
	if a.GIDs > 0 {
		parameters = append(parameters, "gids="+strconv.Itoa(a.GIDs))
	}
	return strings.Join(parameters, " ")
}

func (g Guest) kernel() programs.Kernel {
	return cmp.Or(g.Kernel, programs.BackportsKernel)
}

// shareDir is the directory that a guest has as /share. It also holds the guest's disk.
func shareDir(node int) string {
	return filepath.Join(workDir, NameOfNode(node))
}

// startGuests gives each guest a copy of the first node's image store, which must
// be idle. Unpacking images would take an emulated machine half a minute.
func (l *Lab) startGuests(ctx context.Context, paths map[string]string) error {
	if len(l.options.Guests) == 0 {
		return nil
	}
	root, err := l.store.GuestRoot(ctx)
	if err != nil {
		return err
	}
	var verbs bytes.Buffer
	if err := l.writeVerbsImage(ctx, root, &verbs); err != nil {
		return err
	}
	if err := l.importImage(ctx, verbs.Bytes()); err != nil {
		return err
	}
	if l.options.MPI {
		if err := l.importMPIImage(ctx); err != nil {
			return err
		}
	}
	if err := l.collectGarbage(ctx); err != nil {
		return err
	}
	for i, guest := range l.options.Guests {
		node := 1 + l.options.MoreNodes + i
		fmt.Fprintln(l.options.Progress, "Booting", NameOfNode(node), "in QEMU")
		if err := l.fillShare(ctx, node, guest, paths); err != nil {
			return err
		}
		if err := l.makeDisk(ctx, root, node); err != nil {
			return err
		}
		if err := l.boot(root, node, guest); err != nil {
			return err
		}
	}
	return nil
}

// collectGarbage returns once containerd has removed what the imports left over. Otherwise containerd would
// remove those files while its store is being copied.
func (l *Lab) collectGarbage(ctx context.Context) error {
	if _, err := l.Run(ctx, nil, "ctr", "--namespace=k8s.io", "leases", "create", "--id=settle"); err != nil {
		return err
	}
	_, err := l.Run(ctx, nil, "ctr", "--namespace=k8s.io", "leases", "delete", "--sync", "settle")
	return err
}

// fillShare writes the directory that the guest has as /share.
func (l *Lab) fillShare(ctx context.Context, node int, guest Guest, paths map[string]string) error {
	share := shareDir(node)
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	files := map[string]string{
		share + "/boot.sh": bootScript, share + "/setup.sh": guest.Setup, share + "/" + gpuDriverName: string(self),
		share + "/settings": fmt.Sprintf("NODE=%s ADDRESS=%s CONTROL_PLANE=%s SERVICE=%s SHELL_PORT=%s LOGS=/share/guest CACHE=%q KUBELET_ARGS=%q\n",
			NameOfNode(node), nodeIP(node), nodeIP(0), serviceIP, shellPort, l.store.Cache, strings.Join(l.kubeletArgs(node), " ")),
	}
	if guest.Adapter != nil {
		module, err := l.store.SoftHCA(ctx, guest.kernel())
		if err != nil {
			return err
		}
		files[share+"/settings"] += fmt.Sprintf("ADAPTER_MODULE=%q ADAPTER_PARAMETERS=%q\n", module, guest.Adapter.moduleParameters())
	}
	if guest.Crun {
		extras, err := l.store.GuestExtras(ctx)
		if err != nil {
			return err
		}
		files[share+"/settings"] += fmt.Sprintf("CRUN_FILES=%q\n", extras.Crun)
	}
	for path, text := range l.nodeFiles(node) {
		files[share+"/files"+path] = text
	}
	err = errors.Join(l.writeFiles(files), os.Chmod(l.Path(share+"/"+gpuDriverName), 0o755), os.Mkdir(l.Path(share+"/files"+binDir), 0o755))
	for name, path := range paths {
		err = errors.Join(err, os.Symlink(path, l.Path(filepath.Join(share, "files", binDir, name))))
	}
	if guest.Sysfs != nil {
		err = errors.Join(err, os.CopyFS(l.Path(share+"/files"+SysfsDir), guest.Sysfs))
	}
	return err
}

// InGuest runs a shell script on the guest that is the node with this index, and returns what the script printed.
func (l *Lab) InGuest(node int, script string) (string, error) {
	var conn net.Conn
	if err := l.Enter(func() (err error) {
		conn, err = net.Dial("tcp", net.JoinHostPort(nodeIP(node), shellPort))
		return err
	}); err != nil {
		return "", err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(scriptTimeout)); err != nil {
		return "", err
	}
	const success = "\nsuccess\n"
	if _, err := fmt.Fprintf(conn, "exec 2>&1\nset -e\n%s\nprintf %q\nexit\n", script, success); err != nil {
		return "", err
	}
	output, err := io.ReadAll(conn)
	text, succeeded := strings.CutSuffix(string(output), success)
	if !succeeded {
		return text, errors.Join(fmt.Errorf("on %s, %q failed: %s", NameOfNode(node), script, text), err)
	}
	return text, nil
}
