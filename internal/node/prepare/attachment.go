//go:build linux

package prepare

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/hook"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/node/attach"
)

// Attach puts a claim's links into a container's network namespace, or returns the reason why the container must not
// start. It runs for every container, also on restarts. A later call only repairs what the pod has lost. If the first
// attach fails, the host is left as it was before.
func (p *Preparer) Attach(ctx context.Context, request hook.Request, namespace *os.File) (*Record, error) {
	wanted, err := newAttachment(request.Pod, namespace)
	if err != nil {
		return nil, err
	}
	if !request.BestEffort && wanted.Pod.UID != "" {
		p.attaches.interrupt(request.ClaimUID, errSandboxReplaced, func(other hook.Attachment) bool {
			return other.Pod.UID == wanted.Pod.UID && other.Namespace != wanted.Namespace
		})
	}
	ctx, end := p.attaches.begin(ctx, request.ClaimUID, wanted)
	defer end()
	lock, release, err := p.claims.acquire(ctx, types.UID(request.ClaimUID))
	if err != nil {
		return nil, err
	}
	defer release()
	if lock.timeoutErr != nil && lock.timedOut.Namespace == wanted.Namespace {
		// An attach to the same namespace timed out while this call waited for the lock. Another attempt would drop the
		// links again, and too little time is left for it.
		return nil, lock.timeoutErr
	}

	record, err := p.currentRecord(ctx, types.UID(request.ClaimUID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("claim %s is not prepared on this node: delete the pod", request.ClaimUID)
	}
	if err != nil {
		return nil, err
	}
	wasAttached := record.isAttachedTo(wanted.Namespace)
	// A container that has waited for the attach itself has nothing to repair.
	if !wasAttached || !lock.justAttached {
		err = p.attachLocked(ctx, record, request, wanted, namespace)
	}
	lock.justAttached = err == nil && !wasAttached && record.isAttachedTo(wanted.Namespace)
	if err == nil {
		err = record.checkDeviceNodes(request.DeviceNodesDigest)
	}
	if err != nil {
		err = fmt.Errorf("claim %s: %w", record.Claim, err)
		if errors.Is(err, attach.ErrTimeout) {
			lock.timedOut = wanted
			lock.timeoutErr = err
		}
		return nil, err
	}
	return record, nil
}

// attachLocked does the work of Attach. The caller must hold the claim's lock.
func (p *Preparer) attachLocked(ctx context.Context, record *Record, request hook.Request, wanted hook.Attachment, file *os.File) error {
	current := record.Attachment
	elsewhere := current != nil && current.Namespace != wanted.Namespace
	if request.BestEffort && current != nil && (current.Complete || elsewhere) {
		return nil
	}
	if err := checkNetworkMode(record, wanted.Host); err != nil {
		return err
	}
	if elsewhere {
		if err := p.detachPrevious(ctx, record, request.Pod); err != nil {
			return err
		}
	}
	return p.attach(ctx, record, wanted, file, request.DeviceNodesOnly)
}

// isAttachedTo reports whether an attach to a namespace has been completed.
func (r *Record) isAttachedTo(namespace uint64) bool {
	return r.Attachment != nil && r.Attachment.Complete && r.Attachment.Namespace == namespace
}

// checkDeviceNodes fails if a container was created with other device nodes than the claim has now.
// The digest is empty for a request that is not about a container.
func (r *Record) checkDeviceNodes(digest string) error {
	if digest != "" && digest != r.DeviceNodesDigest {
		return errors.New("its device nodes changed when it was attached, after this container was given them: " +
			"the next container gets the right nodes; turn NRI on, or raise its request timeout, so that the first container does too")
	}
	return nil
}

func newAttachment(pod hook.Pod, namespace *os.File) (hook.Attachment, error) {
	// The plugin runs with hostNetwork, so its own namespace is the host's namespace. /proc/self would show the main
	// thread, which another goroutine may have taken into a pod's namespace.
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return hook.Attachment{}, err
	}
	defer own.Close()
	ownID, ownErr := hook.NamespaceID(own)
	id, err := hook.NamespaceID(namespace)
	return hook.Attachment{Pod: pod, Namespace: id, Host: id == ownID}, errors.Join(ownErr, err)
}

