//go:build linux && guests

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/cli/bandwidth"
	"railyard.dev/railyard/internal/model/machine"
	"railyard.dev/railyard/internal/model/provision"
	"railyard.dev/railyard/internal/podinfo"
	"railyard.dev/railyard/internal/testenv"
)

func verbsPod(name, templateName string, node int, fields ...string) string {
	// With restartPolicy Never, the very first container must have the right device nodes.
	return strings.Replace(pod(name, templateName, append(fields, onNode(node), "restartPolicy: Never")...), lab.ProbeImage, lab.VerbsImage, 1)
}

// inGuest runs a script on the first guest.
func (c cluster) inGuest(script string) string {
	c.Helper()
	output, err := c.lab.InGuest(1, script)
	testenv.Check(c, err)
	return output
}

func (c cluster) wantInGuest(node int, script string, parts ...string) {
	c.Helper()
	c.eventuallyMentions(func() (string, error) { return c.lab.InGuest(node, script) }, parts...)
}

// rails is the guests' policy: Soft-RoCE on the two SR-IOV NICs, and the host's own rxe device on the third.
// The first NIC gets the given fields, and the second is Shared.
func rails(first string) string {
	rule := func(nic, fields string) string {
		return fmt.Sprintf("{selector: {pfNames: [%s]}, softRoCE: true, network: fabric, %s}", nic, fields)
	}
	return policy("rails", "nics: ["+rule("rail0", first)+", "+rule("rail1", "mode: Shared")+", {selector: {pfNames: [rail2]}, role: Compute}]")
}

func TestVerbs(t *testing.T) {
	guest := func(host int, more string) lab.Guest {
		return lab.Guest{Setup: fmt.Sprintf("ip address add 198.51.100.%d/24 dev rail2\nrdma link add host0 type rxe netdev rail2\n%s",
			host, more)}
	}
	// On the second guest, the Shared NIC is a port of a bond.
	const bond = "ip link add lag0 up type bond mode active-backup miimon 100\nip link set rail1 down\nip link set rail1 master lag0"
	c := start(t, lab.Options{Guests: []lab.Guest{guest(1, ""), guest(2, bond)}})
	c.apply(network("fabric", "subnets: [{cidr: 10.100.0.0/22, railPrefixLength: 24}], claimMaySet: [childType]"),
		rails("numVFs: 2, mtu: 2000"))
	c.scenario("the driver creates the VFs", createsVFs)
	c.scenario("on VFs and macvlan", verbsOnPairs)
	c.scenario("on ipvlan and hostNetwork", verbsOnIPVlanAndHost)
	c.scenario("across a router", verbsAcrossARouter)
	c.scenario("kubectl rdma test", railTest)
	c.scenario("a reload of the NIC's driver", reloadUnderAPod)
	c.scenario("VF settings and a change in VF count", vfSettingsAndCount)
}

func createsVFs(c cluster) {
	wantPolicy(c, "rails", "True", "applied: 3")
	for node := 1; node <= 2; node++ {
		var found v1alpha1.RDMANode
		c.eventually(func() error {
			err := c.get(lab.NameOfNode(node), &found)
			if err == nil && !strings.Contains(found.Status.Conditions[0].Message, "2 of 2") {
				return fmt.Errorf("the GPUs are not paired: %+v", found.Status)
			}
			return err
		})
		nic := found.Status.NICs[0]
		testenv.Equal(c, "pairing", v1alpha1.GPUStatus{
			PCIAddress: "0000:03:00.0", Distance: "PIX", Paired: []string{"0000:04:00.0"}, NearestDistance: "PIX", Nearest: []string{"0000:04:00.0"},
			Location: v1alpha1.Location{Root: "pci0000:00", Switches: []string{"0000:01:00.0"}},
		}, found.Status.GPUs[0])
		testenv.Equal(c, "outcome", &v1alpha1.Provisioning{State: v1alpha1.ProvisioningApplied}, nic.Provisioning)
		mac := provision.Identity(found.Name, "0000:04:00.0", 1, 6).String()
		c.wantInGuest(node, "ip link show rail0; echo bound $(cat /sys/class/net/rail0/device/virtfn1/net/*/address)", "mtu 2000",
			"vf 1     link/ether "+mac, "bound "+mac)
	}
}

