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

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/hook"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
)

// Node is what a Preparer needs to know about its node and cluster.
type Node interface {
	// Device returns a device that is published, or was and may still be allocated.
	Device(name string) (publish.Device, bool)
	// Uplinks names the interfaces that must stay on the host.
	Uplinks(ctx context.Context) (sets.Set[string], error)
	// Consumers lists the UIDs of the pods that a claim is reserved for.
	Consumers(ctx context.Context, claim Claim) ([]types.UID, error)
}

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
	return p.scan(ctx)
}

func (p *Preparer) scan(ctx context.Context) (*inventory.Inventory, []*Record, error) {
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

// Record returns a claim's record, or fs.ErrNotExist.
func (p *Preparer) Record(ctx context.Context, claim types.UID) (*Record, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.records.load(ctx, claim)
}

// Prepare makes every check that does not need the pod's namespace, records
// the claim and writes its CDI spec. If it fails for a new claim, nothing is left.
//
// It always looks at the hardware afresh and writes the spec again: a reboot
// empties the CDI directory, and may renumber the device nodes.
func (p *Preparer) Prepare(ctx context.Context, claim *resourceapi.ResourceClaim) (*Record, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()

	found, held, err := p.scan(ctx)
	if err != nil {
		return nil, err
	}
	uplinks, err := p.node.Uplinks(ctx)
	if err != nil {
		return nil, fmt.Errorf("find the node's uplink: %w", err)
	}
	var earlier *Record
	if i := slices.IndexFunc(held, func(r *Record) bool { return r.Claim.UID == claim.UID }); i >= 0 {
		earlier, held = held[i], slices.Delete(slices.Clone(held), i, i+1)
	}
	planner := planner{inventory: found, uplinks: uplinks, others: held, lookup: p.lookupWith(earlier)}
	record, err := planner.plan(claim)
	if err != nil {
		return nil, err
	}
	record.BootID = p.options.BootID
	if earlier != nil && earlier.Attachment != nil {
		record.Attachment, record.Links = earlier.Attachment, earlier.Links
	} else if err := attach.Inspect(record.Links); err != nil {
		return nil, err
	}

	if err := p.records.save(record); err != nil {
		return nil, err
	}
	if err := p.cdi.WriteSpec(p.cdiSpec(record), cdiFile(claim.UID)); err != nil {
		err = fmt.Errorf("write the CDI spec to %s: %w", p.options.CDIDir, err)
		if earlier == nil {
			err = errors.Join(err, os.Remove(p.options.Dir.Record(string(claim.UID))))
		}
		return nil, err
	}
	return record, nil
}

// lookupWith falls back on a claim's earlier record, in case the ledger was lost.
func (p *Preparer) lookupWith(earlier *Record) func(string) (publish.Device, bool) {
	return func(name string) (publish.Device, bool) {
		if device, ok := p.node.Device(name); ok || earlier == nil {
			return device, ok
		}
		for _, device := range earlier.Devices {
			if device.Name == name {
				return device.Device, true
			}
		}
		return publish.Device{}, false
	}
}

// Unprepare gives the host its links back and forgets the claim. It needs no
// hardware to be present, and succeeds for a claim that was never prepared. The
// record goes last, so that a failed call can be repeated.
func (p *Preparer) Unprepare(ctx context.Context, claim types.UID) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()

	record, err := p.records.load(ctx, claim)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err == nil && record.BootID == p.options.BootID {
		if err := p.detach(ctx, record); err != nil {
			return err
		}
	}
	if err := attach.Unpin(p.pinPath(claim)); err != nil {
		return err
	}
	if err := p.cdi.RemoveSpec(cdiFile(claim)); err != nil {
		return fmt.Errorf("remove the CDI spec: %w", err)
	}
	if err := os.Remove(p.options.Dir.Record(string(claim))); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
