//go:build linux

// Package e2e tests Railyard's chart and image on a real cluster. Each top-level
// test starts a lab of its own.
package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/e2e/internal/report"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/testenv"
)

const (
	// waitTimeout ends a wait that will never succeed. It is far longer than a busy machine needs.
	waitTimeout = 4 * time.Minute
	pluginDir   = lab.PluginDir
)

func TestMain(m *testing.M) {
	lab.Main()
	os.Exit(m.Run())
}

func needLab(t *testing.T) {
	t.Helper()
	lacking := lab.Needs()
	if lacking != "" && os.Getenv("CI") != "" {
		t.Fatalf("the lab needs %s, and CI may not skip it", lacking)
	}
	if lacking != "" {
		t.Skipf("the lab needs %s", lacking)
	}
}

// cluster is a lab, as one test uses it.
type cluster struct {
	*testing.T

	lab *lab.Lab
}

// start starts a lab that ends with the test. The test fails if the race detector has found a race in the plugin.
func start(t *testing.T, options lab.Options) cluster {
	t.Helper()
	needLab(t)
	// A lab mostly waits, so several run at once.
	t.Parallel()
	options.Progress = t.Output()
	options.Values = append([]string{"plugin.settleTime=1s", "health.stableTime=1s"}, options.Values...)
	l, err := lab.Start(t.Context(), options)
	testenv.Check(t, err)
	t.Cleanup(func() {
		if races, err := l.Races(); races != "" || err != nil {
			t.Errorf("the plugin has a data race, or its reports cannot be read: %v\n%s", err, races)
		}
		if t.Failed() {
			t.Log(l.Logs(10))
		}
		testenv.Check(t, l.Stop())
	})
	return cluster{t, l}
}

// scenario runs a subtest, deletes what it left in the namespace, and checks
// that the node is then as it was before.
func (c cluster) scenario(name string, run func(c cluster)) {
	c.Run(name, func(t *testing.T) {
		c := cluster{t, c.lab}
		before, err := c.describeNode()
		testenv.Check(t, err)
		defer func() {
			if t.Failed() {
				events, _ := c.lab.Kubectl(t.Context(), "", "get", "events")
				t.Log(events)
			}
			c.deleteWorkloads()
			c.deleteEvents()
			eventuallyEqual(c, "the node after deletion", before, c.describeNode)
		}()
		run(c)
	})
}

// describeNode lists the first node's network, and the files that the plugin keeps there for claims.
func (c cluster) describeNode() ([]string, error) {
	return c.describeNodeAt(0)
}

func (c cluster) describeNodeAt(index int) (lines []string, err error) {
	patterns := []string{
		lab.CDIDir + "/*", pluginDir + "/claims/*", pluginDir + "/netns/*", pluginDir + "/containers/*", pluginDir + "/dra-device-metadata/*",
	}
	err = c.lab.EnterNode(index, func() error {
		lines, err = testenv.DescribeNetwork()
		// The cluster's own network changes when the controller's pod is replaced.
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, " veth") || strings.Contains(line, " 10.244.") })
		for _, pattern := range patterns {
			paths, _ := filepath.Glob(pattern)
			lines = append(lines, paths...)
		}
		return err
	})
	return lines, err
}

// timeout ends a wait that will never succeed.
func (c cluster) timeout() time.Duration {
	return waitTimeout + time.Duration(c.lab.Guests())*2*time.Minute
}

// until polls until check returns nil, and returns an error if that takes too long.
func (c cluster) until(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout())
	defer cancel()
	return c.lab.Until(ctx, check)
}

// eventually is like until, but an error ends the test.
func (c cluster) eventually(check func() error) {
	c.Helper()
	testenv.Check(c, c.until(c.Context(), check))
}

func eventuallyEqual[T any](c cluster, what string, want T, get func() (T, error)) {
	c.Helper()
	c.eventually(func() error {
		got, err := get()
		if err != nil {
			return err
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("%s (-want +got):\n%s", what, diff)
		}
		return nil
	})
}

func (c cluster) eventuallyMentions(get func() (string, error), parts ...string) {
	c.Helper()
	c.eventually(func() error {
		text, err := get()
		if err == nil && slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
			return fmt.Errorf("want %q in:\n%s", parts, text)
		}
		return err
	})
}

func (c cluster) get(name string, object client.Object) error {
	return c.lab.Client.Get(c.Context(), client.ObjectKey{Namespace: "default", Name: name}, object)
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(p corev1.PodCondition) bool {
		return p.Type == corev1.PodReady && p.Status == corev1.ConditionTrue
	})
}

// running waits until all of a pod's containers run.
func (c cluster) running(name string) *corev1.Pod {
	c.Helper()
	pod := &corev1.Pod{}
	c.eventually(func() error {
		err := c.get(name, pod)
		if err == nil && !isReady(pod) {
			return fmt.Errorf("pod %s is not ready: %+v", name, pod.Status)
		}
		return err
	})
	return pod
}

