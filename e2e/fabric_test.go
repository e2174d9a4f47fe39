//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	resourceapi "k8s.io/api/resource/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/testenv"
)

// routedPolicy gives rail 0 VFs and rail 1 macvlans, and keeps the other NICs for the host. So each of the two serves
// several GPUs.
var routedPolicy = policy("routed", "nics: [{selector: {pfNames: [ens0]}, role: Compute, network: fabric}, "+
	"{selector: {pfNames: [ens2]}, role: Compute, mode: Shared, network: fabric}, {role: Host}]")

func TestFabricRouted(t *testing.T) {
	const vfs = 2
	c := start(t, lab.Options{
		Machine: testenv.Machine(t, "hgx-h100").WithVFs(vfs), MoreNodes: 1,
		Values: []string{"networkStatusAnnotation=true", "workloads.pairsNeedGPUs=true"},
	})
	fabric := newRoutedFabric(c, vfs)
	c.apply(routedPolicy)
	c.networkScenario("a /31 for each port", func(c cluster) { pointToPoint(c, fabric) })
	c.networkScenario("an IPv6 /64 for each port", func(c cluster) { planForIPv6(c, fabric) })
	c.networkScenario("a subnet for each unit", func(c cluster) { subnetPerUnit(c, fabric) })
	c.networkScenario("the host's subnet", func(c cluster) { hostSubnet(c, fabric) })
	c.networkScenario("tenants", tenantNetworks)
	c.Run("an RDMANode and a Node are deleted under a pod", func(t *testing.T) { deletedUnderAPod(cluster{t, c.lab}) })
}

func addressPlan(network string, node int, prefixes ...string) string {
	return fmt.Sprintf("{apiVersion: railyard.dev/v1alpha1, kind: RDMAAddressPlan, metadata: {name: node-%d}, "+
		"spec: {network: %s, nodeName: node-%[1]d, prefixes: [%[3]s]}}", node, network, strings.Join(prefixes, ", "))
}

// applyPlans writes the plan of both nodes from the gateways of the leaves.
func applyPlans(c cluster, gatewayOf func(node, rail int) (address, prefix string)) {
	for node := range 2 {
		var prefixes []string
		for rail := range 2 {
			gateway, prefix := gatewayOf(node, rail)
			prefixes = append(prefixes, fmt.Sprintf("{rail: %d, prefix: '%s', gateway: '%s'}", rail, prefix, gateway))
		}
		c.apply(addressPlan("fabric", node, prefixes...))
	}
}

// wantRoutedPaths starts a labelled pod on each node, and checks the addresses of the second and every path between them.
func wantRoutedPaths(c cluster, addresses ...string) {
	c.Helper()
	wantReady(c, "RDMANetwork", "fabric", "True")
	c.apply(podWithLimits("a", labelled, "nvidia.com/gpu: 2", onNode(0)), podWithLimits("b", labelled, "nvidia.com/gpu: 2", onNode(1)))
	c.running("b")
	a, b := c.atStart("a", "main"), c.atStart("b", "main")
	testenv.Equal(c, "the addresses of the second pod", addresses, slices.Concat(b.Interfaces[0].Addresses, b.Interfaces[1].Addresses))
	for to := range 2 {
		for from := range 2 {
			wantPath(c, "a", addressOf(a, from), addressOf(b, to), fmt.Sprint("b rdma", to))
		}
	}
}