// needsHostNetwork reports whether the device works only in the host's network namespace. That is true for RoCE without
// an interface: RoCE resolves addresses in the caller's namespace, so no connection could be made from a pod's own
// namespace. It is also true for a device of type host if the kernel confines RDMA devices to one namespace.
func (d AllocatedDevice) needsHostNetwork() bool {
	if d.Confined && d.Type == dradevice.TypeHost {
		return true
	}
	needsNetdev := slices.ContainsFunc(d.Members, func(m dradevice.Member) bool { return m.LinkLayer.NeedsNetdev() })
	return d.DevicesOnly && !d.AdminAccess && needsNetdev
}

// checkNetworkMode refuses a claim whose devices cannot work with the pod's hostNetwork setting.
func checkNetworkMode(record *Record, hostNetwork bool) error {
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
				return fmt.Errorf("request %s is a %s VF, which has no address in the host's network: "+
					"use the class rdma-hca, or remove hostNetwork", device.Request, member.LinkLayer)
			}
		}
	}
	return nil
}

// detachPrevious takes the links out of the namespace that has them now. It does so only if that namespace is an
// earlier sandbox of the same pod, or belongs to a pod that has ended. The check belongs here because the kubelet
// prepares a claim only once, however many pods share it.
func (p *Preparer) detachPrevious(ctx context.Context, record *Record, to hook.Pod) error {
	holder := record.Attachment.Pod
	if holder.UID == "" || holder.UID != to.UID {
		consumers, err := p.node.Consumers(ctx, record.Claim)
		if err != nil {
			return fmt.Errorf("check whether pod %s still uses it: %w", holder.Name, err)
		}
		// If the runtime did not name the holder, any other consumer could be the holder.
		if slices.Contains(consumers, types.UID(holder.UID)) || (holder.UID == "" && len(consumers) > 1) {
			return fmt.Errorf("its network interfaces are in use by pod %s, and can serve only one pod: "+
				"give each pod its own claim through a template, or set devicesOnly", cmp.Or(holder.Name, "(unnamed)"))
		}
	}
	if record.Attachment.Complete {
		// The hook trusts a complete record while the plugin is away. From here on it must not start a
		// container of the earlier sandbox.
		record.Attachment.Complete = false
		if err := p.records.save(record); err != nil {
			return err
		}
	}
	return p.detach(ctx, record)
}

func (p *Preparer) attach(ctx context.Context, record *Record, wanted hook.Attachment, file *os.File, nodesOnly bool) error {
	established := record.Attachment != nil && record.Attachment.Complete
	if wanted.Host || !record.usesPodNetns() {
		if established {
			return nil
		}
		wanted.Complete = true
		record.Attachment = &wanted
		return p.records.save(record)
	}

	namespace, err := attach.Pinned(p.pinPath(record.Claim.UID))
	if err == nil && record.Attachment == nil {
		// A crash has left a pin that the record does not mention. Replace it.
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
		return p.attachAgain(ctx, namespace, record)
	}
	if err := p.attachFirst(ctx, namespace, record, wanted, nodesOnly); err != nil {
		return errors.Join(err, p.detach(ctx, record))
	}
	return nil
}

// attachAgain restores what the pod has lost since its first attach. Other containers of the pod may be running, so a
// failure takes nothing away from the pod.
func (p *Preparer) attachAgain(ctx context.Context, namespace *attach.Namespace, record *Record) error {
	before, err := json.Marshal(record)
	if err == nil {
		err = p.identifyRDMA(record)
	}
	if err == nil {
		err = p.attachRDMA(namespace, record)
	}
	if err == nil {
		err = p.attachLinks(ctx, namespace, record)
	}
	// Usually nothing has changed. The record is then not written, so that the container starts even on a full disk.
	if after, _ := json.Marshal(record); !bytes.Equal(before, after) {
		err = errors.Join(err, p.records.save(record))
	}
	return err
}

