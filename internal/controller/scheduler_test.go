package controller

import (
	"testing"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery/fake"
	clienttesting "k8s.io/client-go/testing"

	"railyard.dev/railyard/internal/testenv"
)

func TestWhichSchedulersTryPermutations(t *testing.T) {
	for release, want := range map[string]bool{
		"v1.34.4": true, "v1.35.2-gke.1000": true, "v1.36.0-rc.0": false, "v1.36.0": false, "v1.37.2+k3s1": false,
	} {
		got, err := schedulerTriesPermutations(&fake.FakeDiscovery{Fake: &clienttesting.Fake{}, FakedServerVersion: &version.Info{GitVersion: release}})
		testenv.Check(t, err)
		testenv.Equal(t, release, want, got)
	}
}
