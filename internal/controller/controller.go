// Package controller turns AlignedClaimTemplates into ResourceClaimTemplates,
// tells pods which GPUs and NICs they were given, hands out address blocks, and
// sums up how policies have fared.
package controller

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"railyard.dev/railyard/api/v1alpha1"
)

const componentName = "railyard-controller"

// Options are the controller's flags.
type Options struct {
	HealthAddress string
	LeaderElect   bool
}

// Run reconciles until the context ends.
func Run(ctx context.Context, options Options, config *rest.Config) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), resourceapi.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:                        scheme,
		HealthProbeBindAddress:        options.HealthAddress,
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		LeaderElection:                options.LeaderElect,
		LeaderElectionID:              componentName,
		LeaderElectionReleaseOnCancel: true,
		Cache: cache.Options{
			DefaultTransform: trim,
			ByObject: map[client.Object]cache.ByObject{
				&resourceapi.ResourceSlice{}: {Field: fields.OneTermEqualSelector(resourceapi.ResourceSliceSelectorDriver, v1alpha1.DriverName)},
			},
		},
	})
	if err != nil {
		return fmt.Errorf("create the manager: %w", err)
	}
	if err := errors.Join(
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("ping", healthz.Ping),
		setUpTemplates(mgr),
		setUpBlocks(mgr),
		setUpPolicies(mgr),
		setUpAllocations(ctx, mgr),
	); err != nil {
		return fmt.Errorf("set up the controllers: %w", err)
	}
	return mgr.Start(ctx)
}

// trim drops what no reconciler reads, as the cache holds every claim and every node's slices.
func trim(item any) (any, error) {
	if object, ok := item.(client.Object); ok {
		object.SetManagedFields(nil)
	}
	switch object := item.(type) {
	case *resourceapi.ResourceClaimTemplate:
		object.Spec = resourceapi.ResourceClaimTemplateSpec{}
	case *resourceapi.ResourceClaim:
		object.Spec = resourceapi.ResourceClaimSpec{}
	case *resourceapi.ResourceSlice:
		object.Spec.Devices = pairsOnly(object.Spec.Devices)
	}
	return item, nil
}
