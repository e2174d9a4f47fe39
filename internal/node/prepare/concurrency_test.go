//go:build linux

package prepare_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"railyard.dev/railyard/internal/hook"
	"railyard.dev/railyard/internal/model/dradevice"
	"railyard.dev/railyard/internal/model/publish"
	"railyard.dev/railyard/internal/node/attach"
	"railyard.dev/railyard/internal/node/prepare"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/pkg/inventory"
)

// startAttach starts an attach, and returns once the claim's link is in the pod. The attach then waits if
// the link has no carrier.
func (n *node) startAttach(ctx context.Context, request hook.Request, pod *os.File) <-chan error {
	n.t.Helper()
	done := make(chan error, 1)
	go func() {
		_, err := n.Attach(ctx, request, pod)
		done <- err
	}()
	for len(done) == 0 && len(linksIn(n.t, pod)) == 0 {
		time.Sleep(time.Millisecond)
	}
	return done
}

func TestNoCallWaitsForAnotherClaimsLink(t *testing.T) {
	n := newNode(t)
	testenv.IP(t, "link set far-ens0v0 down")
	n.prepare(claim("slow", n.pair("VF", "ens0")))
	slow := n.startAttach(t.Context(), hook.Request{ClaimUID: "slow"}, testenv.NewNetns(t))

	n.prepare(claim("healthy", n.pair("VF", "ens1")))
	testenv.Check(t, n.attach("healthy", "pod", testenv.NewNetns(t)))
	_, records, err := n.Scan(t.Context())
	testenv.Check(t, err)
	testenv.Equal(t, "claims", 2, len(records))
	testenv.Check(t, n.Unprepare(t.Context(), "healthy"))
	testenv.Equal(t, "attaches that have ended meanwhile", 0, len(slow))

	testenv.IP(t, "link set far-ens0v0 up")
	testenv.Check(t, <-slow)
}

// slowEnvironment blocks the first call of one method until the test lets it go on.
type slowEnvironment struct {
	*node

	method          string
	blocked         atomic.Bool
	entered, resume chan struct{}
}

func (e *slowEnvironment) block(method string) {
	if method == e.method && e.blocked.CompareAndSwap(false, true) {
		close(e.entered)
		<-e.resume
	}
}

func (e *slowEnvironment) Uplinks(ctx context.Context) (sets.Set[string], error) {
	e.block("Uplinks")
	return e.node.Uplinks(ctx)
}

func (e *slowEnvironment) NamespaceLabels(ctx context.Context, name string) (labels.Set, error) {
	e.block("NamespaceLabels")
	return e.node.NamespaceLabels(ctx, name)
}

func TestNoClaimWaitsForAnotherClaimsCallToTheAPIServer(t *testing.T) {
	n := newNode(t)
	giveNetwork(t, "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}", n)
	for _, method := range []string{"Uplinks", "NamespaceLabels"} {
		environment := &slowEnvironment{node: n, method: method, entered: make(chan struct{}), resume: make(chan struct{})}
		var err error
		n.Preparer, err = prepare.New(n.options, environment)
		testenv.Check(t, err)

		slow := make(chan error, 1)
		go func() {
			_, err := n.Prepare(t.Context(), onNetwork("slow", n.pair("VF", "ens0")))
			slow <- err
		}()
		<-environment.entered
		n.prepare(onNetwork("fast", n.pair("VF", "ens1")))
		close(environment.resume)
		testenv.Check(t, <-slow)
		testenv.Check(t, errors.Join(n.Unprepare(t.Context(), "slow"), n.Unprepare(t.Context(), "fast")))
	}
}

func TestUnprepareEndsItsOwnClaimsWait(t *testing.T) {
	n := newNode(t)
	testenv.IP(t, "link set far-ens0v0 down")
	before := describeHost(t)
	n.prepare(claim("a", n.pair("VF", "ens0")))
	waiting := n.startAttach(t.Context(), hook.Request{ClaimUID: "a"}, testenv.NewNetns(t))
	testenv.Check(t, n.Unprepare(t.Context(), "a"))
	testenv.Fails(t, <-waiting, "no carrier yet", "being unprepared")
	testenv.Equal(t, "host", before, describeHost(t))
	testenv.Equal(t, "files", nil, n.files())
}

func TestANewSandboxEndsTheWaitOfTheOldOne(t *testing.T) {
	n := newNode(t)
	testenv.IP(t, "link set far-ens0v0 down")
	n.prepare(claim("a", n.pair("VF", "ens0")))
	request := hook.Request{ClaimUID: "a", Pod: hook.Pod{UID: "pod"}}
	old := n.startAttach(t.Context(), request, testenv.NewNetns(t))
	next := n.startAttach(t.Context(), request, testenv.NewNetns(t))
	testenv.Fails(t, <-old, "new sandbox")
	testenv.IP(t, "link set far-ens0v0 up")
	testenv.Check(t, <-next)
}

// expiring is a context whose deadline passes when the test says so.
type expiring struct {
	context.Context

	done chan struct{}
}

func (e expiring) Done() <-chan struct{} { return e.done }

