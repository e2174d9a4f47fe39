//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/testenv"
)

// podsPerRound is the number of pods for which every disturbance happens once.
const podsPerRound = 160

// soakLane is a sort of step, of which only a limited number run at once.
type soakLane int

const (
	jobLane soakLane = iota
	disturbanceLane
	// An edit of the policy waits for pods to end, so the other disturbances go on beside it.
	editLane
)

// soakStep is a job or a disturbance, with all its random choices made.
type soakStep struct {
	lane soakLane
	run  func(ctx context.Context) error
}

// run runs a number of pods that must start, and further pods that must not, amid the disturbances. It then checks that
// the nodes are at rest, that each still takes pods, and that no plugin has more descriptors or goroutines than before.
func (s *soak) run(pods int, disturbances []disturbance) {
	s.Helper()
	defer s.saveLogsOfFailure()
	seed := envInt(s, "SEED", "1")
	s.Logf("Running %d pods with the seed %d", pods, seed)
	// A plugin starts some of its goroutines with its first claim.
	testenv.Check(s, s.follow(s.onePodOnEachNode("first")))
	before, err := s.pluginUsage()
	testenv.Check(s, err)

	s.progress.begin()
	stopReports := s.reportProgress()
	err = s.follow(s.plan(rand.New(rand.NewPCG(uint64(seed), 0)), pods, disturbances))
	stopReports()
	s.Log(s.progress.summary())
	testenv.Check(s, err)

	s.eventually(s.checkAtRest)
	testenv.Check(s, s.follow(s.onePodOnEachNode("last")))
	s.eventually(s.checkAtRest)
	s.eventually(func() error { return s.checkUsage(before) })
}

func (s *soak) onePodOnEachNode(name string) (steps []soakStep) {
	for _, node := range s.nodes {
		steps = append(steps, s.jobStep(soakJob{kind: s.kinds[0], name: fmt.Sprint(name, "-", node), tenant: soakTenants[1], node: lab.NameOfNode(node)}))
	}
	return steps
}

func (s *soak) jobStep(job soakJob) soakStep {
	return soakStep{lane: jobLane, run: func(ctx context.Context) error { return s.runJob(ctx, job) }}
}

// plan spreads the disturbances over the first four fifths of the jobs. The rest has none, so that a leak in a plugin adds up.
func (s *soak) plan(random *rand.Rand, pods int, disturbances []disturbance) (steps []soakStep) {
	jobs := planJobs(random, s.kinds, pods)
	var due []soakStep
	for range max(pods/podsPerRound, 1) {
		for _, i := range random.Perm(len(disturbances)) {
			due = append(due, s.disturbanceStep(disturbances[i], random))
		}
	}
	planned := 0
	for i, job := range jobs {
		steps = append(steps, s.jobStep(job))
		for planned < len(due) && (planned+1)*len(jobs)*4/5 <= (i+1)*len(due) {
			steps = append(steps, due[planned])
			planned++
		}
	}
	return steps
}

// planJobs begins with one job of each kind, and then draws the kinds by their weights, until enough pods are to start.
func planJobs(random *rand.Rand, kinds []soakKind, pods int) (jobs []soakJob) {
	var weighted []soakKind
	for _, kind := range kinds {
		weighted = append(weighted, slices.Repeat([]soakKind{kind}, kind.weight)...)
	}
	firstKinds := random.Perm(len(kinds))
	for i := 0; i < len(kinds) || pods > 0; i++ {
		kind := weighted[random.IntN(len(weighted))]
		if i < len(kinds) {
			kind = kinds[firstKinds[i]]
		}
		jobs = append(jobs, soakJob{
			kind: kind, name: fmt.Sprint(kind.name, "-", i), tenant: soakTenants[i%len(soakTenants)], stay: kind.stay + randomDuration(random, time.Second),
		})
		if kind.refusal == "" {
			pods -= kind.podCount()
		}
	}
	return jobs
}

// follow begins the steps in order, each as soon as there is room in its lane.
func (s *soak) follow(steps []soakStep) error {
	tasks, ctx := errgroup.WithContext(s.Context())
	lanes := map[soakLane]chan struct{}{
		jobLane: make(chan struct{}, s.workers), disturbanceLane: make(chan struct{}, 1), editLane: make(chan struct{}, 1),
	}
	for _, step := range steps {
		running := lanes[step.lane]
		select {
		case running <- struct{}{}:
		case <-ctx.Done():
			return tasks.Wait()
		}
		tasks.Go(func() error {
			if err := step.run(ctx); err != nil {
				// The step keeps its room, so that no further step begins in its place.
				return err
			}
			<-running
			return nil
		})
	}
	return tasks.Wait()
}

func randomDuration(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}

// pause varies the order in which things happen. No check relies on its length.
func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// saveLogsOfFailure keeps far more of the lab's logs than a failed test prints, because the cause may lie minutes back.
func (s *soak) saveLogsOfFailure() {
	if !s.Failed() {
		return
	}
	path := filepath.Join(s.lab.Root(), "bin", "soak.log")
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(s.lab.Logs(20000)), 0o644)); err != nil {
		s.Log("The lab's logs could not be saved:", err)
		return
	}
	s.Log("The lab's logs are in", path)
}
