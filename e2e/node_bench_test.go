//go:build linux && bench

package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/internal/testenv/figures"
)

// settleTime lets the node finish what the last step has begun, such as a rescan or the removal of a namespace.
const settleTime = 500 * time.Millisecond

func TestBenchNode(t *testing.T) {
	c := start(t, lab.Options{Machine: eightRails(t)})
	c.apply(network("fabric", "subnets: [{cidr: 10.100.0.0/21, railPrefixLength: 24}]"), aligned("one-gpu", "gpus: 1"),
		template("one", oneNIC("rdma", "", "")), template("eight", oneNIC("rdma-aligned, count: 8", "", "")))
	c.useMode(v1alpha1.ModeVF)
	// Memory comes first, because it needs a plugin that has only just started.
	c.measure("Memory", measureMemory)
	c.measure("Neighbours", measureNeighbours)
	c.measure("SlowLinks", measureSlowLinks)
	c.measure("StartVF", func(c cluster) figures.Set { return measureStart(c, v1alpha1.ModeVF) })
	c.measure("StartShared", func(c cluster) figures.Set { return measureStart(c, v1alpha1.ModeShared) })
}

func (c cluster) useMode(mode v1alpha1.Mode) {
	c.apply(policy("rails", "nics: [{network: fabric, mode: "+string(mode)+"}]"))
	var pairs []string
	for i := range 8 {
		pairs = append(pairs, fmt.Sprint("ens", i, " ", mode))
	}
	c.wantPairs(pairs...)
	wantReady(c, "RDMANetwork", "fabric", "True")
}

// podKind describes pods whose start is timed.
type podKind struct {
	// template names the template of the pod's claim. It is empty for a plain pod.
	template string
	links    int
}

var (
	plainPod  = podKind{}
	oneGPUPod = podKind{template: "one-gpu", links: 1}
)

// timeStart creates pods together, and returns the milliseconds until the last of them has run its first instruction.
// It deletes the pods afterwards.
func (c cluster) timeStart(kind podKind, count int) float64 {
	var pods []*corev1.Pod
	for range count {
		name := "timed-" + rand.String(8)
		manifest := podWithLimits(name, "", "")
		if kind.template != "" {
			manifest = pod(name, kind.template)
		}
		pods = append(pods, c.newPod(manifest))
	}
	time.Sleep(settleTime)
	began := time.Now()
	for _, created := range pods {
		testenv.Check(c, c.lab.Client.Create(c.Context(), created))
	}
	// Polling would take processor time away from the start that is being measured.
	time.Sleep(900 * time.Millisecond)
	var took time.Duration
	for _, created := range pods {
		seen := c.atStart(created.Name, "main")
		testenv.Equal(c, "links", kind.links, len(linksUp(seen)))
		took = max(took, seen.Started.Sub(began))
	}
	c.deletePods(pods...)
	return took.Seconds() * 1000
}

// deletePods deletes pods together, and returns once they are gone.
func (c cluster) deletePods(pods ...*corev1.Pod) {
	for _, deleted := range pods {
		testenv.Check(c, c.lab.Client.Delete(c.Context(), deleted))
	}
	for _, deleted := range pods {
		eventuallyEqual(c, deleted.Name+" has gone", true, func() (bool, error) {
			err := c.get(deleted.Name, &corev1.Pod{})
			return err != nil, client.IgnoreNotFound(err)
		})
	}
}

// createPods creates pods from one claim template, each when the pod before it has a node.
func (c cluster) createPods(templateName string, count int) (pods []*corev1.Pod) {
	for range count {
		manifest := pod(templateName+"-"+rand.String(8), templateName)
		c.applyInTurn(manifest)
		pods = append(pods, c.newPod(manifest))
	}
	return pods
}

// secondsSpentOn returns the time that the plugin has spent on all operations of one kind.
func (c cluster) secondsSpentOn(operation string) float64 {
	return sumOf(c.scrape(0), "railyard_operation_duration_seconds_sum", `operation="`+operation+`"`)
}

func measureStart(c cluster, mode v1alpha1.Mode) figures.Set {
	c.useMode(mode)
	plain := func() float64 { return c.timeStart(plainPod, 1) }
	withLinks := func() float64 { return c.timeStart(podKind{template: "eight", links: 8}, 1) }
	// The first pod only warms the caches.
	withLinks()
	before := c.secondsSpentOn("prepare")
	times := c.inTurns("30", plain, withLinks)
	suffix := string(mode)
	found := figures.Set{
		"podStartPlainMs" + suffix: times[0].Median(),
		"podStartMs8" + suffix:     times[1].Median(),
		"prepareMs8" + suffix:      (c.secondsSpentOn("prepare") - before) * 1000 / float64(len(times[1])),
	}
	found.AddRatio("podStartRatio8"+suffix, times[1], times[0])
	return found
}

func (c cluster) setCables(netdevs []string, plugged bool) {
	for _, netdev := range netdevs {
		testenv.Check(c, c.lab.SetCable(netdev, plugged))
	}
}

