// Package controller holds the cluster-wide reconcilers. They turn AlignedClaimTemplates into
// ResourceClaimTemplates, keep the templates and claims of labelled pods, place groups of pods on rails,
// record each pod's devices in an Event, assign address blocks to nodes, check the cabling,
// roll policies out and summarise the nodes' reports in their status, limit how many nodes withhold suspect NICs,
// mark the nodes that have lost their plugin, and can report dead rails on Nodes and evict pods whose devices are unhealthy.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/breaker"
	"railyard.dev/railyard/internal/model/podclaim"
)

const componentName = "railyard-controller"

// Options are the controller's flags.
type Options struct {
	HealthAddress  string
	MetricsAddress string
	// Evict says whether pods with unhealthy devices are evicted.
	Evict       bool
	LeaderElect bool
	// Namespace is the namespace in which the controller runs.
	Namespace   string
	WebhookPort int
	// WebhookCertDir has tls.crt and tls.key, if something else issues the webhooks' certificate.
	WebhookCertDir string
	// Workloads is podclaim.Settings as JSON.
	Workloads    string
	GroupTimeout time.Duration
	// AddressHoldTime is how long the addresses of a deleted Node stay reserved.
	AddressHoldTime time.Duration
	// NetworkStatus says whether labelled pods get Multus's annotation for their interfaces.
	NetworkStatus bool
	// WithholdMiscabled says whether a NIC on the wrong leaf takes no new claims.
	WithholdMiscabled bool
	// LabelBlocks says whether each Node is labelled with its block of the fabric.
	LabelBlocks bool
	// MaxWithheld is how many nodes may withhold suspect NICs at one time, as a number or a percentage.
	MaxWithheld string
	// NodeCondition says whether each Node gets a condition that tells of a dead rail.
	NodeCondition bool
	// PluginGrace is how long a node may lack a ready plugin before its conditions become Unknown.
	PluginGrace time.Duration
	// ObserveOnly says that the controller writes nothing but the status of Railyard's own objects.
	ObserveOnly bool
}

// Run serves the webhooks and reconciles until the context ends.
func Run(ctx context.Context, options Options, config *rest.Config) error {
	settings, err := podclaim.ParseSettings(options.Workloads)
	if err != nil {
		return fmt.Errorf("--workloads: %w", err)
	}
	maxWithheld, err := breaker.ParseLimit(options.MaxWithheld)
	if err != nil {
		return fmt.Errorf("--max-withheld: %w", err)
	}
	if options.PluginGrace <= 0 {
		return fmt.Errorf("--plugin-grace is %s: give a time in which a plugin can restart, such as 1m", options.PluginGrace)
	}
	// The rate limit is high because a new network causes one write for every node.
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 500, 500
	scheme, err := newScheme()
	if err != nil {
		return err
	}
	hooks, err := newWebhooks(options, config, scheme)
	if err != nil {
		return err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:                        scheme,
		HealthProbeBindAddress:        options.HealthAddress,
		Metrics:                       metricsserver.Options{BindAddress: cmp.Or(options.MetricsAddress, "0")},
		LeaderElection:                options.LeaderElect,
		LeaderElectionID:              componentName,
		LeaderElectionReleaseOnCancel: true,
		LeaderElectionNamespace:       options.Namespace,
		Cache:                         cacheOptions(),
		WebhookServer:                 hooks.server,
	})
	if err != nil {
		return fmt.Errorf("create the manager: %w", err)
	}
	core, err := corev1client.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return fmt.Errorf("create the client for Events: %w", err)
	}
	settings.SchedulerTriesPermutations, err = schedulerTriesPermutations(discovery.NewDiscoveryClient(core.RESTClient()))
	if err != nil {
		return err
	}
	events := newEventRecorder(ctx, &corev1client.EventSinkImpl{Interface: core.Events("")}, scheme)

	reconcilers := []reconciler{
		&policyReconciler{client: mgr.GetClient(), nodes: newNodeSpecs(mgr.GetClient(), mgr.GetAPIReader()), observeOnly: options.ObserveOnly},
		&pluginReconciler{client: mgr.GetClient(), namespace: options.Namespace, grace: options.PluginGrace},
	}
	if !options.ObserveOnly {
		reconcilers = append(reconcilers, actingReconcilers(mgr, options, settings, maxWithheld, events)...)
	}
	err = errors.Join(
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.GetFieldIndexer().IndexField(ctx, &resourceapi.ResourceSlice{}, indexPool, poolOf),
		hooks.setUp(ctx, mgr, settings),
	)
	for _, reconciler := range reconcilers {
		err = errors.Join(err, reconciler.setUp(mgr))
	}
	if err != nil {
		return fmt.Errorf("set up the controllers: %w", err)
	}
	return mgr.Start(ctx)
}

type reconciler interface {
	setUp(mgr manager.Manager) error
}

// actingReconcilers returns the reconcilers that write more than the status of Railyard's own objects.
func actingReconcilers(mgr manager.Manager, options Options, settings podclaim.Settings, maxWithheld breaker.Limit, events *eventRecorder) []reconciler {
	cached, live := mgr.GetClient(), mgr.GetAPIReader()
	reconcilers := []reconciler{
		&podClaimReconciler{client: cached, live: live, settings: settings, events: events},
		&sharedTemplateReconciler{client: cached, now: time.Now},
		&groupReconciler{client: cached, live: live, settings: settings, events: events, planner: newPlanner(options.GroupTimeout, settings)},
		&templateReconciler{client: cached},
		&blockReconciler{client: cached, live: live, holdTime: options.AddressHoldTime, now: time.Now},
		&cablingReconciler{client: cached, withhold: options.WithholdMiscabled, labelNodes: options.LabelBlocks},
		&allocationReconciler{client: cached, events: events},
		newBreakerReconciler(newNodeSpecs(cached, live), maxWithheld, events),
	}
	if options.NetworkStatus {
		reconcilers = append(reconcilers, &networkStatusReconciler{client: cached, live: live})
	}
	if options.Evict {
		reconcilers = append(reconcilers, &evictionReconciler{client: cached, events: events})
	}
	if options.NodeCondition {
		reconcilers = append(reconcilers, &nodeConditionReconciler{client: cached})
	}
	return reconcilers
}

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(
		admissionv1.AddToScheme, corev1.AddToScheme, policyv1.AddToScheme, resourceapi.AddToScheme, v1alpha1.AddToScheme)
	return scheme, groups.AddToScheme(scheme)
}
