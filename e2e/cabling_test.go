//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/testenv"
)

const cablingNodes, cablingRails = 4, 4

// cabledLab is a lab in which lldpd plays a leaf for each rail.
type cabledLab struct {
	cluster

	switches *lab.LLDPSwitches
	// block is the name that the nodes' block got first.
	block string
}

func TestFabricCabling(t *testing.T) {
	m := testenv.Machine(t, "hgx-h100")
	m.NICs = slices.DeleteFunc(m.NICs, func(nic machine.NICSpec) bool { return nic.RateGbps < 400 })
	m.GPUs, m.NICs = m.GPUs[:cablingRails], m.NICs[:cablingRails]
	c := &cabledLab{cluster: start(t, lab.Options{Machine: m, MoreNodes: cablingNodes - 1, Values: []string{"health.evict=true", "health.maxFlaps=0"}})}
	// Each step builds on the one before.
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"silent switches are no fault", c.silentSwitches},
		{"right cables are confirmed", c.rightCables},
		{"two swapped cables are both named", c.swappedCables},
		{"the NICs are withheld and the nodes labelled, once that is turned on", c.optedIn},
		{"the controller can change nothing else of a node", c.onlyTheLabel},
		{"a group stays within the block", c.groupInTheBlock},
		{"the verdict outlasts the plugin", c.pluginRestart},
		{"mended cables return, and an unplugged node loses its label", c.mendedCables},
	} {
		t.Log(step.name)
		step.run()
	}
}

func (c *cabledLab) rdmaNode(index int) *v1alpha1.RDMANode {
	c.Helper()
	node := &v1alpha1.RDMANode{}
	testenv.Check(c, c.get(lab.NameOfNode(index), node))
	return node
}

func (c *cabledLab) unplug(node, rail int) {
	c.Helper()
	testenv.Check(c, c.switches.Unplug(node, fmt.Sprint("ens", rail)))
	eventuallyEqual(c.cluster, "the neighbours without a cable", 0, func() (int, error) { return len(c.rdmaNode(node).Status.NICs[rail].Neighbours), nil })
}

// move puts the cable of a node's rail into a leaf.
func (c *cabledLab) move(node, rail, leaf int) {
	c.Helper()
	c.unplug(node, rail)
	testenv.Check(c, c.switches.Plug(c.Context(), node, fmt.Sprint("ens", rail), leaf))
}

// wantOutOfService waits until exactly the given NICs, each written as "node interface", have no usable pair.
func (c *cabledLab) wantOutOfService(want ...string) {
	c.Helper()
	eventuallyEqual(c.cluster, "the NICs without a pair", sets.New(want...), func() (sets.Set[string], error) {
		lacking := sets.New[string]()
		for i := range cablingNodes * cablingRails {
			lacking.Insert(fmt.Sprintf("node-%d ens%d", i/cablingRails, i%cablingRails))
		}
		var all resourceapi.ResourceSliceList
		err := c.lab.Client.List(c.Context(), &all, client.MatchingFields{"spec.driver": v1alpha1.DriverName})
		for _, slice := range all.Items {
			for _, d := range slice.Spec.Devices {
				if attribute.Text(d, v1alpha1.AttributeType) == "pair" && len(d.Taints) == 0 {
					lacking.Delete(slice.Spec.Pool.Name + " " + attribute.Text(d, v1alpha1.AttributePFName))
				}
			}
		}
		return lacking, err
	})
}

func (c *cabledLab) wantLabels(want ...string) {
	c.Helper()
	eventuallyEqual(c.cluster, "the nodes' labels", want, func() (labels []string, err error) {
		var nodes corev1.NodeList
		err = c.lab.Client.List(c.Context(), &nodes)
		for _, node := range nodes.Items {
			labels = append(labels, node.Labels[v1alpha1.LabelFabricBlock])
		}
		return labels, err
	})
}

