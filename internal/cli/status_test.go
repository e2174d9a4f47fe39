package cli_test

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/testenv"
)

const linkDown = "no port is active: check the cable"

// squeezed returns a text with single spaces, so that a test does not depend on the widths of columns.
func squeezed(text string) string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "\n") + "\n"
}

func TestAThousandNodesGetASummary(t *testing.T) {
	f := newFleet(t, 1000)
	for node := 10; node < 20; node++ {
		f.withhold(node, node%8, v1alpha1.ReasonLinkDown, linkDown)
	}
	f.rdmaNodes[77].Status.NICs[0].Firmware = "28.39.1002"
	setReady(&f.rdmaNodes[500], metav1.ConditionUnknown, v1alpha1.ReasonPluginGone)
	f.hold(1, "team", "trainer")
	output := f.mustRun("status")
	testenv.Mentions(t, squeezed(output),
		"1000 nodes: 11 with a fault, 1 with advice, 988 ok\nGPUs: 8000, with a pair: 7982, free: 7981; nodes with every GPU free: 988\n",
		"\ntraining 2000 1 0\n", "\n28.41.1000 9999 1000\n28.39.1002 1 1\n",
		"fault links LinkDown on 10 nodes: node-10, node-11, node-12 and 7 more\nOn node-10: ",
		"PluginGone on 1 node: node-500", "DiffersFromPool on 1 node: node-77", "the firmware is 28.39.1002, where most nodes of its pool have 28.41.1000",
		"Not checked: GPUDirect, ACS, PFC")
	testenv.Equal(t, "the summary fits a screen", true, strings.Count(output, "\n") < 30)

	output = f.mustRun("status --unhealthy")
	testenv.Equal(t, "unhealthy nodes", 12, strings.Count(output, "\nnode-"))
	testenv.Mentions(t, squeezed(output), "\nnode-10 LinkDown,GPUsWithoutPairs 8 7 7 training 0/2 28.41.1000\n")

	output, err := f.run("doctor --unhealthy")
	testenv.Fails(t, err, "fault")
	testenv.Mentions(t, output, "12 nodes: 12 with a fault", "LinkDown on 10 nodes", "DiffersFromPool on 1 node: node-77")
	testenv.Equal(t, "the doctor's summary fits a screen", true, strings.Count(output, "\n") < 30)
}

func TestALinkWithoutARateHasAnUnknownSpeed(t *testing.T) {
	f := newFleet(t, 1)
	f.rdmaNodes[0].Status.NICs[0].RateMbps = 0
	testenv.Mentions(t, squeezed(f.mustRun("status")), " RoCE unknown speed ", " RoCE 400 Gb/s ")
}

func TestNoRowSaysOKForWhatCannotWork(t *testing.T) {
	onAllRails := func(f *fleet, reason string) {
		for rail := range 8 {
			f.withhold(1, rail, reason, "its RDMANetwork trainnig cannot be used: mend it")
		}
	}
	eachNIC := func(f *fleet, change func(*v1alpha1.NICStatus)) {
		for i := range f.rdmaNodes[1].Status.NICs {
			change(&f.rdmaNodes[1].Status.NICs[i])
		}
	}
	for _, test := range []struct {
		want   string
		change func(*fleet, *v1alpha1.RDMANode)
	}{
		{"NetworkNotFound", func(f *fleet, _ *v1alpha1.RDMANode) { onAllRails(f, v1alpha1.ReasonNetworkNotFound) }},
		{"NetworkUnusable", func(f *fleet, _ *v1alpha1.RDMANode) { onAllRails(f, v1alpha1.ReasonNetworkUnusable) }},
		{"NoAddresses", func(f *fleet, _ *v1alpha1.RDMANode) { onAllRails(f, v1alpha1.ReasonNoAddresses) }},
		{"PluginGone", func(_ *fleet, n *v1alpha1.RDMANode) { setReady(n, metav1.ConditionUnknown, v1alpha1.ReasonPluginGone) }},
		{"PluginGone", func(f *fleet, _ *v1alpha1.RDMANode) { f.unpublish(1) }},
		{"ObserveOnly", func(_ *fleet, n *v1alpha1.RDMANode) { setReady(n, metav1.ConditionFalse, v1alpha1.ReasonObserveOnly) }},
		{"NodeDeleted", func(_ *fleet, n *v1alpha1.RDMANode) { n.Spec.NodeDeletedAt = new(metav1.Now()) }},
		{"the number of GPUs is 7", func(_ *fleet, n *v1alpha1.RDMANode) { n.Status.GPUs = n.Status.GPUs[1:] }},
		{"GPUs without a pair: 8 of 8", func(_ *fleet, n *v1alpha1.RDMANode) {
			for i := range n.Status.GPUs {
				n.Status.GPUs[i].Paired = nil
			}
		}},
		{"it should have 9 rails", func(_ *fleet, n *v1alpha1.RDMANode) {
			n.Status.Conditions = append(n.Status.Conditions, metav1.Condition{
				Type: v1alpha1.ConditionComplete, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonUnexpectedShape, Message: "it should have 9 rails",
			})
		}},
		{"RDMANodePolicy typo is not ready: rule 0 selects nothing", func(f *fleet, n *v1alpha1.RDMANode) {
			n.Status.Policies = []string{"typo", "base"}
			f.policies = []v1alpha1.RDMANodePolicy{{ObjectMeta: metav1.ObjectMeta{Name: "typo"}}}
			f.policies[0].Status.Conditions = []metav1.Condition{
				{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonRuleUnused, Message: "rule 0 selects nothing"},
			}
		}},
		{"only a link-local address", func(f *fleet, _ *v1alpha1.RDMANode) { eachNIC(f, func(nic *v1alpha1.NICStatus) { nic.Network = "" }) }},
		{"the breaker holds it back", func(f *fleet, _ *v1alpha1.RDMANode) {
			eachNIC(f, func(nic *v1alpha1.NICStatus) {
				nic.Suspicion = &v1alpha1.Suspicion{Reason: v1alpha1.ReasonSlowLink, Message: "slow: mend it"}
			})
		}},
	} {
		f := newFleet(t, 3)
		test.change(f, &f.rdmaNodes[1])
		output := f.mustRun("status")
		testenv.Mentions(t, output, test.want, ", 2 ok\n")
		for line := range strings.Lines(output) {
			isRailOfNode := strings.HasPrefix(line, "node-1 ") && !strings.Contains(line, "storage")
			if isRailOfNode && slices.Contains(strings.Fields(line), "ok") {
				t.Errorf("%s: %s", test.want, line)
			}
		}
		// This cluster has no plugin to capture a node, which is a fault of its own. So the exit status says nothing here.
		output, _ = f.run("doctor --unhealthy -o json")
		testenv.Equal(t, test.want+": nodes examined", 1, strings.Count(output, `"node":`))
		// With no slices and a status that says otherwise, it is the capture that shows that the plugin is gone.
		if test.want != "PluginGone" {
			testenv.Mentions(t, output, test.want)
		}
	}
}

