package cli

import (
	"github.com/spf13/cobra"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
)

type topologyReport struct {
	GPUs     []gpuReport          `json:"gpus"`
	NICs     []v1alpha1.NICStatus `json:"nics"`
	Withheld []v1alpha1.Withheld  `json:"withheld"`
}

type gpuReport struct {
	PCIAddress inventory.Address `json:"pciAddress"`
	// Distance is that of Nearest. PairedDistance is greater where the nearest
	// NICs are not compute NICs.
	Distance       v1alpha1.Distance   `json:"distance,omitempty"`
	Nearest        []inventory.Address `json:"nearest"`
	Paired         []inventory.Address `json:"paired"`
	PairedDistance v1alpha1.Distance   `json:"pairedDistance,omitempty"`
}

func newTopologyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topology",
		Short: "Show a machine's PCIe tree, and which NICs each GPU gets",
		Example: "  kubectl rdma topology --sysfs /sys\n" +
			"  kubectl rdma topology --machine gb200 -o json",
		Args: cobra.NoArgs,
	}
	machine := addSourceFlags(cmd)
	output := addFormatFlag(cmd, formatText, formatJSON, formatYAML)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		offer, err := machine.offer(cmd, nil)
		if err != nil {
			return err
		}
		if output.value == formatText {
			return printTree(cmd.OutOrStdout(), offer)
		}
		return encode(cmd.OutOrStdout(), output, newTopologyReport(offer))
	}
	return cmd
}

func newTopologyReport(offer *publish.Offer) topologyReport {
	report := topologyReport{GPUs: []gpuReport{}, NICs: orEmpty(offer.Status().NICs), Withheld: orEmpty(offer.Withheld)}
	for _, gpu := range offer.Layout.GPUs {
		report.GPUs = append(report.GPUs, gpuReport{
			PCIAddress:     gpu.Address,
			Distance:       gpu.NearestDistance,
			Nearest:        orEmpty(gpu.Nearest),
			Paired:         orEmpty(gpu.Paired),
			PairedDistance: gpu.Distance,
		})
	}
	return report
}