func (c *cabledLab) wantAllConfirmed() {
	c.Helper()
	for node := range cablingNodes {
		want := &v1alpha1.Cabling{Block: c.block, ConfirmedRails: cablingRails}
		eventuallyEqual(c.cluster, "the verdict", want, func() (*v1alpha1.Cabling, error) { return c.rdmaNode(node).Spec.Cabling, nil })
	}
}

func (c *cabledLab) patchNodeAsController(patch string) error {
	_, err := c.lab.Kubectl(c.Context(), "", "patch", "node", "node-3", "--dry-run=server", "--type=merge", "--patch="+patch,
		"--as=system:serviceaccount:"+lab.Namespace+":railyard-controller", "--as-group=system:authenticated", "--as-group=readers")
	return err
}

func (c *cabledLab) silentSwitches() {
	c.wantOutOfService()
	c.wantRDMA("doctor node-1", "the switches of rails [0 1 2 3] are not known")
}

func (c *cabledLab) rightCables() {
	var err error
	c.switches, err = c.lab.StartLLDP(c.Context(), cablingRails)
	testenv.Check(c, err)
	eventuallyEqual(c.cluster, "all nodes are in one block, with every rail confirmed", true, func() (bool, error) {
		blocks := sets.New[string]()
		for node := range cablingNodes {
			verdict := c.rdmaNode(node).Spec.Cabling
			if verdict == nil || verdict.ConfirmedRails < cablingRails {
				return false, fmt.Errorf("node-%d has the verdict %+v and the NICs %+v", node, verdict, c.rdmaNode(node).Status.NICs)
			}
			c.block = verdict.Block
			blocks.Insert(verdict.Block)
		}
		return len(blocks) == 1, nil
	})
	c.wantRDMA("status -o wide", c.block, "leaf-0[n0-ens0]", "leaf-3[n2-ens3]")
	c.wantRDMA("doctor node-1", "every rail is on the same leaf as in most nodes of "+c.block)
}

// wantSwapNamed checks that status and doctor name the two cables, and no other.
func (c *cabledLab) wantSwapNamed() {
	c.Helper()
	leaf := func(rail int) string {
		return fmt.Sprintf("%s (%s)", lab.LLDPSwitchName(rail), c.rdmaNode(0).Status.NICs[rail].Neighbours[0].SwitchID)
	}
	nics := c.rdmaNode(0).Status.NICs
	first := fmt.Sprintf("ens0 is cabled to %s port n1-ens0, and most nodes of its block have rail 0 on %s", leaf(1), leaf(0))
	second := fmt.Sprintf("ens1 is cabled to %s port n2-ens1, and most nodes of its block have rail 1 on %s", leaf(0), leaf(1))
	c.wantRDMA("status", "node-1 "+nics[0].PCIAddress+"  "+first, "node-2 "+nics[1].PCIAddress+"  "+second)
	status, err := c.tryRDMA("status")
	testenv.Check(c, err)
	table, _, _ := strings.Cut(status, "\n\n")
	testenv.Equal(c, "miscabled NICs in the table", 2, strings.Count(table, v1alpha1.ReasonMiscabled))

	report, err := c.tryRDMA("doctor")
	c.Log(status, report)
	testenv.Fails(c, err, "fault")
	testenv.Mentions(c, report, "node-1\nfault      cabling     "+nics[0].PCIAddress+": "+first, "node-2\nfault      cabling     "+nics[1].PCIAddress+": "+second)
	testenv.Equal(c, "cables that the doctor names", 2, strings.Count(report, "is cabled to"))
}

