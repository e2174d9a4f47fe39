package controllertest

import (
	"fmt"
	"testing"

	"railyard.dev/railyard/internal/testenv/figures"
)

// CompareGroupCounts records the processor time that plan takes for a few groups and for many, and the ratio of the two.
// The keys of the figures begin with name.
func CompareGroupCounts(b *testing.B, name string, few, many int, plan func(groups int)) {
	b.Helper()
	milliseconds := func(groups int) func() float64 {
		return func() float64 {
			// A few groups are planned several times, because one plan might end before any garbage is collected.
			return figures.ProcessorTime(b, many/groups, func() { plan(groups) }).Seconds() * 1000
		}
	}
	times := figures.InLoop(b, milliseconds(few), milliseconds(many))
	forFew, forMany := times[0], times[1]
	found := figures.Set{fmt.Sprint(name, "Ms", few): forFew.Median(), fmt.Sprint(name, "Ms", many): forMany.Median()}
	found.AddRatio(name+"Growth", forMany, forFew)
	found.Record(b)
}
