package controller

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/pkg/align"
)

// annotationSpecHash says which spec a template was made with. Comparing the
// specs themselves would never end if an admission policy changed them.
const annotationSpecHash = "railyard.dev/spec-hash"

// templates keeps a ResourceClaimTemplate for each AlignedClaimTemplate.
type templates struct{ client client.Client }

func setUpTemplates(mgr manager.Manager) error {
	t := &templates{client: mgr.GetClient()}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.AlignedClaimTemplate{}).
		// By name and not by owner, so that a foreign template's going is noticed too.
		Watches(&resourceapi.ResourceClaimTemplate{}, &handler.EnqueueRequestForObject{}).
		Watches(&resourceapi.DeviceClass{}, handler.EnqueueRequestsFromMapFunc(t.usersOf)).
		Complete(reconcile.AsReconciler(t.client, t))
}

func (t *templates) usersOf(ctx context.Context, class client.Object) []reconcile.Request {
	var all v1alpha1.AlignedClaimTemplateList
	if err := t.client.List(ctx, &all); err != nil {
		log.FromContext(ctx).Error(err, "Could not list AlignedClaimTemplates")
	}
	var requests []reconcile.Request
	for _, aligned := range all.Items {
		if gpu, nic := classesOf(aligned.Spec); class.GetName() == gpu || class.GetName() == nic {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&aligned)})
		}
	}
	return requests
}

func classesOf(spec v1alpha1.AlignedClaimSpec) (gpu, nic string) {
	return cmp.Or(spec.GPUClassName, v1alpha1.DefaultGPUClassName), cmp.Or(spec.NICClassName, v1alpha1.DefaultNICClassName)
}

// Reconcile implements reconcile.ObjectReconciler.
func (t *templates) Reconcile(ctx context.Context, aligned *v1alpha1.AlignedClaimTemplate) (reconcile.Result, error) {
	if !aligned.DeletionTimestamp.IsZero() {
		return reconcile.Result{}, nil
	}
	condition, err := t.ensure(ctx, aligned)
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		// The cache is behind. Its next event brings another round.
		return reconcile.Result{}, nil
	}
	if err != nil {
		condition = notReady("WriteFailed", err.Error())
	}
	condition.ObservedGeneration = aligned.Generation
	if meta.SetStatusCondition(&aligned.Status.Conditions, condition) {
		err = errors.Join(err, ignoreStale(t.client.Status().Update(ctx, aligned)))
	}
	return reconcile.Result{}, err
}

func (t *templates) ensure(ctx context.Context, aligned *v1alpha1.AlignedClaimTemplate) (metav1.Condition, error) {
	wanted, invalid := align.Template(aligned)
	if invalid != nil {
		// Only an edit can help, and that brings another round.
		return notReady("InvalidSpec", invalid.Error()), nil
	}
	if err := t.stamp(wanted, aligned); err != nil {
		return metav1.Condition{}, err
	}

	existing := &resourceapi.ResourceClaimTemplate{}
	err := t.client.Get(ctx, client.ObjectKeyFromObject(aligned), existing)
	switch {
	case apierrors.IsNotFound(err):
		err = t.client.Create(ctx, wanted)
	case err != nil:
	case !metav1.IsControlledBy(existing, aligned):
		return notReady("NameTaken", fmt.Sprintf("ResourceClaimTemplate %s exists and belongs to something else: delete it, or give this object another name", aligned.Name)), nil
	case existing.Annotations[annotationSpecHash] != wanted.Annotations[annotationSpecHash]:
		err = t.replace(ctx, existing, wanted)
	}
	if err != nil {
		return metav1.Condition{}, fmt.Errorf("write ResourceClaimTemplate %s: %w", aligned.Name, err)
	}
	return t.checkClasses(ctx, aligned.Spec)
}

func (t *templates) stamp(template *resourceapi.ResourceClaimTemplate, owner *v1alpha1.AlignedClaimTemplate) error {
	spec, err := json.Marshal(template.Spec)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(spec)
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, annotationSpecHash, hex.EncodeToString(sum[:8]))
	return controllerutil.SetControllerReference(owner, template, t.client.Scheme(), controllerutil.WithBlockOwnerDeletion(false))
}

// replace deletes and creates, because a template's spec cannot change. Claims
// that were made from the old one are not affected.
func (t *templates) replace(ctx context.Context, old, wanted *resourceapi.ResourceClaimTemplate) error {
	// The preconditions spare a template that has changed hands since it was cached.
	err := t.client.Delete(ctx, old, client.Preconditions{UID: &old.UID, ResourceVersion: &old.ResourceVersion})
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	return t.client.Create(ctx, wanted)
}

func (t *templates) checkClasses(ctx context.Context, spec v1alpha1.AlignedClaimSpec) (metav1.Condition, error) {
	gpu, nic := classesOf(spec)
	for _, class := range []struct{ field, name, fix string }{
		{"gpuClassName", gpu, "install the GPU's DRA driver"},
		{"nicClassName", nic, "create it"},
	} {
		err := t.client.Get(ctx, client.ObjectKey{Name: class.name}, &resourceapi.DeviceClass{})
		if apierrors.IsNotFound(err) {
			return notReady("ClassNotFound", fmt.Sprintf("spec.%s: there is no DeviceClass %s: %s, or name one that kubectl get deviceclasses lists",
				class.field, class.name, class.fix)), nil
		}
		if err != nil {
			return metav1.Condition{}, err
		}
	}
	return ready("TemplateCurrent", "pods can use the ResourceClaimTemplate of the same name"), nil
}
