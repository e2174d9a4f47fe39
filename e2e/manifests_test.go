//go:build linux

package e2e

import (
	"fmt"
	"strings"

	"railyard.dev/railyard/e2e/internal/lab"
)

func aligned(name, spec string) string {
	return fmt.Sprintf("{apiVersion: railyard.dev/v1alpha1, kind: AlignedClaimTemplate, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func policy(name, spec string) string {
	return fmt.Sprintf("{apiVersion: railyard.dev/v1alpha1, kind: RDMANodePolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// oneNIC is a claim's spec for one device of a class, on a PF if one is named, with config fields if any.
func oneNIC(class, pf, config string) string {
	spec := "requests: [{name: nic, exactly: {deviceClassName: " + class
	if pf != "" {
		spec += fmt.Sprintf(`, selectors: [{cel: {expression: 'device.attributes["rdma.railyard.dev"].pfName == %q'}}]`, pf)
	}
	spec += "}}]"
	if config != "" {
		spec += ", config: [{opaque: {driver: rdma.railyard.dev, parameters: {apiVersion: railyard.dev/v1alpha1, kind: RDMAConfig, " + config + "}}}]"
	}
	return "{devices: {" + spec + "}}"
}

func template(name, spec string) string {
	return fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: %s}, spec: {spec: %s}}", name, spec)
}

func claim(name, spec string) string {
	return fmt.Sprintf("{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s}, spec: %s}", name, spec)
}

// container has no privileges. It uses the pod's claim whole, or the given requests of it.
func container(name, fields string, requests ...string) string {
	claims := []string{"{name: devices}"}
	if len(requests) > 0 {
		claims = nil
	}
	for _, request := range requests {
		claims = append(claims, "{name: devices, request: "+request+"}")
	}
	return fmt.Sprintf("{name: %s, image: '%s', %s, resources: {claims: [%s]}, securityContext: {capabilities: {drop: [ALL]}}}",
		name, lab.ProbeImage, fields, strings.Join(claims, ", "))
}

func podWith(name, source string, fields ...string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {resourceClaims: [{name: devices, %s}], %s}}", name, source, strings.Join(fields, ", "))
}

var holding = "containers: [" + container("main", "args: [-hold]") + "]"

func pod(name, templateName string, fields ...string) string {
	return podWith(name, "resourceClaimTemplateName: "+templateName, append(fields, holding)...)
}

func podSharing(name, claimName string) string {
	return podWith(name, "resourceClaimName: "+claimName, holding)
}

func network(name, spec string) string {
	return fmt.Sprintf("{apiVersion: railyard.dev/v1alpha1, kind: RDMANetwork, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func onNode(index int) string {
	return fmt.Sprintf("nodeSelector: {kubernetes.io/hostname: node-%d}", index)
}

// asking is a pod as people write them today: with labels and limits, and no claim.
func asking(name, labels, limits string, fields ...string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {%s}}, spec: {%s}}", name, labels, askingSpec("-hold", limits, fields...))
}

func askingSpec(arg, limits string, fields ...string) string {
	main := fmt.Sprintf("containers: [{name: main, image: '%s', args: [%s], resources: {limits: {%s}}, securityContext: {capabilities: {drop: [ALL]}}}]", lab.ProbeImage, arg, limits)
	return strings.Join(append(fields, main), ", ")
}