func measureNeighbours(c cluster) figures.Set {
	// The first VF belongs to its GPU's pair, so claims for plain VFs get these.
	dead := []string{"ens7v1", "ens7v2", "ens7v3", "ens7v4", "ens7v5", "ens7v6"}
	c.apply(template("stuck", oneNIC("rdma", "ens7", "")))
	alone := func() float64 { return c.timeStart(oneGPUPod, 1) }
	beside := func() float64 {
		c.setCables(dead, false)
		stuck := c.createPods("stuck", len(dead))
		c.waitUntilMoved(dead...)
		took := alone()
		for _, neighbour := range stuck {
			c.wantNeverStarted(neighbour.Name)
		}
		// The pods could not end while their containers wait for the links.
		c.setCables(dead, true)
		for _, neighbour := range stuck {
			c.atStart(neighbour.Name, "main")
		}
		c.deletePods(stuck...)
		return took
	}
	alone()
	times := c.inTurns("8", alone, beside)
	found := figures.Set{"neighbourAloneMs": times[0].Median(), "neighbourBesideMs": times[1].Median()}
	found.AddRatio("neighbourRatio", times[1], times[0])
	return found
}

func measureSlowLinks(c cluster) figures.Set {
	const pods, training = 8, 2 * time.Second
	var paired []string
	for i := range pods {
		paired = append(paired, fmt.Sprintf("ens%dv0", i))
	}
	plain := func() float64 { return c.timeStart(plainPod, pods) + float64(training.Milliseconds()) }
	slow := func() float64 {
		c.setCables(paired, false)
		wait := c.plugInAfterMove(paired, training)
		took := c.timeStart(oneGPUPod, pods)
		testenv.Check(c, wait())
		return took
	}
	times := c.inTurns("8", plain, slow)
	found := figures.Set{"slowLinkBaselineMs": times[0].Median(), "slowLinkBurstMs": times[1].Median()}
	found.AddRatio("slowLinkBurstRatio", times[1], times[0])
	return found
}

// plugInAfterMove plugs in the cable of each interface a while after that interface has left the host.
// The function that it returns waits until all the cables are in.
func (c cluster) plugInAfterMove(netdevs []string, delay time.Duration) (wait func() error) {
	ctx, unsubscribe := context.WithCancel(c.Context())
	updates := make(chan netlink.LinkUpdate, 1024)
	testenv.Check(c, c.lab.Enter(func() error { return netlink.LinkSubscribe(updates, ctx.Done()) }))
	var tasks errgroup.Group
	tasks.Go(func() error {
		defer unsubscribe()
		pending := slices.Clone(netdevs)
		for update := range updates {
			i := slices.Index(pending, update.Attrs().Name)
			if i < 0 || update.Header.Type != unix.RTM_DELLINK {
				continue
			}
			tasks.Go(func() error {
				time.Sleep(delay)
				return c.lab.SetCable(update.Attrs().Name, true)
			})
			pending = slices.Delete(pending, i, i+1)
			if len(pending) == 0 {
				return nil
			}
		}
		return fmt.Errorf("the link events ended before %v had left the host", pending)
	})
	return tasks.Wait
}

// measureMemory measures an idle plugin that has 8 claims prepared, and then its peak while it is scraped and pods come and go.
func measureMemory(c cluster) figures.Set {
	holders := c.createPods("one", 8)
	for _, holder := range holders {
		c.running(holder.Name)
	}
	time.Sleep(2 * time.Second)
	before := c.writesOf("resourceslices", "rdmanodes", "resourceclaims")
	time.Sleep(20 * time.Second)
	var published resourceapi.ResourceSliceList
	testenv.Check(c, c.lab.Client.List(c.Context(), &published, client.MatchingFields{"spec.driver": v1alpha1.DriverName}))
	found := figures.Set{
		"idleWrites":         c.writesOf("resourceslices", "rdmanodes", "resourceclaims") - before,
		"pluginRSSMiB":       c.memoryOf("railyard-plugin", "VmRSS"),
		"pluginAnonymousMiB": c.memoryOf("railyard-plugin", "RssAnon"),
		"sliceBytesPerNode":  float64(published.Size()),
	}

	stopScraping := c.scrapeEvery(time.Second)
	for range 5 {
		c.timeStart(oneGPUPod, 8)
	}
	testenv.Check(c, stopScraping())
	found["pluginPeakMiB"] = c.memoryOf("railyard-plugin", "VmHWM")
	found["pluginAnonymousAfterChurnMiB"] = c.memoryOf("railyard-plugin", "RssAnon")
	c.deletePods(holders...)
	return found
}

// scrapeEvery scrapes the plugin until the function that it returns is called.
func (c cluster) scrapeEvery(interval time.Duration) (stop func() error) {
	ctx, cancel := context.WithCancel(c.Context())
	var scraper errgroup.Group
	scraper.Go(func() error {
		for ctx.Err() == nil {
			if _, err := c.lab.Get(c.Context(), lab.PluginMetrics(0)); err != nil {
				return err
			}
			time.Sleep(interval)
		}
		return nil
	})
	return func() error {
		cancel()
		return scraper.Wait()
	}
}
