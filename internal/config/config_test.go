package config_test

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/internal/config"
	"railyard.dev/railyard/internal/testenv"
)

const (
	class = resourceapi.AllocationConfigSourceClass
	claim = resourceapi.AllocationConfigSourceClaim
	head  = `{"apiVersion": "railyard.dev/v1alpha1", "kind": "RDMAConfig", `
)

func entry(source resourceapi.AllocationConfigSource, parameters string, requests ...string) resourceapi.DeviceAllocationConfiguration {
	return resourceapi.DeviceAllocationConfiguration{Source: source, Requests: requests, DeviceConfiguration: resourceapi.DeviceConfiguration{
		Opaque: &resourceapi.OpaqueDeviceConfiguration{Driver: v1alpha1.DriverName, Parameters: runtime.RawExtension{Raw: []byte(parameters)}},
	}}
}

func TestTheClaimWinsOverTheClassAndOthersConfigIsIgnored(t *testing.T) {
	foreign := entry(claim, `{"sharing": "MPS"}`)
	foreign.Opaque.Driver = "gpu.nvidia.com"
	got, err := config.ForRequest([]resourceapi.DeviceAllocationConfiguration{
		entry(claim, head+`"devicesOnly": false}`, "nic"),
		entry(class, head+`"devicesOnly": true, "managementDevices": true, "network": "a"}`, "nic/near"),
		entry(claim, head+`"network": "b"}`, "other"),
		foreign,
	}, "nic/near")
	testenv.Check(t, err)
	testenv.Equal(t, "config", config.Config{Network: "a", ManagementDevices: true}, got)
}

func TestBadConfigNamesTheFieldAndTheFix(t *testing.T) {
	for parameters, want := range map[string][]string{
		head + `"devicesonly": true}`:                                      {`unknown field "devicesonly"`, "childType, devicesOnly, interfacePrefix"},
		head + `"devicesOnly": "yes"}`:                                     {"devicesOnly", "true or false"},
		head + `"network": "a", "network": "b"}`:                           {`duplicate field "network"`, "once"},
		head + `"managementDevices": true}`:                                {"managementDevices", "DeviceClass"},
		`{"devicesOnly": true}`:                                            {"apiVersion", "railyard.dev/v1alpha1"},
		`{"apiVersion": "railyard.dev/v1alpha1", "kind": "NetworkConfig"}`: {"NetworkConfig", "use RDMAConfig"},
	} {
		_, err := config.ForRequest([]resourceapi.DeviceAllocationConfiguration{entry(claim, parameters)}, "nic")
		testenv.Fails(t, err, append(want, "request nic", "the claim")...)
	}
}