func (e expiring) Err() error {
	select {
	case <-e.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestTheHookHearsOfAnEarlyAttachsTimeoutAndTheNICMovesOnlyOnce(t *testing.T) {
	n := newNode(t)
	var moves []inventory.Address
	n.options.Moving = func(nic inventory.Address) { moves = append(moves, nic) }
	n.restart()
	testenv.IP(t, "link set far-ens0 down")
	n.prepare(claim("a", n.pair("Exclusive", "ens0"), n.pair("VF", "ens1")))
	pod, deadline := testenv.NewNetns(t), expiring{context.WithoutCancel(t.Context()), make(chan struct{})}
	early := n.startAttach(deadline, hook.Request{ClaimUID: "a", BestEffort: true}, pod)
	byHook := make(chan error)
	go func() { byHook <- n.attach("a", "pod", pod) }()
	for n.CallsAbout("a") < 2 {
		time.Sleep(time.Millisecond)
	}
	close(deadline.done)

	testenv.Equal(t, "the early attach timed out", true, errors.Is(<-early, attach.ErrTimeout))
	testenv.Fails(t, <-byHook, "rdma0", "no carrier", "timed out")
	nic := n.functions[0].Address()
	testenv.Equal(t, "moves, in and out", []inventory.Address{nic, nic}, moves)
}

func TestAHookThatWaitsForTheEarlyAttachStillChecksItsContainer(t *testing.T) {
	n := newNode(t)
	testenv.IP(t, "link set far-ens0v0 down")
	digest := n.prepare(claim("a", n.pair("VF", "ens0"))).DeviceNodesDigest
	pod := testenv.NewNetns(t)
	early := n.startAttach(t.Context(), hook.Request{ClaimUID: "a", BestEffort: true}, pod)
	stale := n.startAttach(t.Context(), hook.Request{ClaimUID: "a", DeviceNodesDigest: "stale"}, pod)
	for n.CallsAbout("a") < 2 {
		time.Sleep(time.Millisecond)
	}
	testenv.IP(t, "link set far-ens0v0 up")
	testenv.Check(t, <-early)
	testenv.Fails(t, <-stale, "device nodes changed")

	// A container that comes later gets its links repaired.
	testenv.Inside(t, pod, func() { testenv.IP(t, "link set rdma0 down") })
	testenv.Check(t, <-n.startAttach(t.Context(), hook.Request{ClaimUID: "a", DeviceNodesDigest: digest}, pod))
	testenv.Equal(t, "links that are up", []string{"rdma0"}, linksUpIn(t, pod))
}

func TestClaimsThatAreAttachedToOnePodAtOnceGetNamesOfTheirOwn(t *testing.T) {
	n := newNode(t)
	claims, pod := []string{"a", "b", "c", "d"}, testenv.NewNetns(t)
	for _, name := range claims {
		n.prepare(claim(name, n.name(dradevice.TypePlain, "Shared", "ens0")))
	}
	var attaches sync.WaitGroup
	for _, name := range claims {
		attaches.Go(func() {
			if err := n.attach(name, "pod", pod); err != nil {
				t.Error(err)
			}
		})
	}
	attaches.Wait()
	testenv.Equal(t, "links", []string{"rdma0", "rdma0-1", "rdma0-2", "rdma0-3"}, linksIn(t, pod))
}

// watchedSysfs calls a function whenever a directory is about to be listed or a file is about to be read.
type watchedSysfs struct {
	fstest.MapFS

	reading func(name string)
}

func (w watchedSysfs) ReadFile(name string) ([]byte, error) {
	w.reading(name)
	return w.MapFS.ReadFile(name)
}

func (w watchedSysfs) ReadDir(dir string) ([]fs.DirEntry, error) {
	w.reading(dir)
	return w.MapFS.ReadDir(dir)
}

func TestAVFThatLeavesDuringAScanStaysPublished(t *testing.T) {
	n := newNode(t)
	var armed atomic.Bool
	n.options.Sysfs = watchedSysfs{n.sysfs.MapFS, func(string) {
		if armed.CompareAndSwap(true, false) {
			// The scan has read the records, and has yet to read the VF.
			n.prepare(claim("a", n.pair("VF", "ens0")))
			testenv.Check(t, n.attach("a", "pod", testenv.NewNetns(t)))
			n.sysfs.Remove(path.Join(n.functions[5].Dir(), "net/ens0v0"))
		}
	}}
	n.restart()
	offered := func() []dradevice.Device {
		found, _, err := n.Scan(t.Context())
		testenv.Check(t, err)
		return n.offer("VF", publish.Input{Inventory: found}).Devices
	}
	before := offered()
	armed.Store(true)
	testenv.Equal(t, "devices", before, offered())
	testenv.Equal(t, "the VF has left", false, slices.Contains(testenv.LinkNames(t), "ens0v0"))
}

func TestAPluginThatStopsLeavesAWaitingHookToTheNext(t *testing.T) {
	n := newNode(t)
	testenv.IP(t, "link set far-ens0v0 down")
	nodes, pod := n.prepare(claim("a", n.pair("VF", "ens0"))).DeviceNodesDigest, testenv.NewNetns(t)
	serve := func() (stop func()) {
		listener, err := hook.Listen(n.options.Dir)
		testenv.Check(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() {
			stopped <- hook.Serve(ctx, listener, func(ctx context.Context, request hook.Request, namespace *os.File) error {
				_, err := n.Attach(ctx, request, namespace)
				return err
			})
		}()
		return func() {
			cancel()
			testenv.Check(t, <-stopped)
		}
	}
	stop := serve()
	container := startContainer(t, pod)
	answer := make(chan error, 1)
	go func() {
		answer <- hook.Run(t.Context(), n.options.Dir, hook.Request{ClaimUID: "a", DeviceNodesDigest: nodes}, container)
	}()
	for len(answer) == 0 && len(linksIn(t, pod)) == 0 {
		time.Sleep(time.Millisecond)
	}
	stop()

	testenv.IP(t, "link set far-ens0v0 up")
	defer serve()()
	testenv.Check(t, <-answer)
	testenv.Equal(t, "links", []string{"rdma0"}, linksIn(t, pod))
}