// serveAndCall runs a server in one pod, and runs a client in another pod until the client succeeds.
func serveAndCall(c cluster, serverPod, server, clientPod, client string) string {
	c.Helper()
	exec := func(pod, seconds, command string) (string, error) {
		return c.lab.Kubectl(c.Context(), "", append([]string{"exec", pod, "--", "busybox", "timeout", seconds}, strings.Fields(command)...)...)
	}
	served := make(chan error, 1)
	go func() {
		_, err := exec(serverPod, "480", server)
		served <- err
	}()
	var output string
	c.eventually(func() (err error) {
		output, err = exec(clientPod, "120", client)
		return err
	})
	testenv.Check(c, <-served)
	return output
}

func wantRping(c cluster, serverPod, address, clientPod string) {
	c.Helper()
	testenv.Mentions(c, serveAndCall(c, serverPod, "rping -s -C 3 -a "+address, clientPod, "rping -c -v -C 3 -a "+address), "rdma-ping-2")
}

var resultLine = regexp.MustCompile(`(?m)^ 4096 +20 +[0-9.]+ +([0-9.]+)`)

// wantBandwidth takes each pod's device and GID index from its claim's status.
func wantBandwidth(c cluster, serverPod, address, clientPod string, rail int) {
	c.Helper()
	command := func(pod string) string {
		var data struct {
			NICs []struct {
				RDMADevices []string
				Interfaces  []struct{ GIDIndices []int }
			}
		}
		// The plugin writes the status in the background.
		c.eventually(func() error {
			allocated, err := c.claimOf(c.running(pod))
			if err != nil {
				return err
			}
			if len(allocated.Status.Devices) <= rail || allocated.Status.Devices[rail].NetworkData == nil {
				return fmt.Errorf("the status of pod %s has no attached device on rail %d", pod, rail)
			}
			return json.Unmarshal(allocated.Status.Devices[rail].Data.Raw, &data)
		})
		return fmt.Sprintf("ib_write_bw -F -s 4096 -n 20 -t 4 -d %s -x %d", data.NICs[0].RDMADevices[0], data.NICs[0].Interfaces[0].GIDIndices[0])
	}
	output := serveAndCall(c, serverPod, command(serverPod), clientPod, command(clientPod)+" "+address)
	if !resultLine.MatchString(output) {
		c.Errorf("ib_write_bw printed no result:\n%s", output)
	}
}

func visibleDevices(c cluster, pod string) []string {
	c.Helper()
	var names []string
	for _, line := range strings.Split(c.kubectl("exec", pod, "--", "ibv_devices"), "\n")[2:] {
		if fields := strings.Fields(line); len(fields) > 0 {
			names = append(names, fields[0])
		}
	}
	return slices.Sorted(slices.Values(names))
}

func verbsOnPairs(c cluster) {
	const describe = "ip -d link show | grep -v -e veth -e cni- | grep -e rail -e ' vf ' -e ': eth' | sort; rdma dev | cut -d' ' -f2"
	before := c.inGuest(describe)
	c.apply(aligned("two", "gpus: 2, maxDistance: PIX"), verbsPod("a", "two", 1), verbsPod("b", "two", 2))
	a := c.atStart("a", "main")
	c.running("b")
	testenv.Equal(c, "MTUs, user and capabilities", "2000 1500 65532 0000000000000000",
		fmt.Sprint(a.Interfaces[0].MTU, a.Interfaces[1].MTU, a.UID, " ", a.Capabilities))
	testenv.Equal(c, "the devices that ibv_devices lists",
		slices.Sorted(slices.Values([]string{a.Devices[0].RDMADevices, a.Devices[1].RDMADevices})), visibleDevices(c, "a"))

	// Rail 0 is on VFs, and rail 1 on macvlans.
	for rail := range 2 {
		wantRping(c, "a", addressOf(a, rail), "b")
		sent := func() float64 {
			return sumOf(c.scrape(2), "railyard_port_transmit_bytes_total", `pod="b"`, fmt.Sprintf(`rail="%d"`, rail))
		}
		before := sent()
		wantBandwidth(c, "a", addressOf(a, rail), "b", rail)
		// The kernel keeps a counter's value for 10 ms.
		eventuallyEqual(c, "the pod's counter has risen by the bytes written", true, func() (bool, error) {
			return sent()-before >= 20*4096, nil
		})
	}
	testenv.Equal(c, "the node's own limit on locked memory, in KiB", "8192\n", c.inGuest("ulimit -l"))
	// The program registers its buffer, prints its address, and then finds no server.
	output, _ := c.lab.Kubectl(c.Context(), "", "exec", "a", "--", "busybox", "sh", "-c",
		podinfo.Dir+"/check; ibv_rc_pingpong -s 67108864 -g 1 -d "+a.Devices[0].RDMADevices+" 127.0.0.1 2>&1")
	testenv.Mentions(c, output, a.Devices[0].RDMADevices+": ok", "local address:")
	c.kubectl("delete", "pods", "a", "b")
	testenv.Equal(c, "the guest afterwards", before, c.inGuest(describe))
}

