// Package rails chooses one set of rails for a group of pods. It is pure.
//
// The scheduler picks the nodes, so a group that has been promised rails may take
// them on any node that suits it. A choice is made only if every group, old and
// new, still fits wherever the others land.
package rails

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Counts holds a number for each rail.
type Counts []int

// Add counts one more on a rail.
func (c Counts) Add(rail int) Counts {
	c = append(c, make(Counts, max(0, rail+1-len(c)))...)
	c[rail]++
	return c
}

func (c Counts) at(rail int) int {
	if rail < len(c) {
		return c[rail]
	}
	return 0
}

// Node is what one node has for a group.
type Node struct {
	// Free counts the pairs that suit the group and are free, as are their GPUs.
	Free Counts
	// Place is the node's block or island, if the group must stay within one.
	Place string
}

// Group is some pods that need the same rails.
type Group struct {
	Name string
	// Pods is how many have no devices yet, and GPUs what each needs.
	Pods, GPUs int
	// Nodes holds those that its pods may run on, by name.
	Nodes map[string]Node
	// Choice is set for a group that has been promised one.
	Choice Choice
}

// Choice has a rail for each GPU of a pod, in order. A NIC that serves several GPUs can come up several times.
type Choice struct {
	Rails []int
	Place string
}

// Equal reports whether two choices are the same.
func (c Choice) Equal(other Choice) bool {
	return c.Place == other.Place && slices.Equal(c.Rails, other.Rails)
}

func (c Choice) need() (need Counts) {
	for _, rail := range c.Rails {
		need = need.Add(rail)
	}
	return need
}

// room is how many pods fit on a node, once some pairs are taken.
func room(free, need, taken Counts, times int) int {
	fits := 1 << 16
	for rail, count := range need {
		if count > 0 {
			fits = min(fits, max(0, free.at(rail)-times*taken.at(rail))/count)
		}
	}
	return fits
}

// spare is how many more pods than its own a group has room for, if the others land where they hurt it most.
func (g Group) spare(others []Group) int {
	need, total := g.Choice.need(), -g.Pods
	for _, node := range g.Nodes {
		if node.Place == g.Choice.Place {
			total += room(node.Free, need, nil, 0)
		}
	}
	for _, other := range others {
		var losses []int
		theirs := other.Choice.need()
		for name, node := range g.Nodes {
			if shared, ok := other.Nodes[name]; ok && node.Place == g.Choice.Place && shared.Place == other.Choice.Place {
				losses = append(losses, room(node.Free, need, nil, 0)-room(node.Free, need, theirs, min(other.Pods, room(shared.Free, theirs, nil, 0))))
			}
		}
		slices.Sort(losses)
		for _, loss := range losses[max(0, len(losses)-other.Pods):] {
			total -= loss
		}
	}
	return total
}

// search finds the choice that leaves the scheduler the most nodes to pick from.
type search struct {
	group    Group
	promised []Group
	avoid    Choice
	rails    int

	best      Choice
	bestSpare int
}

// Choose returns rails for a group, other than those to avoid if there are any others. The error says why none fit.
func Choose(group Group, promised []Group, avoid Choice) (Choice, error) {
	for _, avoided := range []Choice{avoid, {}} {
		if choice := find(group, promised, avoided); choice.Rails != nil {
			return choice, nil
		}
	}
	if find(group, nil, Choice{}).Rails != nil {
		var names []string
		for _, other := range promised {
			names = append(names, other.Name)
		}
		return Choice{}, fmt.Errorf("the rails that are free are promised to %s: it waits until those pods are placed, or their promise runs out", strings.Join(names, ", "))
	}
	able, most := 0, group
	for _, node := range group.Nodes {
		pairs := 0
		for _, count := range node.Free {
			pairs += count
		}
		if pairs >= group.GPUs {
			able++
		}
	}
	most.Pods = 1
	s := run(most, nil, Choice{})
	return Choice{}, fmt.Errorf("%d pods need the same %d rails, and at most %d can have them; %d of the %d nodes that suit the pods have %[2]d free pairs: free GPUs, or add nodes",
		group.Pods, group.GPUs, s.bestSpare+1, able, len(group.Nodes))
}

func find(group Group, promised []Group, avoid Choice) Choice {
	return run(group, promised, avoid).best
}

func run(group Group, promised []Group, avoid Choice) *search {
	s, places := &search{group: group, promised: promised, avoid: avoid, bestSpare: -1}, map[string][]Counts{}
	for _, node := range group.Nodes {
		s.rails, places[node.Place] = max(s.rails, len(node.Free)), append(places[node.Place], node.Free)
	}
	for _, place := range slices.Sorted(maps.Keys(places)) {
		s.extend(Choice{Place: place}, 0, places[place])
	}
	return s
}

// extend tries each further rail. Room only shrinks as rails are added, so a branch that cannot beat the best is left.
func (s *search) extend(choice Choice, from int, nodes []Counts) {
	if len(choice.Rails) == s.group.GPUs {
		s.consider(choice)
		return
	}
	for rail := from; rail < s.rails; rail++ {
		longer := Choice{Rails: append(slices.Clone(choice.Rails), rail), Place: choice.Place}
		var fitting []Counts
		need, spare := longer.need(), -s.group.Pods
		for _, free := range nodes {
			if fits := room(free, need, nil, 0); fits > 0 {
				fitting, spare = append(fitting, free), spare+fits
			}
		}
		if len(fitting) > 0 && spare > s.bestSpare {
			s.extend(longer, rail, fitting)
		}
	}
}

func (s *search) consider(choice Choice) {
	group := s.group
	group.Choice = choice
	spare := group.spare(s.promised)
	if spare <= s.bestSpare || choice.Equal(s.avoid) {
		return
	}
	for i, other := range s.promised {
		rest := slices.Delete(slices.Clone(s.promised), i, i+1)
		if with := other.spare(append(rest, group)); with < 0 && with < other.spare(rest) {
			return
		}
	}
	s.best, s.bestSpare = choice, spare
}
