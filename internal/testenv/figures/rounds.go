package figures

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Rounds has one measurement for each round of a benchmark.
type Rounds []float64

// Median returns the middle value, or the mean of the two middle values.
func (r Rounds) Median() float64 {
	sorted := slices.Sorted(slices.Values(r))
	return (sorted[(len(r)-1)/2] + sorted[len(r)/2]) / 2
}

// ratioInterval returns a 95% bootstrap interval for the ratio of two medians. It draws whole rounds,
// because a disturbance of the machine slows both measurements of a round.
func ratioInterval(measured, baseline Rounds) (low, high float64) {
	const draws = 10_000
	random := rand.New(rand.NewPCG(1, 0))
	ratios := make([]float64, draws)
	for i := range ratios {
		var drawn, drawnBaseline Rounds
		for range measured {
			round := random.IntN(len(measured))
			drawn = append(drawn, measured[round])
			drawnBaseline = append(drawnBaseline, baseline[round])
		}
		ratios[i] = drawn.Median() / drawnBaseline.Median()
	}
	slices.Sort(ratios)
	const tail = draws / 40
	return ratios[tail], ratios[draws-1-tail]
}

// InTurns takes each of the measurements once in every round, and returns their values in the same order.
// Each round begins with another measurement, so that none always runs first.
func InTurns(rounds int, measurements ...func() float64) []Rounds {
	values := make([]Rounds, len(measurements))
	for round := range rounds {
		for turn := range measurements {
			i := (round + turn) % len(measurements)
			values[i] = append(values[i], measurements[i]())
		}
	}
	return values
}

// InLoop takes the measurements in turns, for six rounds in each iteration of a benchmark. It returns their values in the same order.
func InLoop(b *testing.B, measurements ...func() float64) []Rounds {
	b.Helper()
	values := make([]Rounds, len(measurements))
	for b.Loop() {
		for i, rounds := range InTurns(6, measurements...) {
			values[i] = append(values[i], rounds...)
		}
	}
	// The time of an iteration mixes all the measurements, and so says nothing.
	b.ReportMetric(0, "ns/op")
	return values
}