func TestOneNodesTroubleInAPolicyIsNotHeldAgainstTheOthers(t *testing.T) {
	f := newFleet(t, 3)
	f.withhold(1, 2, v1alpha1.ReasonLinkDown, linkDown)
	lack := metav1.Condition{
		Type: v1alpha1.ConditionComplete, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonGPUsWithoutPairs,
		Message: "GPUs without a healthy pair: 1 of 8; see status.withheld; rail 9 has no compute NIC",
	}
	f.rdmaNodes[1].Status.Conditions = append(f.rdmaNodes[1].Status.Conditions, lack)
	lack.Type = v1alpha1.ConditionReady
	f.policies = []v1alpha1.RDMANodePolicy{{ObjectMeta: metav1.ObjectMeta{Name: "base"}}}
	f.policies[0].Status.Conditions = []metav1.Condition{lack}
	testenv.Mentions(t, f.mustRun("status"), "3 nodes: 1 with a fault, 2 ok", "rail 9 has no compute NIC")
}

func TestTheViewsOfStatus(t *testing.T) {
	f := newFleet(t, 4)
	testenv.Mentions(t, f.mustRun("status --unhealthy"), "4 nodes: 4 ok\n\nNot checked")
	testenv.Mentions(t, f.mustRun("doctor --unhealthy"), "No node reports a problem")

	f.hold(3, "team", "trainer")
	f.rdmaNodes[3].Status.NICs[0].Firmware = "28\x1b[31m"
	testenv.Mentions(t, squeezed(f.mustRun("status --view leases")), "\nnode-3 training 2 10.0.3.1/24 rdma2 team trainer\n")
	output := f.mustRun("status --view nodes -l half=odd")
	testenv.Mentions(t, squeezed(output), "2 nodes: 1 with advice, 1 ok", "\nnode-1 ok 8 8 8 training 0/2", "\nnode-3 DiffersFromPool 8 8 7 training 1/2")
	output += f.mustRun("status --view summary") + f.mustRun("status node-3 -o wide")
	testenv.Mentions(t, output, "team/trainer", "FIRMWARE")
	testenv.Equal(t, "has an escape", false, strings.Contains(output, "\x1b"))
	testenv.Mentions(t, f.mustRun("status --pool-label half"), "4 nodes: 4 ok")

	type node struct {
		Name, Health string
		NICs         []struct{ PCIAddress string }
		Holders      []struct{ Claim string }
		Capacity     struct{ FreeGPUs int }
	}
	nodes := decode[struct{ Nodes []node }](t, f.mustRun("status --unhealthy -o json")).Nodes
	if len(nodes) != 1 || nodes[0].Name != "node-3" || nodes[0].Health != "advice" || len(nodes[0].NICs) != 10 ||
		len(nodes[0].Holders) != 1 || nodes[0].Capacity.FreeGPUs != 7 {
		t.Errorf("got %+v", nodes)
	}
}

func TestStatusSaysWhatItMayNotRead(t *testing.T) {
	f := newFleet(t, 3)
	f.hold(0, "other", "trainer")
	f.forbidden = []string{"nodes", "resourceclaims", "resourceslices", "rdmanodepolicies", "rdmanetworks"}
	output := f.mustRun("status --view nodes")
	testenv.Mentions(t, squeezed(output), "\nnode-0 ok 8 - - -", "Not checked: pool: ", "Not checked: policy: ", "Not checked: claims: only those of namespace team")
	_, err := f.run("status -l half=odd")
	testenv.Fails(t, err, "--selector", "forbidden")
}

func TestABadChoiceOfNodesNamesTheFix(t *testing.T) {
	f := newFleet(t, 2)
	for commandLine, want := range map[string]string{
		"status -l half=(":                 "such as pool=h100",
		"status -l half=neither":           "--show-labels",
		"doctor -l half=odd node-1":        "name the nodes, or use -l",
		"status --pool-label rack":         `no node has the label "rack"`,
		"status --view gpus":               "summary, nodes, nics, leases",
		"doctor --machine p4d --unhealthy": "leave them out",
	} {
		_, err := f.run(commandLine)
		testenv.Fails(t, err, want)
	}
}
