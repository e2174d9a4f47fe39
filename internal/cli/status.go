package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	resourceapi "k8s.io/api/resource/v1"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/model/cabling"
)

// nodeReport is the status of an RDMANode, with the claims that hold its NICs.
type nodeReport struct {
	v1alpha1.RDMANodeStatus

	Name    string   `json:"name"`
	Holders []holder `json:"holders"`
	// Block and Miscabled are from the controller's verdict on the node's cables.
	Block     string                `json:"block,omitempty"`
	Miscabled []v1alpha1.WrongCable `json:"miscabled,omitempty"`
}

func newNodeReport(node *v1alpha1.RDMANode, holders []holder) nodeReport {
	report := nodeReport{Name: node.Name, RDMANodeStatus: node.Status, Holders: orEmpty(holders), Miscabled: cabling.WrongCables(node)}
	if node.Spec.Cabling != nil {
		report.Block = node.Spec.Cabling.Block
	}
	return report
}

// holder is a claim that holds one function of a NIC.
type holder struct {
	// NIC is the address of the PF. Function is the address of the VF or, if the claim has no VF, of the PF.
	NIC       string   `json:"nic"`
	Function  string   `json:"function"`
	Namespace string   `json:"namespace"`
	Claim     string   `json:"claim"`
	Pods      []string `json:"pods"`
}

func (r nodeReport) podsOn(nic string) (pods []string) {
	for _, h := range r.Holders {
		if h.NIC != nic {
			continue
		}
		for _, pod := range h.Pods {
			name := h.Namespace + "/" + pod
			if !slices.Contains(pods, name) {
				pods = append(pods, name)
			}
		}
	}
	return pods
}

func (conn connection) reports(cmd *cobra.Command, names []string) ([]nodeReport, error) {
	c, err := conn.open()
	if err != nil {
		return nil, err
	}
	nodes, err := c.rdmaNodes(cmd.Context(), names...)
	if err != nil {
		return nil, err
	}
	claims, err := c.claims(cmd)
	byNode := holders(claims)
	reports := []nodeReport{}
	for _, node := range nodes {
		if len(names) > 0 || hasHardware(node) {
			reports = append(reports, newNodeReport(&node, byNode[node.Name]))
		}
	}
	return reports, err
}

// holders groups the functions that claims hold by node.
func holders(claims []resourceapi.ResourceClaim) map[string][]holder {
	byNode := map[string][]holder{}
	for node, uses := range usesByNode(claims) {
		byNode[node] = holdersOf(uses)
	}
	return byNode
}

func holdersOf(uses []use) (all []holder) {
	for _, u := range uses {
		for _, nic := range u.NICs {
			all = append(all, holder{
				NIC: nic.PFAddress, Function: nic.PCIAddress, Namespace: u.claim.Namespace, Claim: u.claim.Name, Pods: u.pods(),
			})
		}
	}
	return all
}

// These are the values of --view.
const (
	viewSummary = "summary"
	viewNodes   = "nodes"
	viewNICs    = "nics"
	viewLeases  = "leases"
)

// fewNodes is the most nodes that are shown in detail without being asked for.
const fewNodes = 8

func newStatusCommand(conn connection) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NODE...]",
		Short: "Show the nodes' health, free GPUs, addresses and firmware, or each NIC's rail and pods",
		Long: fmt.Sprintf("Show what the nodes report. Named nodes, and up to %d others, get a row for each NIC. More nodes get a summary.",
			fewNodes),
		Example: "  kubectl rdma status\n  kubectl rdma status --unhealthy -l pool=h100\n  kubectl rdma status --view leases\n" +
			"  kubectl rdma status node-7 -o wide   # with GUIDs, switch ports and firmware",
		ValidArgsFunction: conn.completeNodes,
	}
	chosen := addSelectionFlags(cmd)
	output := addFormatFlag(cmd, formatText, formatWide, formatJSON, formatYAML)
	view := &format{allowed: []string{viewSummary, viewNodes, viewNICs, viewLeases}}
	cmd.Flags().Var(view, "view", "show this `TABLE`: "+strings.Join(view.allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc("view", cobra.FixedCompletions(view.allowed, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := conn.open()
		if err != nil {
			return err
		}
		report, err := c.status(cmd.Context(), args, chosen)
		if err != nil {
			return err
		}
		if !output.isText() {
			return encode(cmd.OutOrStdout(), output, report)
		}
		page := statusPage{fleetStatus: report, wide: output.value == formatWide, onlyUnhealthy: chosen.unhealthy}
		switch {
		case view.value != "":
			return page.print(cmd.OutOrStdout(), view.value)
		case len(args) > 0 || page.wide || len(report.Nodes) <= fewNodes:
			return page.print(cmd.OutOrStdout(), viewNICs)
		case chosen.unhealthy:
			return page.print(cmd.OutOrStdout(), viewNodes)
		default:
			return page.print(cmd.OutOrStdout(), viewSummary)
		}
	}
	return cmd
}

func switchPortsOf(nic v1alpha1.NICStatus) string {
	var ports []string
	for _, neighbour := range nic.Neighbours {
		ports = append(ports, cmp.Or(neighbour.SwitchName, neighbour.SwitchID)+"["+neighbour.SwitchPort+"]")
	}
	return plain(strings.Join(ports, ","))
}

func faultOf(nic v1alpha1.NICStatus) string {
	if nic.Missing {
		return v1alpha1.ReasonMissing
	}
	return nic.Fault
}

// nameOf returns the names of a NIC's RDMA devices. A Soft-RoCE NIC has no RDMA device
// until a pod gets it, so it is named by its interface.
func nameOf(nic v1alpha1.NICStatus) string {
	return plain(cmp.Or(strings.Join(nic.RDMADevices, ","), strings.Join(nic.Netdevs, ",")))
}

func rateOf(nic v1alpha1.NICStatus) string {
	if nic.RateMbps == 0 {
		return "unknown speed"
	}
	return fmt.Sprintf("%g Gb/s", float64(nic.RateMbps)/1000)
}

func railOrRole(nic v1alpha1.NICStatus) string {
	return cmp.Or(railText(nic.Rail), strings.ToLower(string(nic.Role)))
}

func modeOf(nic v1alpha1.NICStatus) string {
	if nic.Mode == v1alpha1.ModeVF {
		return count(int(nic.VFs), "VF")
	}
	return string(nic.Mode)
}