// atStart returns what a container saw as it started.
func (c cluster) atStart(pod, container string) (seen report.Report) {
	c.Helper()
	c.eventually(func() error {
		text, err := c.lab.Clientset.CoreV1().Pods("default").GetLogs(pod, &corev1.PodLogOptions{Container: container}).DoRaw(c.Context())
		if err != nil {
			return err
		}
		return json.Unmarshal(text, &seen)
	})
	return seen
}

// inside returns what a running pod's first container sees now.
func (c cluster) inside(pod string) (seen report.Report) {
	c.Helper()
	c.running(pod)
	testenv.Check(c, json.Unmarshal([]byte(c.kubectl("exec", pod, "--", "probe", "-table=false")), &seen))
	return seen
}

// wantEvent waits for an Event of a pod whose reason and message have all the parts.
func (c cluster) wantEvent(pod string, parts ...string) {
	c.Helper()
	c.eventuallyMentions(func() (string, error) {
		var events corev1.EventList
		err := c.lab.Client.List(c.Context(), &events, client.InNamespace("default"), client.MatchingFields{"involvedObject.name": pod})
		var text strings.Builder
		for _, event := range events.Items {
			fmt.Fprintf(&text, "%s: %s\n", event.Reason, event.Message)
		}
		return text.String(), err
	}, parts...)
}

// wantNeverStarted checks that no container of a pod has printed its report.
func (c cluster) wantNeverStarted(pod string) {
	c.Helper()
	text, _ := c.lab.Clientset.CoreV1().Pods("default").GetLogs(pod, &corev1.PodLogOptions{}).DoRaw(c.Context())
	if strings.Contains(string(text), `"nodes"`) {
		c.Errorf("pod %s has started: %s", pod, text)
	}
}

func (c cluster) claimOf(pod *corev1.Pod) (*resourceapi.ResourceClaim, error) {
	claim := &resourceapi.ResourceClaim{}
	return claim, c.get(*pod.Status.ResourceClaimStatuses[0].ResourceClaimName, claim)
}

// published returns the driver's devices. It leaves out tainted devices, which a cluster without taints would not have at all.
func (c cluster) published() ([]resourceapi.Device, error) {
	devices, err := c.allDevices()
	return slices.DeleteFunc(devices, func(d resourceapi.Device) bool { return len(d.Taints) > 0 }), err
}

// allDevices returns the devices of the first node that has slices.
func (c cluster) allDevices() ([]resourceapi.Device, error) {
	var pool resourceapi.ResourceSliceList
	err := c.lab.Client.List(c.Context(), &pool, client.MatchingFields{"spec.driver": v1alpha1.DriverName})
	if len(pool.Items) > 0 {
		first := slices.MinFunc(pool.Items, func(a, b resourceapi.ResourceSlice) int { return strings.Compare(a.Spec.Pool.Name, b.Spec.Pool.Name) })
		pool.Items = slices.DeleteFunc(pool.Items, func(s resourceapi.ResourceSlice) bool { return s.Spec.Pool.Name != first.Spec.Pool.Name })
	}
	var devices []resourceapi.Device
	for _, slice := range pool.Items {
		if slice.Spec.Pool.ResourceSliceCount != int64(len(pool.Items)) || slice.Spec.Pool.Generation != pool.Items[0].Spec.Pool.Generation {
			err = errors.Join(err, errors.New("the pool is being rewritten"))
		}
		devices = append(devices, slice.Spec.Devices...)
	}
	return devices, err
}

// wantPairs waits until exactly the given pairs are published, each written as "PF mode".
func (c cluster) wantPairs(want ...string) {
	c.Helper()
	eventuallyEqual(c, "pairs", want, func() (pairs []string, err error) {
		devices, err := c.published()
		for _, d := range devices {
			if attribute.Text(d, v1alpha1.AttributeType) == "pair" {
				pairs = append(pairs, attribute.Text(d, v1alpha1.AttributePFName)+" "+attribute.Text(d, v1alpha1.AttributeMode))
			}
		}
		return pairs, err
	})
}

// wantNodeStatus waits until the RDMANode's condition and withheld devices have all the parts.
func (c cluster) wantNodeStatus(parts ...string) {
	c.Helper()
	c.eventuallyMentions(func() (string, error) {
		var node v1alpha1.RDMANode
		err := c.get(lab.NodeName, &node)
		return fmt.Sprintf("%v %v", meta.FindStatusCondition(node.Status.Conditions, v1alpha1.ConditionReady), node.Status.Withheld), err
	}, parts...)
}

func (c cluster) ip(commands string) {
	c.Helper()
	testenv.Check(c, c.lab.Enter(func() error { return testenv.TryIP(commands) }))
}

func nodeNames(seen report.Report) (names []string) {
	for _, node := range seen.Nodes {
		if node.Permitted {
			names = append(names, node.Name)
		}
	}
	return names
}

func linksUp(seen report.Report) (names []string) {
	for _, link := range seen.Interfaces {
		if link.Up {
			names = append(names, link.Name)
		}
	}
	return names
}
