package topology

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func totalCost(edges []edge, gpus, nics int) cost {
	var total cost
	gpuPartners, nicPartners := make([]int, gpus), make([]int, nics)
	for _, e := range edges {
		total = total.plus(e.cost).plus(nextPartner(gpuPartners[e.gpu])).plus(nextPartner(nicPartners[e.nic]))
		gpuPartners[e.gpu]++
		nicPartners[e.nic]++
	}
	return total
}

func TestEvenCoverIsAsCheapAsTheBestOfAllSubsets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		gpus, nics := 1+random.IntN(3), 1+random.IntN(4)
		var edges []edge
		for i := range gpus * nics {
			if random.IntN(4) > 0 {
				edges = append(edges, edge{gpu: i % gpus, nic: i / gpus, cost: cost{shallowness: -random.IntN(3), disorder: random.IntN(9)}})
			}
		}
		var best cost
		for mask := range 1 << len(edges) {
			var subset []edge
			for i, e := range edges {
				if mask>>i&1 == 1 {
					subset = append(subset, e)
				}
			}
			if c := totalCost(subset, gpus, nics); c.less(best) {
				best = c
			}
		}
		if got := totalCost(evenCover(slices.Clone(edges), gpus, nics), gpus, nics); got != best {
			t.Fatalf("cost is %+v, and the best is %+v, for %+v", got, best, edges)
		}
	}
}