func verbsOnIPVlanAndHost(c cluster) {
	c.apply(template("ipvlan", oneNIC("rdma", "rail1", "childType: IPVlan")), verbsPod("a", "ipvlan", 1), verbsPod("b", "ipvlan", 2),
		template("hca", oneNIC("rdma-hca", "", "")), verbsPod("host-a", "hca", 1, "hostNetwork: true"), verbsPod("host-b", "hca", 2,
			"hostNetwork: true"))
	a := c.atStart("a", "main")
	testenv.Equal(c, "an ipvlan has its parent's MAC", "02:00:00:00:01:02", a.Interfaces[0].MAC)
	for _, name := range []string{"a", "b", "host-a", "host-b"} {
		c.running(name)
	}
	wantRping(c, "a", addressOf(a, 0), "b")
	testenv.Equal(c, "the devices of a hostNetwork pod", []string{"host0"}, visibleDevices(c, "host-a"))
	wantRping(c, "host-a", "198.51.100.1", "host-b")
}

// verbsAcrossARouter gives each port a /31, so that no two pods are in one subnet.
func verbsAcrossARouter(c cluster) {
	testenv.Check(c, c.lab.InFabric(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }))
	defer c.inFabric("address flush to 172.16.0.0/12")
	c.apply(network("routed", "addressing: Plan, gatewayOffset: 1, routes: [{cidr: 172.16.0.0/12, railPrefixLength: 15}]"))
	defer c.kubectl("delete", "rdmanetwork", "routed")
	for node := 1; node <= 2; node++ {
		var prefixes []string
		for rail := range 2 {
			c.inFabric(fmt.Sprintf("address add 172.%d.%d.1/31 dev %s", 16+2*rail, node, lab.RailBridge(rail)))
			prefixes = append(prefixes, fmt.Sprintf("{rail: %d, prefix: 172.%d.%d.0/31}", rail, 16+2*rail, node))
		}
		c.apply(addressPlan("routed", node, prefixes...))
	}
	c.apply(aligned("two", "gpus: 2, network: routed"), verbsPod("a", "two", 1), verbsPod("b", "two", 2))
	c.running("a")
	c.running("b")
	for _, address := range []string{"172.16.1.0", "172.18.1.0"} {
		wantRping(c, "a", address, "b")
	}
}

func railTest(c cluster) {
	// Emulated rails differ by chance.
	output, err := c.tryRDMA("test node-1 node-2 --cron --size 4096 --iterations 50 --slow-percent 0 --timeout 8m --image " + lab.VerbsImage)
	c.Log(output)
	testenv.Check(c, err)
	var report struct{ Rails []bandwidth.Result }
	testenv.Check(c, json.Unmarshal([]byte(output), &report))
	testenv.Equal(c, "rails", 2, len(report.Rails))
	for _, rail := range report.Rails {
		testenv.Equal(c, "has a figure", true, rail.Gbps > 0)
	}
	eventuallyEqual(c, "what is left", "", func() (string, error) {
		return c.lab.Kubectl(c.Context(), "", "get", "pods,resourceclaims", "-o=name")
	})
}

func reloadUnderAPod(c cluster) {
	const vfs = "ip link show rail0 | grep -o -e 'mtu [0-9]*' -e ' vf .*'"
	before := c.inGuest(vfs)
	c.apply(template("vf", oneNIC("rdma", "rail0", "")), verbsPod("p", "vf", 1))
	c.running("p")
	// As udev and the network manager would, this names the NICs and sets them up.
	testenv.Equal(c, "VFs after the reload", "0\n", c.inGuest(`rmmod igb; modprobe igb
		for nic in 0 1; do
			ip link set "$(dirname $(grep -l 02:00:00:00:01:0$((nic + 1)) /sys/class/net/*/address) | cut -d/ -f5)" name rail$nic
			ip link set rail$nic up
		done
		cat /sys/class/net/rail0/device/sriov_numvfs`))
	c.kubectl("delete", "pod", "p")
	eventuallyEqual(c, "the VFs", before, func() (string, error) { return c.lab.InGuest(1, vfs) })
}