func pointToPoint(c cluster, fabric routedFabric) {
	// The second node has the lower addresses, as the cabling decides.
	gatewayOf := func(node, rail int) (string, string) {
		return fmt.Sprintf("172.%d.0.%d", 16+2*rail, 7-6*node), fmt.Sprintf("172.%d.0.%d/31", 16+2*rail, 6-6*node)
	}
	fabric.setGateways(gatewayOf)
	c.apply(network("fabric", "addressing: Plan, routes: [{cidr: 172.16.0.0/12, railPrefixLength: 15}]"))
	wantReady(c, "RDMANetwork", "fabric", "False NoSubnet", "node-0, node-1", "RDMAAddressPlan")
	c.wantNodeStatus("NoAddresses", "kubectl describe rdmanetwork fabric")
	c.apply(podWithLimits("early", labelled, "", onNode(0)))
	c.wantRDMA("explain early", "rail 0 is withheld, as its RDMANetwork fabric has given it no addresses")
	c.kubectl("delete", "pod", "early")
	report, err := c.tryRDMA("doctor " + lab.NodeName)
	testenv.Fails(c, err, "fault")
	testenv.Mentions(c, report, "has given it no addresses")
	testenv.Fails(c, c.tryApply(addressPlan("fabric", 0, "{rail: 0, prefix: 172.16.0.1/31}")), "write 172.16.0.0/31")
	applyPlans(c, gatewayOf)
	wantRoutedPaths(c, "172.16.0.0/31", "172.18.0.0/31")

	// A program that chooses no source address reaches a rail by that rail.
	for rail, address := range []string{"172.16.0.0", "172.18.0.0"} {
		testenv.Equal(c, "the link to "+address, fmt.Sprint("rdma", rail), c.linkTo("a", address))
		wantPath(c, "a", "", address, fmt.Sprint("b rdma", rail))
	}
	eventuallyEqual(c, "a share or a second VF is published", false, func() (bool, error) {
		devices, err := c.published()
		return slices.ContainsFunc(devices, func(d resourceapi.Device) bool {
			_, paired := d.Attributes[v1alpha1.AttributePaired]
			return attribute.Text(d, v1alpha1.AttributeType) == "plain" && !paired
		}), err
	})
	c.eventuallyMentions(func() (string, error) {
		return c.running("b").Annotations["k8s.v1.cni.cncf.io/network-status"], nil
	}, `"name":"fabric","interface":"rdma0","ips":["172.16.0.0"]`, `"interface":"rdma1","ips":["172.18.0.0"]`)
}

// linkTo names the link by which a pod on the first node would send to an address.
func (c cluster) linkTo(pod, address string) (name string) {
	c.Helper()
	allocated, err := c.claimOf(c.running(pod))
	testenv.Check(c, err)
	testenv.Check(c, ns.WithNetNSPath(c.lab.Path(pluginDir+"/netns/"+string(allocated.UID)), func(ns.NetNS) error {
		routes, err := netlink.RouteGet(net.ParseIP(address))
		if err != nil {
			return err
		}
		link, err := netlink.LinkByIndex(routes[0].LinkIndex)
		if err == nil {
			name = link.Attrs().Name
		}
		return err
	}))
	return name
}

func planForIPv6(c cluster, fabric routedFabric) {
	gatewayOf := func(node, rail int) (string, string) {
		return fmt.Sprintf("fd00:%d:0:%d::2", 1+rail, 1+node), fmt.Sprintf("fd00:%d:0:%d::/64", 1+rail, 1+node)
	}
	fabric.setGateways(gatewayOf)
	applyPlans(c, gatewayOf)
	c.apply(network("fabric", "addressing: Plan"))
	wantRoutedPaths(c, "fd00:1:0:2::1/64", "fd00:2:0:2::1/64")
}

func subnetPerUnit(c cluster, fabric routedFabric) {
	fabric.setGateways(func(node, rail int) (string, string) {
		return fmt.Sprintf("10.11%d.%d.1", node, rail), fmt.Sprintf("10.11%d.%d.0/24", node, rail)
	})
	var subnets []string
	for unit := range 2 {
		c.kubectl("label", "node", lab.NameOfNode(unit), fmt.Sprint("unit=su", unit))
		subnets = append(subnets,
			fmt.Sprintf("{cidr: 10.11%d.0.0/21, railPrefixLength: 24, gateway: 10.11%[1]d.0.1, nodeSelector: {matchLabels: {unit: su%[1]d}}}", unit))
	}
	c.apply(network("fabric", "subnets: ["+strings.Join(subnets, ", ")+"]"))
	wantRoutedPaths(c, "10.111.0.2/24", "10.111.1.2/24")
}

func hostSubnet(c cluster, fabric routedFabric) {
	fabric.setGateways(func(node, rail int) (string, string) {
		return fmt.Sprintf("10.12%d.%d.1", node, rail), fmt.Sprintf("10.12%d.%d.0/27", node, rail)
	})
	for node := range 2 {
		inNode := func(commands string) {
			testenv.Check(c, c.lab.EnterNode(node, func() error { return testenv.TryIP(commands) }))
		}
		for rail, nic := range routedNICs {
			inNode(fmt.Sprintf("address add 10.12%d.%d.2/27 dev %s\nroute add 10.120.0.0/15 via 10.12%[1]d.%[2]d.1 metric %[2]d", node, rail, nic.name))
			defer inNode("address flush to 10.120.0.0/15 dev " + nic.name)
		}
	}
	c.apply(network("fabric", "addressing: HostSubnet"))
	wantRoutedPaths(c, "10.121.0.3/27", "10.121.1.3/27")
}

