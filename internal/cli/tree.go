package cli

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"text/tabwriter"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// branch is a line of the tree. A device's label has three tab-separated columns.
type branch struct {
	label    string
	isBridge bool
	// first is the lowest address at or below it, by which siblings are sorted.
	first    inventory.Address
	children []*branch
}

func (b *branch) child(label string, isBridge bool, device inventory.Address) *branch {
	i := slices.IndexFunc(b.children, func(c *branch) bool { return c.label == label })
	if i < 0 {
		i = len(b.children)
		b.children = append(b.children, &branch{label: label, isBridge: isBridge, first: device})
	}
	c := b.children[i]
	c.first = slices.MinFunc([]inventory.Address{c.first, device}, inventory.Address.Compare)
	return c
}

func (b *branch) add(device inventory.PCIFunction, place topology.Place, label string) {
	numa := "NUMA node unknown"
	if place.NUMANode != inventory.NoNUMANode {
		numa = fmt.Sprintf("NUMA node %d", place.NUMANode)
	}
	at := b.child(numa, false, device.Address)
	// A topology file's switches cut across the roots that sysfs shows.
	if slices.EqualFunc(place.Bridges, device.Bridges, func(a string, b inventory.Address) bool { return a == string(b) }) {
		at = at.child("root "+path.Base(place.Root), false, device.Address)
	}
	for i, bridge := range place.Bridges {
		// Ports and the switches that they lead to alternate. Devices that
		// share a port are functions of one card.
		if i%2 == 1 {
			at = at.child("switch "+bridge, true, device.Address)
		}
	}
	at.child(label, false, device.Address)
}

// print leaves out switches that lead to only one thing.
func (b *branch) print(w io.Writer, indent string) {
	slices.SortFunc(b.children, func(x, y *branch) int { return x.first.Compare(y.first) })
	for i, c := range b.children {
		for c.isBridge && len(c.children) == 1 {
			c = c.children[0]
		}
		joint, below := "├─ ", "│  "
		if i == len(b.children)-1 {
			joint, below = "└─ ", "   "
		}
		c.printLine(w, indent+joint)
		c.print(w, indent+below)
	}
}

func (b *branch) printLine(w io.Writer, prefix string) {
	// Every line needs all columns, or tabwriter aligns each run of devices on its own.
	fmt.Fprintln(w, prefix+b.label+strings.Repeat("\t", 2-strings.Count(b.label, "\t")))
}

func printTree(out io.Writer, offer *publish.Offer) error {
	layout := offer.Layout
	var top branch
	for index, gpu := range layout.GPUs {
		top.add(gpu.PCIFunction, gpu.Place, fmt.Sprintf("GPU %d\t%s\t%s", index, gpu.Address, describePairing(layout, gpu)))
	}
	for i, status := range offer.Status().NICs {
		nic := layout.NICs[i]
		top.add(nic.PCIFunction, nic.Place, fmt.Sprintf("%s\t%s\t%s", strings.Join(namesOf(&nic), ","), nic.Address, describeNIC(status)))
	}

	var text strings.Builder
	fmt.Fprintf(&text, "%s, %s\n", count(len(layout.GPUs), "GPU"), count(len(layout.NICs), "RDMA NIC"))
	if len(layout.NICs) == 0 {
		text.WriteString("No RDMA NIC was found: check that sysfs has class/infiniband, and that the NICs' RDMA driver is loaded.\n")
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	slices.SortFunc(top.children, func(a, b *branch) int {
		return cmp.Or(cmp.Compare(len(a.label), len(b.label)), cmp.Compare(a.label, b.label))
	})
	for _, numa := range top.children {
		fmt.Fprintln(table, "\t\t")
		numa.printLine(table, "")
		numa.print(table, "")
	}
	printWithheld(table, offer.Withheld)
	return flushTrimmed(out, table, &text)
}

// namesOf names a Soft-RoCE NIC, which has no RDMA device until a pod gets it, by its interface.
func namesOf(nic *topology.NIC) []string {
	if nic.Soft {
		return nic.NetdevNames()
	}
	return nic.RDMANames()
}

func describePairing(layout *topology.Layout, gpu topology.GPU) string {
	if len(gpu.Paired) == 0 {
		return "no NIC"
	}
	var names []string
	for _, address := range gpu.Paired {
		names = append(names, namesOf(layout.NIC(address))...)
	}
	return fmt.Sprintf("→ %s (%s)", strings.Join(names, ", "), gpu.Distance)
}

func describeNIC(nic v1alpha1.NICStatus) string {
	use := strings.ToLower(string(nic.Role))
	if nic.Rail != nil {
		use = fmt.Sprintf("rail %d", *nic.Rail)
	}
	link := string(nic.LinkLayer) + " DOWN"
	if nic.Up {
		link = fmt.Sprintf("%s %g Gb/s", nic.LinkLayer, float64(nic.RateMbps)/1000)
	}
	parts := []string{use, link}
	if nic.Mode == v1alpha1.ModeVF {
		parts = append(parts, count(int(nic.VFs), "VF"))
	} else if nic.Mode != "" {
		parts = append(parts, string(nic.Mode))
	}
	return strings.Join(append(parts, nic.Netdevs...), ", ")
}