func (c *cabledLab) swappedCables() {
	c.move(1, 0, 1)
	c.move(2, 1, 0)
	// The links must have been up for a while before the NICs are healthy.
	for node := range cablingNodes {
		eventuallyEqual(c.cluster, "the withheld devices", 0, func() (int, error) { return len(c.rdmaNode(node).Status.Withheld), nil })
	}
	c.wantSwapNamed()
	c.wantOutOfService()
	c.wantLabels("", "", "", "")
	// kubectl reads an object before it patches it, which the controller's own account may not do.
	c.kubectl("create", "clusterrole", "readers", "--verb=get", "--resource=nodes")
	c.kubectl("create", "clusterrolebinding", "readers", "--clusterrole=readers", "--group=readers")
	c.eventuallyMentions(func() (string, error) {
		return fmt.Sprint(c.patchNodeAsController(`{"metadata": {"labels": {"` + v1alpha1.LabelFabricBlock + `": "x"}}}`)), nil
	}, "cannot patch")
}

func (c *cabledLab) optedIn() {
	c.apply(template("nic", oneNIC("rdma", "ens0", "")), pod("early", "nic", onNode(1)))
	before := c.running("early")
	testenv.Check(c, c.lab.Upgrade(c.Context(), "cabling.withhold=true", "cabling.labelNodes=true"))
	c.wantOutOfService("node-1 ens0", "node-2 ens1")
	c.wantLabels(slices.Repeat([]string{c.block}, cablingNodes)...)
	c.wantSwapNamed()
	c.wantEvent("early", "RDMAUnhealthy", v1alpha1.ReasonMiscabled, "leaf-1")
	c.eventuallyMentions(func() (string, error) {
		claim, err := c.claimOf(before)
		return fmt.Sprint(claim.Status.Devices), err
	}, v1alpha1.ReasonMiscabled)
}

func (c *cabledLab) onlyTheLabel() {
	testenv.Check(c, c.patchNodeAsController(`{"metadata": {"labels": {"`+v1alpha1.LabelFabricBlock+`": "x"}}}`))
	for _, patch := range []string{
		`{"metadata": {"labels": {"other": "x"}}}`, `{"metadata": {"labels": {"kubernetes.io/os": null}}}`,
		`{"metadata": {"annotations": {"other": "x"}}}`, `{"spec": {"unschedulable": true}}`,
	} {
		testenv.Fails(c, c.patchNodeAsController(patch), "may change nothing of a node but the label")
	}
}

func (c *cabledLab) groupInTheBlock() {
	c.apply(policy("fabric", "locality: {block: "+v1alpha1.LabelFabricBlock+"}"))
	for _, name := range []string{"w0", "w1"} {
		c.apply(strings.Replace(worker(name, "job", 2, cablingRails), "labels: {", "labels: {railyard.dev/group-within: block, ", 1))
	}
	// The other two nodes each lack a pair.
	testenv.Equal(c, "nodes", sets.New("node-0", "node-3"), sets.New(c.running("w0").Spec.NodeName, c.running("w1").Spec.NodeName))
	testenv.Equal(c, "the pod on the miscabled NIC is being evicted", false, c.running("early").DeletionTimestamp != nil)
	c.deleteWorkloads()
}

func (c *cabledLab) pluginRestart() {
	before := c.rdmaNode(1)
	c.kubectl("delete", "pods", "--namespace="+lab.Namespace, "--selector=app.kubernetes.io/component=plugin", "--field-selector=spec.nodeName=node-1")
	c.kubectl("rollout", "status", "--namespace="+lab.Namespace, "daemonset/railyard-plugin", "--timeout=4m")
	c.eventually(func() error { return c.lab.RailyardReady(c.Context()) })
	c.wantOutOfService("node-1 ens0", "node-2 ens1")
	testenv.Equal(c, "the generation of the verdict", before.Generation, c.rdmaNode(1).Generation)
}

func (c *cabledLab) mendedCables() {
	c.move(1, 0, 0)
	c.move(2, 1, 1)
	c.wantAllConfirmed()
	c.wantOutOfService()
	for rail := range cablingRails {
		c.unplug(3, rail)
	}
	c.wantLabels(c.block, c.block, c.block, "")
}
