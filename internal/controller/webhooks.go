package controller

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	server "sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/controller/webhook"
	"railyard.dev/railyard/internal/model/podclaim"
)

// webhooks is the admission server and its certificates. Both run on every replica, whether or not it is the leader.
type webhooks struct {
	server       server.Server
	certificates *webhook.Certificates
	observeOnly  bool
}

func newWebhooks(options Options, config *rest.Config, scheme *runtime.Scheme) (webhooks, error) {
	live, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return webhooks{}, fmt.Errorf("create the client for the webhook's certificate: %w", err)
	}
	certificates := &webhook.Certificates{
		Client: live, Namespace: options.Namespace, Lifetime: 365 * 24 * time.Hour, Now: time.Now, Dir: options.WebhookCertDir,
	}
	useCertificates := func(c *tls.Config) { c.GetCertificate = certificates.Get }
	return webhooks{
		server:       server.NewServer(server.Options{Port: options.WebhookPort, TLSOpts: []func(*tls.Config){useCertificates}}),
		certificates: certificates,
		observeOnly:  options.ObserveOnly,
	}, nil
}

func (w webhooks) setUp(ctx context.Context, mgr manager.Manager, settings podclaim.Settings) error {
	// These are cached from the start, so that the first pod that a replica admits does not wait for every slice to be listed.
	for _, object := range []client.Object{&corev1.Node{}, &corev1.ResourceQuota{}, &resourceapi.ResourceSlice{}, &v1alpha1.RDMANode{}} {
		if _, err := mgr.GetCache().GetInformer(ctx, object); err != nil {
			return err
		}
	}
	pods := webhook.Pods{Settings: settings, Cache: mgr.GetClient(), Live: mgr.GetAPIReader()}
	if !w.observeOnly {
		mgr.GetWebhookServer().Register("/pods", &admission.Webhook{Handler: pods})
		mgr.GetWebhookServer().Register("/pod-claims", &admission.Webhook{Handler: admission.HandlerFunc(pods.JudgeClaims)})
	}
	objects := webhook.Objects{Cache: mgr.GetClient(), SchedulerTriesPermutations: settings.SchedulerTriesPermutations}
	mgr.GetWebhookServer().Register("/validate", &admission.Webhook{Handler: objects})
	return errors.Join(mgr.Add(w.certificates), mgr.AddReadyzCheck("certificate", func(*http.Request) error {
		_, err := w.certificates.Get(nil)
		return err
	}))
}
