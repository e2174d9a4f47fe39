package topology

import (
	"cmp"
	"slices"

	"railyard.dev/railyard/api/v1alpha1"
)

// cardKind tells compute cards from front-end and management ones. Distance
// alone cannot, because those often share the GPUs' switches.
type cardKind struct {
	vendor, device string
	linkLayer      v1alpha1.LinkLayer
}

func kindOf(nic *NIC) cardKind {
	return cardKind{nic.Vendor, nic.Device, nic.LinkLayer}
}

// candidate is a kind of card, with how well it would serve the GPUs.
type candidate struct {
	kind cardKind
	// remoteness is the sum, over the GPUs, of the rank of the nearest such card.
	remoteness int
	// rateMbps is zero if none of the cards has been seen up.
	rateMbps int
	count    int
}

// assignRoles fills in the roles that the administrator left open.
func (l *Layout) assignRoles() {
	// NICs that are already compute stay in the contest, or the best of the
	// leftovers would join them.
	contenders := l.nicsWhere(func(n *NIC) bool { return n.Role == v1alpha1.RoleCompute })
	open := l.nicsWhere(func(n *NIC) bool { return n.Role == "" })
	if len(open) == 0 {
		return
	}
	best := l.bestKind(slices.Concat(contenders, open))
	for _, nic := range open {
		nic.Role = v1alpha1.RoleStorage
		if len(l.GPUs) == 0 || kindOf(nic) == best {
			nic.Role = v1alpha1.RoleCompute
		}
	}
}

func (l *Layout) bestKind(nics []*NIC) cardKind {
	var candidates []candidate
	for _, nic := range nics {
		kind := kindOf(nic)
		if slices.ContainsFunc(candidates, func(c candidate) bool { return c.kind == kind }) {
			continue
		}
		cards := slices.DeleteFunc(slices.Clone(nics), func(n *NIC) bool { return kindOf(n) != kind })
		c := candidate{kind: kind, count: len(cards)}
		for _, gpu := range l.GPUs {
			c.remoteness += bestRank(gpu, cards)
		}
		for _, card := range cards {
			c.rateMbps = max(c.rateMbps, card.KnownRateMbps)
		}
		candidates = append(candidates, c)
	}
	return slices.MinFunc(candidates, compareCandidates).kind
}

func compareCandidates(a, b candidate) int {
	byRate := 0
	if a.rateMbps != 0 && b.rateMbps != 0 {
		byRate = cmp.Compare(b.rateMbps, a.rateMbps)
	}
	// Where rates do not settle it, InfiniBand is rarely a front-end network,
	// and vendors give newer cards higher IDs.
	isInfiniBand := func(c candidate) int {
		if c.kind.linkLayer == v1alpha1.LinkLayerInfiniBand {
			return 1
		}
		return 0
	}
	return cmp.Or(
		cmp.Compare(a.remoteness, b.remoteness),
		byRate,
		cmp.Compare(isInfiniBand(b), isInfiniBand(a)),
		cmp.Compare(b.count, a.count),
		cmp.Compare(b.kind.device, a.kind.device),
	)
}
