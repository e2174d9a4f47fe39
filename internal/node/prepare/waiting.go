//go:build linux

package prepare

import (
	"errors"
	"maps"
	"sync"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"railyard.dev/railyard/internal/model/dradevice"
)

// waitingTimeout ends the wait of a claim that the kubelet has forgotten. The kubelet repeats a failed Prepare within 90 s.
const waitingTimeout = 5 * time.Minute

// errHeld means that another claim holds a function of the claim that is being prepared. Its text is the middle of a sentence.
var errHeld = errors.New("is still held by claim")

// waitingClaims remembers the claims whose last Prepare failed with errHeld. It need not outlast a restart,
// because the kubelet asks again.
type waitingClaims struct {
	mutex sync.Mutex
	byUID map[types.UID]waitingClaim
}

type waitingClaim struct {
	devices   []dradevice.Device
	refusedAt time.Time
}

func (w *waitingClaims) add(claim types.UID, devices []dradevice.Device, now time.Time) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.byUID == nil {
		w.byUID = map[types.UID]waitingClaim{}
	}
	w.byUID[claim] = waitingClaim{devices: devices, refusedAt: now}
}

func (w *waitingClaims) remove(claim types.UID) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	delete(w.byUID, claim)
}

func (w *waitingClaims) devices(now time.Time) (devices []dradevice.Device) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	maps.DeleteFunc(w.byUID, func(_ types.UID, claim waitingClaim) bool { return now.Sub(claim.refusedAt) > waitingTimeout })
	for _, claim := range w.byUID {
		devices = append(devices, claim.devices...)
	}
	return devices
}

// AwaitedDevices returns the devices of the claims that wait for another claim to end, in no order.
func (p *Preparer) AwaitedDevices() []dradevice.Device {
	return p.waiting.devices(time.Now())
}

// noteWaiting records whether a claim waits for another claim, given the outcome of planning it.
func (p *Preparer) noteWaiting(claim *resourceapi.ResourceClaim, outcome error) {
	if !errors.Is(outcome, errHeld) {
		p.waiting.remove(claim.UID)
		return
	}
	var devices []dradevice.Device
	for _, part := range allocatedParts(p.node, claim) {
		devices = append(devices, part.Device)
	}
	p.waiting.add(claim.UID, devices, time.Now())
}