func vfSettingsAndCount(c cluster) {
	const vfs, count = "ip link show rail0 | grep ' vf '", "echo count $(cat /sys/class/net/rail0/device/sriov_numvfs)"
	before := c.inGuest(vfs)
	// The driver takes the VLAN, and then refuses the rate.
	c.apply(network("refused", "vlan: 7, minTxRateMbps: 100"), template("refused", oneNIC("rdma", "rail0", "network: refused")),
		verbsPod("refused", "refused", 1))
	c.wantEvent("refused", "the driver of rail0 refuses a setting of VF")
	c.wantNeverStarted("refused")
	c.kubectl("delete", "pod", "refused")
	testenv.Equal(c, "the VFs after a refusal", before, c.inGuest(vfs))

	c.apply(network("tagged", "vlan: 7, qos: 3, trust: true, spoofCheck: false, maxTxRateMbps: 500, trafficClass: 106"),
		template("vf", oneNIC("rdma", "rail0", "network: tagged")), verbsPod("p", "vf", 1))
	device := c.atStart("p", "main").Devices[0].RDMADevices
	c.wantInGuest(1, vfs, "vlan 7, qos 3", "max_tx_rate 500Mbps", "spoof checking off", "trust on")
	c.wantInGuest(1, "mount -t configfs configfs /sys/kernel/config; cd /sys/kernel/config/rdma_cm; mkdir "+device+
		"; echo tos $(cat "+device+"/ports/1/default_roce_tos); rmdir "+device, "tos 106")

	c.apply(rails("numVFs: 3, mtu: 2000"))
	c.wantInGuest(2, count, "count 3")
	wantPolicy(c, "rails", "False Waiting", "waiting: 1", "node-1 0000:04:00.0")
	testenv.Mentions(c, c.inGuest(count), "count 2")
	testenv.Equal(c, "the running pod's devices", []string{device}, visibleDevices(c, "p"))

	c.kubectl("delete", "pod", "p")
	wantPolicy(c, "rails", "True")
	testenv.Mentions(c, c.inGuest(count+"; "+vfs), "count 3", before)

	c.apply(rails("numVFs: 8"))
	wantPolicy(c, "rails", "False Failed", "firmware allows 7")
}

// The guest's rxe device stands in for an InfiniBand HCA without IPoIB. The plugin
// is shown a sysfs that says so, and that gives the device a device node that differs
// from the node that it has in the pod.
func TestVerbsExclusiveNetnsMode(t *testing.T) {
	m := machine.Machine{NICs: []machine.NICSpec{{Card: machine.NewRoot(0, 0x10, 0).Card("15b3", "1021"),
		LinkLayer: v1alpha1.LinkLayerInfiniBand, RateGbps: 400}}}
	sysfs := m.Sysfs()
	sysfs.Remove(path.Join(m.NICs[0].Dir(), "net"))
	sysfs.Remove(path.Join(m.Functions()[0].PortDir(), "hw_counters"))
	sysfs.Write("module/ib_core/parameters/netns_mode", "N")
	c := start(t, lab.Options{Guests: []lab.Guest{{
		KernelArgs: "ib_core.netns_mode=0", Sysfs: sysfs,
		Setup: "rdma link add other type rxe netdev rail0\nrdma link add mlx5_0 type rxe netdev rail1",
	}}})
	c.scenario("the RDMA device is moved and returned", func(c cluster) {
		const devices = "rdma dev | cut -d' ' -f2 | sort | xargs"
		wantCounters := func(onHost, inPod bool) {
			eventuallyEqual(c, "counters from the host's namespace, and from the pod's", []bool{onHost, inPod}, func() ([]bool, error) {
				page := c.scrape(1)
				return []bool{
					regexp.MustCompile(`railyard_port_link_downed_total\{device="mlx5_0"`).MatchString(page),
					regexp.MustCompile(`railyard_hardware_rcvd_seq_err_total\{claim="p-.*device="mlx5_0".*pod="p"`).MatchString(page),
				}, nil
			})
		}
		wantCounters(true, false)
		c.apply(policy("whole", "nics: [{mode: Exclusive}]"), template("nic", oneNIC("rdma", "", "")), verbsPod("p", "nic", 1))
		testenv.Equal(c, "nodes", []string{"rdma_cm", "uverbs1"}, nodeNames(c.atStart("p", "main")))
		testenv.Equal(c, "the pod's devices", []string{"mlx5_0"}, visibleDevices(c, "p"))
		testenv.Equal(c, "the host's devices", "other:\n", c.inGuest(devices))
		wantCounters(false, true)

		c.kubectl("delete", "pod", "p")
		testenv.Equal(c, "the host's devices afterwards", "mlx5_0: other:\n", c.inGuest(devices))
		wantCounters(true, false)
	})
}
