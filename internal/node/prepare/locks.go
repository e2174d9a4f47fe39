//go:build linux

package prepare

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"railyard.dev/railyard/internal/hook"
	"railyard.dev/railyard/internal/node/attach"
)

// locks has a lock for each key that is in use, such as a claim's UID.
type locks[K comparable] struct {
	mutex sync.Mutex
	byKey map[K]*lock
}

// lock is the lock of one key. It exists only while some call holds it or waits for it.
type lock struct {
	token chan struct{}
	users int
	// timedOut is the last attach under this lock that ran out of time, and timeoutErr is its error.
	timedOut   hook.Attachment
	timeoutErr error
	// justAttached is set if the last attach under this lock was the one that completed the claim's attachment.
	justAttached bool
}

// acquire waits for the key's lock. It returns the lock, and a function that releases it.
func (l *locks[K]) acquire(ctx context.Context, key K) (*lock, func(), error) {
	l.mutex.Lock()
	if l.byKey == nil {
		l.byKey = map[K]*lock{}
	}
	if l.byKey[key] == nil {
		l.byKey[key] = &lock{token: make(chan struct{}, 1)}
	}
	entry := l.byKey[key]
	entry.users++
	l.mutex.Unlock()

	leave := func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		entry.users--
		if entry.users == 0 {
			delete(l.byKey, key)
		}
	}
	select {
	case entry.token <- struct{}{}:
		return entry, func() {
			<-entry.token
			leave()
		}, nil
	case <-ctx.Done():
		leave()
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, nil, fmt.Errorf("%w while an earlier call for the same claim or pod was still at work: see the plugin's log",
			attach.ErrTimeout)
	}
	return nil, nil, context.Cause(ctx)
}

// These errors say why an attach was interrupted.
var (
	errUnprepared      = errors.New("the claim is being unprepared")
	errSandboxReplaced = errors.New("the pod has a new sandbox")
)

// attaches tracks the attaches that are running or waiting for a lock. A call that makes an attach pointless, such as
// Unprepare, interrupts that attach instead of waiting for it.
type attaches struct {
	mutex   sync.Mutex
	running map[*runningAttach]bool
}

type runningAttach struct {
	claim  string
	target hook.Attachment
	cancel context.CancelCauseFunc
}

// begin registers an attach. It returns the attach's context, and a function to call when the attach ends.
func (a *attaches) begin(ctx context.Context, claim string, target hook.Attachment) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	entry := &runningAttach{claim: claim, target: target, cancel: cancel}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.running == nil {
		a.running = map[*runningAttach]bool{}
	}
	a.running[entry] = true
	return ctx, func() {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		delete(a.running, entry)
		cancel(nil)
	}
}

// interrupt cancels those attaches of a claim for whose target chosen returns true. Each of them then undoes its work.
func (a *attaches) interrupt(claim string, cause error, chosen func(target hook.Attachment) bool) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for entry := range a.running {
		if entry.claim == claim && chosen(entry.target) {
			entry.cancel(cause)
		}
	}
}