// attachFirst records the intent, attaches the devices and links, and records the outcome.
func (p *Preparer) attachFirst(
	ctx context.Context, namespace *attach.Namespace, record *Record, wanted hook.Attachment, nodesOnly bool,
) error {
	if err := p.recordIntent(ctx, namespace, record, wanted); err != nil {
		return err
	}
	if err := p.attachRDMA(namespace, record); err != nil {
		return err
	}
	if nodesOnly {
		return p.records.save(record)
	}
	if err := p.attachLinks(ctx, namespace, record); err != nil {
		return err
	}
	record.Attachment.Complete = true
	return p.records.save(record)
}

// recordIntent saves everything that an undo needs. It runs before any link is touched.
func (p *Preparer) recordIntent(ctx context.Context, namespace *attach.Namespace, record *Record, wanted hook.Attachment) error {
	record.Attachment = &wanted
	attach.FinishSaving(record.Links)
	if err := p.identifyRDMA(record); err != nil {
		return err
	}
	// The pod's other claims may be attached at the same time. Their links may not have arrived yet, so their names are
	// read from their records, under the namespace's lock.
	_, release, err := p.namespaces.acquire(ctx, wanted.Namespace)
	if err != nil {
		return err
	}
	defer release()
	reserved, err := p.reservedNames(ctx, record)
	if err != nil {
		return err
	}
	if err := attach.ChooseNames(namespace, record.Links, reserved...); err != nil {
		return err
	}
	if err := p.records.save(record); err != nil {
		return err
	}
	p.scans.markLeaving(record)
	p.notifyMoves(record)
	return nil
}

// reservedNames lists the interface names that other claims have chosen in the record's namespace. It returns nil if
// all the record's links already have names.
func (p *Preparer) reservedNames(ctx context.Context, record *Record) ([]string, error) {
	if !slices.ContainsFunc(record.Links, func(l attach.Link) bool { return l.InPod == nil }) {
		return nil, nil
	}
	records, err := p.records.current(ctx)
	var names []string
	for _, other := range records {
		if other.Claim.UID == record.Claim.UID || other.Attachment == nil || other.Attachment.Namespace != record.Attachment.Namespace {
			continue
		}
		for _, link := range other.Links {
			if link.InPod != nil {
				names = append(names, link.InPod.Name)
			}
		}
	}
	return names, err
}

// notifyMoves calls Options.Moving for each whole NIC that is about to enter or leave the pod.
func (p *Preparer) notifyMoves(record *Record) {
	for _, device := range record.Devices {
		for _, member := range device.Members {
			leaves := len(record.LinksOf(member.Function.Address)) > 0 || record.ownsRDMAOf(member.Function.Address)
			if p.options.Moving != nil && member.Mode == v1alpha1.ModeExclusive && leaves {
				p.options.Moving(member.PF)
			}
		}
	}
}

// attachLinks attaches the links, and returns once they can carry RDMA traffic. It skips what is already done.
func (p *Preparer) attachLinks(ctx context.Context, namespace *attach.Namespace, record *Record) error {
	if err := attach.Attach(ctx, namespace, record.Links, p.locator(record)); err != nil {
		return err
	}
	if err := p.followMovedLinks(ctx, record); err != nil {
		return err
	}
	return p.awaitGIDs(ctx, namespace, record)
}

// followMovedLinks looks again at the RDMA devices that stay on the host when their interfaces move. In Linux 6.1,
// bnxt_re_netdev_event removes the RDMA device when its interface moves. The device comes back with no traffic class,
// and perhaps with other device nodes.
func (p *Preparer) followMovedLinks(ctx context.Context, record *Record) error {
	if !record.Moves() || len(record.PodRDMADevices) > 0 {
		return nil
	}
	// A later container may follow any change, such as the reload of a module. The first attach looks only for the effect of its moves.
	if record.Attachment.Complete || !p.hasSameVerbsNodes(record) {
		if err := attach.AwaitRDMADevices(ctx, func() error {
			return p.refresh(record, func() []absentFunction { return absentFunctions(record) })
		}); err != nil {
			return err
		}
	}
	if err := record.applyTrafficClasses(); err != nil {
		return err
	}
	return p.updateSpec(record)
}
