//go:build linux

package prepare

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"
	cdispec "tags.cncf.io/container-device-interface/specs-go"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/hook"
)

const cdiClass = "claim"

// CDIDevice returns the CDI name of the record's i-th device. It holds the
// claim's UID because runtimes cache specs.
func (r *Record) CDIDevice(i int) string {
	return parser.QualifiedName(v1alpha1.DriverName, cdiClass, cdiName(r.Claim.UID, i))
}

func cdiName(claim types.UID, i int) string {
	return fmt.Sprintf("%s-%d", claim, i)
}

func cdiFile(claim types.UID) string {
	return cdi.GenerateTransientSpecName(v1alpha1.DriverName, cdiClass, string(claim)) + ".json"
}

// writeSpec also sets the record's digest of its nodes, which the caller must save.
func (p *Preparer) writeSpec(record *Record) error {
	record.digestNodes()
	if err := p.cdi.WriteSpec(p.cdiSpec(record), cdiFile(record.Claim.UID)); err != nil {
		return fmt.Errorf("write the CDI spec to %s: %w", p.options.CDIDir, err)
	}
	return nil
}

func (r *Record) digestNodes() {
	digest := sha256.New()
	for _, device := range r.Devices {
		fmt.Fprintln(digest, device.Nodes)
	}
	r.Nodes = hex.EncodeToString(digest.Sum(nil)[:6])
}

// cdiSpec has a device per allocation result, so that a container gets the nodes
// of its own requests only. The hook is the spec's, and so runs once per container.
func (p *Preparer) cdiSpec(record *Record) *cdispec.Spec {
	// This version is the oldest whose device names may start with a digit. A
	// runtime rejects the whole of a newer file than it knows.
	spec := &cdispec.Spec{Version: "0.5.0", Kind: v1alpha1.DriverName + "/" + cdiClass}
	for i, device := range record.Devices {
		entry := cdispec.Device{Name: cdiName(record.Claim.UID, i)}
		for _, node := range device.Nodes {
			entry.ContainerEdits.DeviceNodes = append(entry.ContainerEdits.DeviceNodes, &cdispec.DeviceNode{
				// libibverbs looks for each node under the kernel's name for it.
				Path: path.Join("/dev/infiniband", node.Name), Type: "c", Major: node.Major, Minor: node.Minor,
				FileMode: new(os.FileMode(0o666)), Permissions: "rw",
			})
		}
		if len(device.Nodes) == 0 {
			// A Soft-RoCE device has no node yet, and CDI allows no device without edits.
			entry.ContainerEdits.Env = []string{"RAILYARD_SOFT_ROCE=pending"}
		}
		spec.Devices = append(spec.Devices, entry)
	}
	if record.exclusive() || slices.ContainsFunc(record.Devices, Device.needsHostNetwork) {
		spec.ContainerEdits.Hooks = []*cdispec.Hook{{
			HookName: cdi.CreateRuntimeHook,
			Path:     p.options.HookPath,
			Args:     []string{path.Base(p.options.HookPath), "--dir", string(p.options.Dir), "--claim", string(record.Claim.UID), "--nodes", record.Nodes},
			Timeout:  new(int((hook.Patience + 10*time.Second).Seconds())),
		}}
	}
	return spec
}
