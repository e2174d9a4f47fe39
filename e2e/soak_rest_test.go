//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/base/attribute"
)

// checkAtRest returns nil if there is no claim, and every node offers all its rails as the policy has them.
func (s *soak) checkAtRest() error {
	var claims resourceapi.ResourceClaimList
	if err := s.lab.Client.List(s.Context(), &claims); err != nil {
		return err
	}
	if len(claims.Items) > 0 {
		return fmt.Errorf("%d claims remain, such as %s", len(claims.Items), claims.Items[0].Name)
	}
	for _, index := range s.nodes {
		node := &corev1.Node{}
		if err := s.get(lab.NameOfNode(index), node); err != nil {
			return err
		}
		if err := errors.Join(s.checkStatusAtRest(index, node), s.checkSlicesAtRest(node)); err != nil {
			return fmt.Errorf("%s: %w", node.Name, err)
		}
	}
	return nil
}

func (s *soak) checkStatusAtRest(index int, node *corev1.Node) error {
	reported, err := s.rdmaNode(s.Context(), index)
	if err != nil {
		return err
	}
	if !isOwnedBy(reported, node) {
		return errors.New("its RDMANode belongs to the Node that was deleted")
	}
	if strays := reported.Status.StrayLeases; len(strays) > 0 {
		return fmt.Errorf("it has the stray leases %v", strays)
	}
	for _, function := range s.functions {
		for _, withheld := range reported.Status.Withheld {
			if withheld.Device == function.address {
				return fmt.Errorf("it withholds %s: %s", withheld.Device, withheld.Message)
			}
		}
	}
	return nil
}

func (s *soak) checkSlicesAtRest(node *corev1.Node) error {
	var pool resourceapi.ResourceSliceList
	if err := s.lab.Client.List(s.Context(), &pool, client.MatchingFields{"spec.driver": v1alpha1.DriverName, "spec.nodeName": node.Name}); err != nil {
		return err
	}
	modes := make([]v1alpha1.Mode, len(s.rails))
	for _, slice := range pool.Items {
		if !isOwnedBy(&slice, node) {
			return fmt.Errorf("its slice %s belongs to the Node that was deleted", slice.Name)
		}
		for _, device := range slice.Spec.Devices {
			if attribute.Text(device, v1alpha1.AttributeType) == "pair" && len(device.Taints) == 0 {
				modes[attribute.Number(device, v1alpha1.AttributeRail)] = v1alpha1.Mode(attribute.Text(device, v1alpha1.AttributeMode))
			}
		}
	}
	if !slices.EqualFunc(modes, s.rails, func(mode v1alpha1.Mode, rail soakRail) bool { return mode == rail.mode }) {
		return fmt.Errorf("the modes of its pairs are %q, which are not the policy's", modes)
	}
	return nil
}

func isOwnedBy(object metav1.Object, node *corev1.Node) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == node.UID })
}

// pluginUsage is what a plugin must not leak.
type pluginUsage struct{ descriptors, goroutines int }

// pluginUsage returns the usage of each node's plugin, in the order of the soak's nodes.
func (s *soak) pluginUsage() (usage []pluginUsage, err error) {
	for _, node := range s.nodes {
		page, err := s.lab.Get(s.Context(), lab.PluginMetrics(node))
		if err != nil {
			return nil, err
		}
		descriptors, descriptorsErr := countIn(string(page), "process_open_fds")
		goroutines, goroutinesErr := countIn(string(page), "go_goroutines")
		if err := errors.Join(descriptorsErr, goroutinesErr); err != nil {
			return nil, err
		}
		usage = append(usage, pluginUsage{descriptors, goroutines})
	}
	return usage, nil
}

// countIn reads a metric that has no labels, such as a metric of the Go runtime.
func countIn(page, metric string) (int, error) {
	for line := range strings.Lines(page) {
		if value, ok := strings.CutPrefix(line, metric+" "); ok {
			return strconv.Atoi(strings.TrimSpace(value))
		}
	}
	return 0, fmt.Errorf("the plugin has no metric %s", metric)
}

func (s *soak) checkUsage(before []pluginUsage) error {
	after, err := s.pluginUsage()
	for i, now := range after {
		if now.descriptors > before[i].descriptors || now.goroutines > before[i].goroutines {
			return fmt.Errorf("the plugin of %s has %+v, and had %+v", lab.NameOfNode(s.nodes[i]), now, before[i])
		}
	}
	return err
}
