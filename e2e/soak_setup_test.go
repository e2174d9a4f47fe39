//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/base/attribute"
	"railyard.dev/railyard/internal/testenv"
)

// soakTenants are the namespaces of the pods. The first uses the policy's networks, and each other has a network of its own name.
var soakTenants = []string{"default", "tenant-a", "tenant-b"}

// soak runs many pods amid disturbances. A test sets the first group of fields, and then calls setUp and run.
//
// Its pods and disturbances run in goroutines of their own. So their methods return errors, and the first error ends the soak.
type soak struct {
	cluster

	// nodes are the indices of the nodes that have the rails.
	nodes []int
	rails []soakRail
	kinds []soakKind
	// selector returns the fields of a policy's selector for a rail's NIC.
	selector func(rail int) string
	subnet   func(network string, node, rail int) netip.Prefix
	// functions has the PCI functions of each of the nodes, by the name of their RDMA device.
	functions map[string]soakFunction
	// workers is the number of jobs that run at once.
	workers int

	// journalDirs has the directory of each node's journals, by the node's index.
	journalDirs map[int]string
	pods        cache.Store
	// warnings has the Events of the type Warning, indexed by the name of their object.
	warnings cache.Indexer
	holdings holdings
	progress soakProgress
}

// soakRail says how the soak's policy uses a rail.
type soakRail struct {
	mode    v1alpha1.Mode
	network string
	// editedMode, if set, is the mode that an edit of the policy gives a rail of VFs for a while.
	editedMode v1alpha1.Mode
}

// pfMode returns the mode in which a pod gets the rail's PF, or "" if no pod may get it.
func (r soakRail) pfMode() v1alpha1.Mode {
	if r.mode == v1alpha1.ModeVF {
		return r.editedMode
	}
	return r.mode
}

// soakFunction is a PCI function as the host knows it.
type soakFunction struct {
	address, verbs string
	isVF           bool
}

// soakOptions adds what every soak needs to a lab's options.
func soakOptions(options lab.Options) lab.Options {
	options.FeatureGates = lab.QuickRestarts
	options.KeepOrphanedPods = true
	// A soak is as fast as the processors allow, so Kubernetes gets memory in place of collections.
	options.Env = []string{"GOGC=400"}
	// Cables are pulled on purpose, and a NIC that counted as flapping would be out of use for ten minutes.
	options.Values = append(options.Values, "health.maxFlaps=0")
	// Modes are edited while the scheduler is busy, so it may need longer to record its choice than in other tests.
	options.Values = append(options.Values, "plugin.settleTime=5s")
	return options
}

// railSubnet returns the subnet that railSubnets gives a rail. It is the same on all nodes.
func railSubnet(network string, _, rail int) netip.Prefix {
	secondBytes := map[string]byte{"flat": 100, "tenant-a": 110, "tenant-b": 120}
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, secondBytes[network], byte(rail), 0}), 24)
}

// railSubnets returns the fields of a network that has a subnet for each rail.
func railSubnets(network string) string {
	return fmt.Sprintf("addressesPerNode: 12, subnets: [{cidr: %s/21, railPrefixLength: 24}]", railSubnet(network, 0, 0).Addr())
}

// tenantNetwork returns a network that only the namespace of the same name may use.
func tenantNetwork(name, spec string) string {
	return network(name, fmt.Sprintf("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}, %s", name, spec))
}

// nicWhere returns a claim's spec for one plain device that meets the conditions, with config fields if any.
func nicWhere(config string, conditions ...string) string {
	class := "rdma"
	if len(conditions) > 0 {
		class += fmt.Sprintf(", selectors: [{cel: {expression: '%s'}}]", strings.Join(conditions, " && "))
	}
	return oneNIC(class, "", config)
}

func inMode(mode v1alpha1.Mode) string {
	return fmt.Sprintf("%s == %q", attribute.InCEL(v1alpha1.AttributeMode), mode)
}

func onRailNumber(rail int) string {
	return fmt.Sprintf("%s == %d", attribute.InCEL(v1alpha1.AttributeRail), rail)
}

// editedKind is the kind of pod that asks for a rail in its edited mode.
func (s *soak) editedKind(rail int) soakKind {
	mode := s.rails[rail].editedMode
	return soakKind{name: fmt.Sprint("edited-rail-", rail), claim: nicWhere("", onRailNumber(rail), inMode(mode)), mode: mode}
}

const soakPolicy = "soak"

// setUp creates the tenants, their templates and the policy, and returns once the nodes are ready for pods.
// The test must have created the networks of the rails and of the tenants.
func (s *soak) setUp() {
	s.Helper()
	var rules, templates []string
	for rail, use := range s.rails {
		rules = append(rules, fmt.Sprintf("{selector: {%s}, role: Compute, mode: %s, network: %s}", s.selector(rail), use.mode, use.network))
		if use.editedMode != "" {
			templates = append(templates, s.editedKind(rail).template())
		}
	}
	for _, kind := range s.kinds {
		templates = append(templates, kind.template())
	}
	s.apply(tenantNetwork("closed", "addressing: None"), policy(soakPolicy, "nics: ["+strings.Join(rules, ", ")+"]"))
	for _, tenant := range soakTenants[1:] {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant, Labels: map[string]string{v1alpha1.LabelNetwork: tenant}}}
		testenv.Check(s, s.lab.Client.Create(s.Context(), namespace))
	}
	for _, tenant := range soakTenants {
		for _, manifest := range templates {
			s.apply(strings.Replace(manifest, "metadata: {", "metadata: {namespace: "+tenant+", ", 1))
		}
	}

	s.journalDirs = map[int]string{}
	for _, node := range s.nodes {
		dir, err := s.lab.MakeJournalDir(node)
		testenv.Check(s, err)
		s.journalDirs[node] = dir
	}
	s.watch()
	wantPolicy(s.cluster, soakPolicy, "True")
	for _, tenant := range soakTenants[1:] {
		wantReady(s.cluster, "RDMANetwork", tenant, "True")
	}
	s.eventually(s.checkAtRest)
}

const byObjectName = "object"

// watch keeps the pods and the warnings in memory, because asking for them would cost the API server more than the pods do.
func (s *soak) watch() {
	core := s.lab.Clientset.CoreV1().RESTClient()
	pods := cache.NewSharedInformer(cache.NewListWatchFromClient(core, "pods", metav1.NamespaceAll, fields.Everything()), &corev1.Pod{}, 0)
	onlyWarnings := fields.OneTermEqualSelector("type", corev1.EventTypeWarning)
	warnings := cache.NewSharedIndexInformer(cache.NewListWatchFromClient(core, "events", metav1.NamespaceAll, onlyWarnings), &corev1.Event{}, 0,
		cache.Indexers{byObjectName: func(event any) ([]string, error) { return []string{event.(*corev1.Event).InvolvedObject.Name}, nil }})
	go pods.RunWithContext(s.Context())
	go warnings.RunWithContext(s.Context())
	s.pods = pods.GetStore()
	s.warnings = warnings.GetIndexer()
}

func (s *soak) rdmaNode(ctx context.Context, node int) (*v1alpha1.RDMANode, error) {
	object := &v1alpha1.RDMANode{}
	return object, s.lab.Client.Get(ctx, client.ObjectKey{Name: lab.NameOfNode(node)}, object)
}
