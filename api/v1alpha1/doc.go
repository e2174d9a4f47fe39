// Package v1alpha1 holds Railyard's custom resources and the opaque
// configuration that classes and claims pass to the driver.
//
// +kubebuilder:object:generate=true
// +groupName=railyard.dev
package v1alpha1
