//go:build linux

package prepare

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/hook"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// Node is what a Preparer needs to know about its node and cluster.
type Node interface {
	// Device returns a device that is published, or was and may still be allocated.
	Device(name string) (publish.Device, bool)
	// Uplinks names the interfaces that must stay on the host.
	Uplinks(ctx context.Context) (sets.Set[string], error)
	// Network returns an RDMANetwork, or nil. It must not be changed.
	Network(name string) *v1alpha1.RDMANetwork
	// Blocks returns the addresses that the controller has given the node.
	Blocks() []v1alpha1.AddressBlock
	NamespaceLabels(ctx context.Context, name string) (labels.Set, error)
	// Published returns the node's layout and the devices in its slices, or ErrNotScanned.
	Published() (*topology.Layout, []publish.Device, error)
	// PodGPUs returns the GPUs that device plugins gave a pod, by container. It leaves out plain init containers.
	PodGPUs(ctx context.Context, namespace, pod string) (map[string][]inventory.Address, error)
	// Consumers lists the UIDs of the pods that a claim is reserved for.
	Consumers(ctx context.Context, claim Claim) ([]types.UID, error)
}

// ErrNoNetwork means that a claim's RDMANetwork does not exist, or is not known here yet.
var ErrNoNetwork = errors.New("there is no RDMANetwork")

// ErrNotScanned means that the plugin has only just started.
var ErrNotScanned = errors.New("the node's devices are not published yet")

// Options say where a Preparer reads and writes.
type Options struct {
	Sysfs  fs.FS
	Dir    hook.Dir
	CDIDir string
	// HookPath is the hook's path on the host.
	HookPath string
	BootID   string
}

// Preparer prepares, attaches and unprepares claims, one call at a time.
type Preparer struct {
	options Options
	node    Node
	cdi     *cdi.Cache

	mutex   sync.Mutex
	records records
}

