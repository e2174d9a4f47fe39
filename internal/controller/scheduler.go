package controller

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
)

// schedulerTriesPermutations reports whether the cluster's release is one whose allocator tries every order of the devices
// of one request. From Kubernetes 1.36 it tries each combination only once. The scheduler is taken to have the API server's release.
func schedulerTriesPermutations(server discovery.ServerVersionInterface) (bool, error) {
	info, err := server.ServerVersion()
	if err != nil {
		return false, fmt.Errorf("ask the API server for its version: %w", err)
	}
	release, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return false, fmt.Errorf("read the API server's version: %w", err)
	}
	return release.LessThan(version.MajorMinor(1, 36)), nil
}