func tenantNetworks(c cluster) {
	c.apply(network("fabric", "namespaceSelector: {matchLabels: {team: a}}, subnets: [{cidr: 10.130.0.0/24}]"),
		network("tenant-b", "subnets: [{cidr: 10.131.0.0/24}]"), network("shared", "subnets: [{cidr: 10.132.0.0/24}]"))
	unnamed := podWithLimits("default", labelled, "nvidia.com/gpu: 1", onNode(0))
	c.eventuallyMentions(func() (string, error) {
		_, err := c.lab.Kubectl(c.Context(), unnamed, "create", "--dry-run=server", "-f", "-")
		return fmt.Sprint(err), nil
	}, "denied the request", "RDMANetwork fabric, which does not select namespace default")

	c.kubectl("label", "namespace", "default", v1alpha1.LabelNetwork+"=tenant-b")
	defer c.kubectl("label", "namespace", "default", v1alpha1.LabelNetwork+"-")
	c.apply(unnamed, podWithLimits("named", labelled+", "+v1alpha1.LabelNetwork+": shared", "nvidia.com/gpu: 1", onNode(0)),
		aligned("one", "gpus: 1"))
	testenv.Mentions(c, addressOf(c.atStart("default", "main"), 0), "10.131.0.")
	testenv.Mentions(c, addressOf(c.atStart("named", "main"), 0), "10.132.0.")

	c.apply(pod("own", "one", onNode(1)), template("pairs", oneNIC("rdma-aligned", "", "")))
	testenv.Mentions(c, addressOf(c.atStart("own", "main"), 0), "10.131.0.")
	testenv.Fails(c, c.tryApply(pod("greedy", "pairs")), "keeps those NICs for their GPUs")
}

func deletedUnderAPod(c cluster) {
	onFirst := "addressesPerNode: 2, subnets: [{cidr: 10.9.0.0/30, rails: [1]}], nodeSelector: "
	c.apply(network("fabric", onFirst+"{matchLabels: {kubernetes.io/hostname: node-0}}"), aligned("one", "gpus: 1"))
	// Until the node has seen the network, it also offers the rail that has no subnet.
	c.wantPairs("ens2 Shared", "ens2 Shared")
	c.apply(pod("old", "one", onNode(0)))
	testenv.Equal(c, "the first address", "10.9.0.1", addressOf(c.atStart("old", "main"), 0))
	c.apply(network("fabric", onFirst+"{}"))
	leases := func() (string, error) {
		return c.lab.Kubectl(c.Context(), "", "get", "rdmanode", lab.NodeName, "-o=jsonpath={.status.leases}")
	}
	wantOnlyOnFirst := func() {
		c.Helper()
		var first, second v1alpha1.RDMANode
		testenv.Check(c, errors.Join(c.get("node-0", &first), c.get("node-1", &second)))
		testenv.Equal(c, "the blocks of each node", []int{1, 0}, []int{len(first.Spec.Blocks), len(second.Spec.Blocks)})
	}

	c.kubectl("delete", "rdmanode", lab.NodeName, "--wait=false")
	eventuallyEqual(c, "leases", "1", leases)
	c.apply(pod("new", "one"))
	testenv.Equal(c, "the address after the RDMANode was deleted", "10.9.0.2", addressOf(c.atStart("new", "main"), 0))
	wantOnlyOnFirst()

	deletedAt := func() (bool, error) {
		var node v1alpha1.RDMANode
		err := c.get(lab.NodeName, &node)
		return node.Spec.NodeDeletedAt != nil, err
	}
	c.kubectl("delete", "node", lab.NodeName)
	eventuallyEqual(c, "the controller has seen the Node go", true, deletedAt)
	wantOnlyOnFirst()
	testenv.Check(c, c.lab.Restart("kubelet"))
	eventuallyEqual(c, "the Node is still gone", false, deletedAt)
	wantOnlyOnFirst()
	// The kubelet takes a moment to know its pods again.
	c.eventuallyMentions(func() (string, error) {
		return c.lab.Kubectl(c.Context(), "", "exec", "old", "--", "probe", "-table=false")
	}, "10.9.0.1/30")
}
