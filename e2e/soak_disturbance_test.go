//go:build linux

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
)

// disturbance is something that happens to a node or to the cluster while pods start and end.
// It undoes its own changes, but does not wait for the cluster to recover, so the next disturbance may meet its effects.
type disturbance struct {
	name string
	lane soakLane
	run  func(ctx context.Context, node int, random *rand.Rand) error
}

// disturbances returns the disturbances that every lab can have.
func (s *soak) disturbances() []disturbance {
	onNode := func(run func(context.Context, int) error) func(context.Context, int, *rand.Rand) error {
		return func(ctx context.Context, node int, _ *rand.Rand) error {
			ctx, cancel := context.WithTimeout(ctx, s.timeout())
			defer cancel()
			return run(ctx, node)
		}
	}
	return []disturbance{
		{"kill the plugin", disturbanceLane, onNode(s.lab.KillPlugin)},
		{"kill the controller", disturbanceLane, onNode(func(ctx context.Context, _ int) error { return s.lab.KillController(ctx) })},
		{"kill the kubelet", disturbanceLane, onNode(s.lab.KillKubelet)},
		{"kill containerd", disturbanceLane, onNode(s.lab.KillContainerd)},
		{"delete the Node", disturbanceLane, onNode(s.lab.ReregisterNode)},
		{"cordon a NIC", disturbanceLane, s.cordonNIC},
		{"edit the policy", editLane, s.editPolicy},
	}
}

// disturbanceStep chooses the node and the moment of a disturbance, and gives it a generator for its own choices.
func (s *soak) disturbanceStep(d disturbance, random *rand.Rand) soakStep {
	node := s.nodes[random.IntN(len(s.nodes))]
	delay := randomDuration(random, 1500*time.Millisecond)
	own := rand.New(rand.NewPCG(random.Uint64(), 0))
	return soakStep{lane: d.lane, run: func(ctx context.Context) error {
		pause(ctx, delay)
		if err := ctx.Err(); err != nil {
			return err
		}
		s.Logf("%s: %s (%s)", s.progress.headline(), d.name, lab.NameOfNode(node))
		if err := d.run(ctx, node, own); err != nil {
			return fmt.Errorf("%s (%s): %w", d.name, lab.NameOfNode(node), err)
		}
		s.progress.count("times: " + d.name)
		return nil
	}}
}

// cordonNIC cordons a rail's NIC, and uncordons it once the node has withheld it.
func (s *soak) cordonNIC(ctx context.Context, node int, random *rand.Rand) error {
	nic := fmt.Sprintf("%s rail=%d", lab.NameOfNode(node), random.IntN(len(s.rails)))
	// The cordon is set again and again, because it ends with the RDMANode, which may be about to follow its deleted Node.
	if err := s.until(ctx, func() error {
		if _, err := s.tryRDMA("cordon " + nic + " --reason=soak"); err != nil {
			return err
		}
		reported, err := s.rdmaNode(ctx, node)
		isCordoned := func(w v1alpha1.Withheld) bool { return w.Reason == v1alpha1.ReasonCordoned }
		if err == nil && !slices.ContainsFunc(reported.Status.Withheld, isCordoned) {
			return fmt.Errorf("%s is not withheld", nic)
		}
		return err
	}); err != nil {
		return err
	}
	pause(ctx, randomDuration(random, 3*time.Second))
	return s.until(ctx, func() error {
		_, err := s.tryRDMA("uncordon " + nic)
		return err
	})
}

// editPolicy changes the mode of one rail on all nodes, runs a pod on that rail in the new mode, and changes the mode back.
func (s *soak) editPolicy(ctx context.Context, node int, random *rand.Rand) error {
	var candidates []int
	for rail, use := range s.rails {
		if use.editedMode != "" {
			candidates = append(candidates, rail)
		}
	}
	rail := candidates[random.IntN(len(candidates))]
	setMode := func(mode v1alpha1.Mode) error {
		edited := &v1alpha1.RDMANodePolicy{}
		edited.Name = soakPolicy
		patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/nics/%d/mode", "value": %q}]`, rail, mode)
		return s.lab.Client.Patch(ctx, edited, client.RawPatch(types.JSONPatchType, patch))
	}
	if err := setMode(s.rails[rail].editedMode); err != nil {
		return err
	}
	kind := s.editedKind(rail)
	job := soakJob{kind: kind, name: fmt.Sprintf("%s-%08x", kind.name, random.Uint32()), tenant: soakTenants[0], node: lab.NameOfNode(node)}
	if err := s.runJob(ctx, job); err != nil {
		return err
	}
	return setMode(s.rails[rail].mode)
}
