//go:build linux

package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/attach"
	"railyard.dev/railyard/internal/hook"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
)

// Attach admits a container's network namespace to a claim, and puts the
// claim's links into it. It runs for every container, also on restarts, and
// does the work only once. If a first attach fails, the host is as before.
func (p *Preparer) Attach(ctx context.Context, request hook.Request, namespace *os.File) (*Record, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()

	record, err := p.records.load(ctx, types.UID(request.ClaimUID))
	if errors.Is(err, fs.ErrNotExist) || err == nil && record.BootID != p.options.BootID {
		return nil, fmt.Errorf("claim %s is not prepared on this node: delete the pod", request.ClaimUID)
	}
	if err != nil {
		return nil, err
	}
	wanted, err := newAttachment(request.Pod, namespace)
	if now := record.Attachment; err == nil && request.HeadStart && now != nil && (now.Complete || now.Namespace != wanted.Namespace) {
		return record, nil
	}
	if err == nil {
		err = checkSuitable(record, wanted.Host)
	}
	if err == nil && record.Attachment != nil && record.Attachment.Namespace != wanted.Namespace {
		err = p.handOver(ctx, record, request.Pod)
	}
	if err == nil {
		err = p.attach(ctx, record, wanted, namespace)
	}
	if err == nil && request.Nodes != "" && request.Nodes != record.Nodes {
		err = errors.New("its device nodes changed when it was attached, after this container was given them: " +
			"the next container gets the right ones; turn NRI on, or raise its request timeout, so that the first does")
	}
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", record.Claim, err)
	}
	return record, nil
}

func newAttachment(pod hook.Pod, namespace *os.File) (hook.Attachment, error) {
	// The plugin runs with hostNetwork. /proc/self would show its main thread,
	// which another goroutine may have taken into a pod's namespace.
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return hook.Attachment{}, err
	}
	defer own.Close()
	ownID, ownErr := hook.NamespaceID(own)
	id, err := hook.NamespaceID(namespace)
	return hook.Attachment{Pod: pod, Namespace: id, Host: id == ownID}, errors.Join(ownErr, err)
}

// needsHostNetwork is true for RoCE without an interface. RoCE resolves
// addresses in the caller's namespace, so no connection could be made from a pod's own.
// It is also true for the host's devices where they are confined to its namespace.
func (d Device) needsHostNetwork() bool {
	if d.Confined && d.Type == publish.TypeHost {
		return true
	}
	return d.DevicesOnly && !d.AdminAccess && slices.ContainsFunc(d.Members, func(m publish.Member) bool { return m.LinkLayer.NeedsNetdev() })
}

func checkSuitable(record *Record, hostNetwork bool) error {
	for _, device := range record.Devices {
		if !hostNetwork && device.needsHostNetwork() {
			return fmt.Errorf("request %s gives devices without an interface, which on this node work only in the host's network: "+
				"set hostNetwork: true, or use the class rdma or rdma-aligned without devicesOnly", device.Request)
		}
		for _, member := range device.Members {
			if hostNetwork && member.Soft {
				return fmt.Errorf("request %s has Soft-RoCE, which is made in a pod's own network: remove hostNetwork", device.Request)
			}
			if hostNetwork && !device.AdminAccess && member.Mode == v1alpha1.ModeVF && member.LinkLayer.NeedsNetdev() {
				return fmt.Errorf("request %s is a %s VF, which has no address in the host's network: use the class rdma-hca, or remove hostNetwork",
					device.Request, member.LinkLayer)
			}
		}
	}
	return nil
}