// New creates the directories that a Preparer needs.
func New(options Options, node Node) (*Preparer, error) {
	p := &Preparer{options: options, node: node, records: records{dir: options.Dir, bootID: options.BootID}}
	for _, dir := range []string{options.Dir.Records(), p.pinPath("")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	var err error
	if p.cdi, err = cdi.NewCache(cdi.WithSpecDirs(options.CDIDir), cdi.WithAutoRefresh(false)); err != nil {
		return nil, fmt.Errorf("open CDI directory %s: %w", options.CDIDir, err)
	}
	return p, nil
}

func (p *Preparer) pinPath(claim types.UID) string {
	return filepath.Join(string(p.options.Dir), "netns", string(claim))
}

// Scan returns the node's inventory, with functions that are in pods as they
// were before they left, and the records of the claims that are prepared.
func (p *Preparer) Scan(ctx context.Context) (*inventory.Inventory, []*Record, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	held, err := p.records.current(ctx)
	if err != nil {
		return nil, nil, err
	}
	found, err := inventory.Scan(p.options.Sysfs)
	if err != nil {
		return nil, nil, fmt.Errorf("read sysfs: %w", err)
	}
	restoreHeld(found, held)
	return found, held, nil
}

// scanFor reads only the functions of some devices.
func (p *Preparer) scanFor(devices []publish.Device, held []*Record) (*inventory.Inventory, error) {
	var functions []inventory.Address
	for _, device := range devices {
		for _, member := range device.Members {
			functions = append(functions, member.PF, member.Function.Address)
		}
	}
	found, err := inventory.ScanOnly(p.options.Sysfs, functions...)
	if err != nil {
		return nil, fmt.Errorf("read sysfs: %w", err)
	}
	restoreHeld(found, held)
	return found, nil
}

// Record returns a claim's record, or fs.ErrNotExist. It waits for no other call.
func (p *Preparer) Record(ctx context.Context, claim types.UID) (*Record, error) {
	return p.records.load(ctx, claim)
}

// Held returns the records of the claims that are prepared. It waits for no other call.
func (p *Preparer) Held(ctx context.Context) ([]*Record, error) {
	return p.records.current(ctx)
}

// Known returns those of earlier boots too.
func (p *Preparer) Known(ctx context.Context) ([]*Record, error) {
	return p.records.all(ctx)
}

// Namespace opens the network namespace that has a claim's links. The error is fs.ErrNotExist if none has.
func (p *Preparer) Namespace(record *Record) (*attach.Namespace, error) {
	return attach.Pinned(p.pinPath(record.Claim.UID))
}

// Prepare makes every check that does not need the pod's namespace, leases
// addresses, records the claim, applies its controls and writes its CDI spec. If
// it fails for a new claim, nothing is left.
//
// For a claim that is prepared it keeps what was decided, but looks at the
// hardware afresh and writes the spec again: device nodes may have been renumbered.
func (p *Preparer) Prepare(ctx context.Context, claim *resourceapi.ResourceClaim) (*Record, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()

	held, err := p.records.current(ctx)
	if err != nil {
		return nil, err
	}
	var record *Record
	earlier := slices.IndexFunc(held, func(r *Record) bool { return r.Claim.UID == claim.UID })
	if earlier >= 0 {
		record, err = held[earlier], p.refresh(held[earlier], held)
	} else {
		record, err = p.plan(ctx, claim, held)
	}
	if err != nil {
		return nil, err
	}
	record.BootID, record.Pods = p.options.BootID, nil
	for _, consumer := range claim.Status.ReservedFor {
		record.Pods = append(record.Pods, hook.Pod{UID: string(consumer.UID), Name: consumer.Name})
	}
	record.digestNodes()
	if err := p.records.save(record); err != nil {
		return nil, err
	}
	// An RDMA device that is in the pod cannot be configured from here, and already is.
	if record.Attachment == nil {
		err = record.apply()
	}
	if err == nil {
		err = p.writeSpec(record)
	}
	if err != nil && earlier < 0 {
		err = errors.Join(err, record.restore(ctx, held), p.records.remove(claim.UID))
	}
	return record, err
}

func (p *Preparer) plan(ctx context.Context, claim *resourceapi.ResourceClaim, others []*Record) (*Record, error) {
	planner := planner{node: p.node, sysfs: p.options.Sysfs, blocks: p.node.Blocks(), others: others, leased: Leased(others), admitted: sets.New[string]()}
	// A ticket must become a pair that was scanned, so the slices are looked at once.
	planner.offer.layout, planner.offer.devices, planner.offer.err = p.node.Published()
	var reads errgroup.Group
	reads.Go(func() (err error) {
		planner.inventory, err = p.scanFor(planner.candidates(claim), others)
		return err
	})
	reads.Go(func() (err error) {
		if planner.uplinks, err = p.node.Uplinks(ctx); err != nil {
			return fmt.Errorf("find the node's uplink: %w", err)
		}
		return nil
	})
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return planner.plan(ctx, claim)
}

// refresh leaves the nodes of the pod's own RDMA devices, which the attach finds.
func (p *Preparer) refresh(r *Record, held []*Record) error {
	var devices []publish.Device
	for _, device := range r.Devices {
		devices = append(devices, device.Device)
	}
	found, err := p.scanFor(devices, held)
	if err != nil {
		return err
	}
	for i := range r.Devices {
		if device := &r.Devices[i]; !r.ownsAnyOf(device) {
			if err := device.resolve(found); err != nil {
				return err
			}
		}
	}
	return nil
}

// Unprepare gives the host its devices back, releases the addresses and forgets
// the claim. It needs no hardware to be present, and succeeds for a claim that was
// never prepared. The record goes last, so that a failed call can be repeated.
func (p *Preparer) Unprepare(ctx context.Context, claim types.UID) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()

	held, err := p.records.current(ctx)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(held, func(r *Record) bool { return r.Claim.UID == claim }); i >= 0 {
		record := held[i]
		if err := p.detach(ctx, record); err != nil {
			return err
		}
		if err := record.restore(ctx, slices.Delete(held, i, i+1)); err != nil {
			return err
		}
	}
	if err := attach.Unpin(p.pinPath(claim)); err != nil {
		return err
	}
	if err := p.cdi.RemoveSpec(cdiFile(claim)); err != nil {
		return fmt.Errorf("remove the CDI spec: %w", err)
	}
	return p.records.remove(claim)
}