// handOver takes the links from the namespace that has them, if that is an
// earlier sandbox of the same pod or belongs to a pod that has ended. The
// kubelet prepares a claim once, however many pods share it.
func (p *Preparer) handOver(ctx context.Context, record *Record, to hook.Pod) error {
	holder := record.Attachment.Pod
	if holder.UID == "" || holder.UID != to.UID {
		consumers, err := p.node.Consumers(ctx, record.Claim)
		if err != nil {
			return fmt.Errorf("check whether pod %s still uses it: %w", holder.Name, err)
		}
		if slices.Contains(consumers, types.UID(holder.UID)) || holder.UID == "" && len(consumers) > 1 {
			return fmt.Errorf("its network interfaces are in use by pod %s, and can serve only one: "+
				"give each pod its own claim through a template, or set devicesOnly", cmp.Or(holder.Name, "(unnamed)"))
		}
	}
	return p.detach(ctx, record)
}

func (p *Preparer) attach(ctx context.Context, record *Record, wanted hook.Attachment, file *os.File) error {
	established := record.Attachment != nil && record.Attachment.Complete
	if wanted.Host || !record.exclusive() {
		if established {
			return nil
		}
		wanted.Complete = true
		record.Attachment = &wanted
		return p.records.save(record)
	}

	namespace, err := attach.Pinned(p.pinPath(record.Claim.UID))
	if err == nil && record.Attachment == nil {
		// A crash left a pin that no record speaks of.
		err = cmp.Or(namespace.Close(), fs.ErrNotExist)
	}
	if errors.Is(err, fs.ErrNotExist) {
		namespace, err = attach.Pin(p.pinPath(record.Claim.UID), file)
	}
	if err != nil {
		return err
	}
	defer namespace.Close()

	if established {
		// Other containers of the pod may be running, so a failure takes nothing away.
		return errors.Join(p.bringAll(ctx, namespace, record), p.records.save(record))
	}
	if err := p.attachFirst(ctx, namespace, record, wanted); err != nil {
		return errors.Join(err, p.detach(ctx, record))
	}
	return nil
}

// recordIntent saves all that an undo needs, before any link is touched.
func (p *Preparer) recordIntent(namespace *attach.Namespace, record *Record, wanted hook.Attachment) error {
	record.Attachment = &wanted
	attach.SaveSysctls(record.Links)
	if err := attach.ChooseNames(namespace, record.Links); err != nil {
		return err
	}
	return p.records.save(record)
}

// attachFirst writes the intent, acts, and writes the outcome.
func (p *Preparer) attachFirst(ctx context.Context, namespace *attach.Namespace, record *Record, wanted hook.Attachment) error {
	if err := p.recordIntent(namespace, record, wanted); err != nil {
		return err
	}
	if err := p.bringAll(ctx, namespace, record); err != nil {
		return err
	}
	record.Attachment.Complete = true
	return p.records.save(record)
}

// detach undoes an attachment, complete or not.
func (p *Preparer) detach(ctx context.Context, record *Record) error {
	if record.Attachment == nil {
		return nil
	}
	if record.Attachment.Complete {
		// From here on the hook must not let a container start on the record's word.
		record.Attachment.Complete = false
		if err := p.records.save(record); err != nil {
			return err
		}
	}
	pin := p.pinPath(record.Claim.UID)
	namespace, err := attach.Pinned(pin)
	if err == nil {
		defer namespace.Close()
		err = record.returnRDMA(namespace)
	}
	if err != nil && (namespace != nil || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	if err := attach.Detach(ctx, namespace, record.Links, p.locate); err != nil {
		return err
	}
	record.Attachment = nil
	if err := p.records.save(record); err != nil {
		return err
	}
	return attach.Unpin(pin)
}

func (p *Preparer) locate(address inventory.Address) ([]string, error) {
	found, err := inventory.Scan(p.options.Sysfs)
	if err != nil {
		return nil, fmt.Errorf("read sysfs: %w", err)
	}
	if function := found.Function(address); function != nil && len(function.RDMADevices) > 0 {
		return function.NetdevNames(), nil
	}
	// Its RDMA device may be in the pod, and its IPoIB interface made anew here.
	if entries, _ := fs.ReadDir(p.options.Sysfs, path.Join("bus/pci/devices", string(address), "net")); len(entries) == 1 {
		return []string{entries[0].Name()}, nil
	}
	return nil, nil
}
