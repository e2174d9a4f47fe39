//go:build linux && guests

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"railyard.dev/railyard/api/v1alpha1"
	"railyard.dev/railyard/e2e/internal/lab"
	"railyard.dev/railyard/internal/cli"
	qualified "railyard.dev/railyard/internal/cli/qualify/report"
	"railyard.dev/railyard/internal/testenv"
)

const (
	// qualifyGuests is three, because it takes two sound nodes to tell which end of a failed pair is bad.
	qualifyGuests = 3
	// qualifyFlags keeps transfers short. Emulated rails differ by chance, so only a rail below a floor counts as slow.
	qualifyFlags = "--size=4096 --iterations=20 --slow-percent=0 --min-gbps=0.00013 --timeout=5m"

	// nameGPUDriver shows the plugin stand-in GPUs that are bound to NVIDIA's driver, as the doctor wants of a sound node.
	nameGPUDriver = `for gpu in 0000:03:00.0 0000:07:00.0; do
	dir=$(readlink -f /run/lab/sys/bus/pci/devices/$gpu)
	mkdir /run/lab/$gpu
	for file in vendor device class numa_node; do cat "$dir/$file" >/run/lab/$gpu/$file; done
	ln -s ../../../../../../bus/pci/drivers/nvidia /run/lab/$gpu/driver
	mount --bind /run/lab/$gpu "$dir"
done`
)

func TestQualify(t *testing.T) {
	values := []string{
		"qualify.schedule=0 0 29 2 *", "qualify.image=" + lab.VerbsImage, "qualify.upTo=loopback", "qualify.cordon=true",
		"qualify.extraArgs={node-3,--nic=rail1," + strings.ReplaceAll(qualifyFlags, " ", ",") + "}",
	}
	c := start(t, lab.Options{Guests: slices.Repeat([]lab.Guest{{Setup: nameGPUDriver}}, qualifyGuests), Values: values})
	for rail := range 3 {
		c.inFabric(fmt.Sprintf("address add 10.100.%d.1/24 dev %s", rail, lab.RailBridge(rail)))
	}
	rule := func(nic, fields string) string {
		return fmt.Sprintf("{selector: {pfNames: [%s]}, softRoCE: true, role: Compute, network: fabric, %s}", nic, fields)
	}
	c.apply(network("fabric", "mtu: 1500, subnets: [{cidr: 10.100.0.0/22, railPrefixLength: 24, gateway: 10.100.0.1}]"),
		policy("rails", "nics: ["+rule("rail0", "numVFs: 1")+", "+rule("rail1", "mode: Shared")+", "+rule("rail2", "mode: Shared")+"]"))
	wantPolicy(c, "rails", "True")
	c.wantRailsInService()

	c.scenario("sound nodes", qualifySoundNodes)
	c.scenario("Ctrl-C", qualifyInterrupted)
	c.scenario("the chart's CronJob", qualifyOnSchedule)
	c.scenario("planted faults", qualifyPlantedFaults)
}

// wantRailsInService waits until each guest offers its three rails, and the first of them as a VF.
func (c cluster) wantRailsInService() {
	c.Helper()
	for node := 1; node <= qualifyGuests; node++ {
		eventuallyEqual(c, "the rails", []string{"0 VF", "1 Shared", "2 Shared"}, func() (rails []string, err error) {
			var found v1alpha1.RDMANode
			err = c.get(lab.NameOfNode(node), &found)
			for _, nic := range found.Status.NICs {
				if nic.Rail != nil {
					rails = append(rails, fmt.Sprint(*nic.Rail, " ", nic.Mode, nic.Fault))
				}
			}
			for _, withheld := range found.Status.Withheld {
				rails = append(rails, fmt.Sprint(withheld))
			}
			return rails, err
		})
	}
}

func (c cluster) qualifyArgs(dir, flags string) []string {
	c.Helper()
	kubeconfig := filepath.Join(c.TempDir(), "kubeconfig")
	testenv.Check(c, os.WriteFile(kubeconfig, c.lab.Kubeconfig, 0o600))
	return append([]string{"qualify", "--kubeconfig=" + kubeconfig, "--image=" + lab.VerbsImage, "--report-dir=" + dir},
		strings.Fields(qualifyFlags+" "+flags)...)
}

// progressHook calls a function for each line of progress. The command waits meanwhile.
type progressHook func(line string)

func (hook progressHook) Write(line []byte) (int, error) {
	hook(string(line))
	return len(line), nil
}

// qualify runs the command, and returns its report and the directory of its files.
func (c cluster) qualify(flags string, hook progressHook) (_ qualified.Report, dir string, err error) {
	c.Helper()
	dir = c.ArtifactDir()
	cmd := cli.NewCommand()
	cmd.SetArgs(c.qualifyArgs(dir, flags))
	cmd.SetOut(c.Output())
	cmd.SetErr(io.MultiWriter(c.Output(), hook))
	err = cmd.ExecuteContext(c.Context())
	c.Log("The command's error:", err)
	return c.reportIn(dir), dir, err
}

func (c cluster) reportIn(dir string) (r qualified.Report) {
	c.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "report.json"))
	testenv.Check(c, err)
	testenv.Check(c, json.Unmarshal(text, &r))
	return r
}

// qualifyChecks lists the checks with an outcome from one rung on, each as "NODE RAIL RUNG NAME".
func qualifyChecks(r qualified.Report, from qualified.Rung, outcome qualified.Outcome) (found []string) {
	for _, check := range r.Checks {
		if check.Outcome != outcome || !check.Rung.Includes(from) {
			continue
		}
		rail := "-"
		if check.Rail != nil {
			rail = fmt.Sprint(*check.Rail)
		}
		found = append(found, fmt.Sprintf("%s %s %s %s", check.Node, rail, check.Rung, check.Name))
	}
	return found
}

func (c cluster) wantNoTestPods() {
	c.Helper()
	testenv.Equal(c, "the pods and claims that are left", "",
		c.kubectl("get", "pods,resourceclaims", "--all-namespaces", "-l=app.kubernetes.io/name=rdma-test", "-o=name"))
}

func qualifySoundNodes(c cluster) {
	r, dir, err := c.qualify("node-1 node-2 --up-to=fabric", func(string) {})
	testenv.Equal(c, "failures", nil, qualifyChecks(r, qualified.Inspect, qualified.Failed))
	for _, rung := range r.Rungs {
		testenv.Equal(c, string(rung.Rung), qualified.Passed, rung.Outcome)
	}
	// The third rail has no GPU.
	testenv.Equal(c, "what was not tested", []string{
		"node-1 0 loopback GPU memory", "node-1 1 loopback GPU memory", "node-2 0 loopback GPU memory", "node-2 1 loopback GPU memory",
	}, qualifyChecks(r, qualified.Plan, qualified.NotTested))
	passed := strings.Join(qualifyChecks(r, qualified.Inspect, qualified.Passed), "\n")
	testenv.Mentions(c, passed, "node-1 - inspect rdmamap", "node-2 - plan policies")
	for rail := range 3 {
		for _, name := range []string{
			"inspect link", "attach device nodes", "attach address", "attach GID", "attach MTU", "attach gateway", "attach host restored",
			"loopback host memory", "fabric route", "fabric ping", "fabric MTU", "fabric rping", "fabric bandwidth",
		} {
			testenv.Mentions(c, passed, fmt.Sprintf("node-2 %d %s", rail, name))
		}
	}
	c.wantNoTestPods()
	listing, tarErr := exec.Command("tar", "-tzf", filepath.Join(dir, "bundle.tar.gz")).Output()
	testenv.Check(c, tarErr)
	testenv.Mentions(c, string(listing), "captures/node-1.tar.gz", "logs/node-2/railyard-plugin-", "slices.json", "test-claims.json")
	testenv.Equal(c, "the bundle lacks a part", false, strings.Contains(string(listing), "errors.txt"))
	testenv.Check(c, err)

	// A policy that is only in a file is planned against the live node, and changes nothing there.
	file := filepath.Join(c.TempDir(), "policy.yaml")
	testenv.Check(c, os.WriteFile(file, []byte(policy("more", "priority: 9, nics: [{selector: {pfNames: [rail0]}, softRoCE: true, numVFs: 3, mtu: 2000, network: typo}]")), 0o600))
	output, err := c.tryRDMA("qualify node-1 --up-to=plan --policy=" + file)
	testenv.Mentions(c, output, "its number of VFs goes from 1 to 3", "its MTU is raised to 2000", "there is no RDMANetwork typo")
	testenv.Check(c, err)
	testenv.Equal(c, "VFs", "1\n", c.inGuest("cat /sys/class/net/rail0/device/sriov_numvfs"))
}

// qualifyInterrupted signals the real program in a transfer that could never end in time.
func qualifyInterrupted(c cluster) {
	const describe = "ip -d link show | grep -v -e veth -e cni- | grep -e rail -e ' vf ' -e ': eth' | sort; rdma dev; ls " + pluginDir + "/claims"
	before := c.inGuest(describe)
	program := filepath.Join(c.TempDir(), "kubectl-rdma")
	build := exec.CommandContext(c.Context(), "go", "build", "-o", program, "./cmd/kubectl-rdma")
	build.Dir, build.Stderr = c.lab.Root(), c.Output()
	testenv.Check(c, build.Run())

	dir := c.ArtifactDir()
	cmd := exec.CommandContext(c.Context(), program, c.qualifyArgs(dir, "node-1 --nic=rail0 --up-to=loopback --iterations=100000000")...)
	stderr, err := cmd.StderrPipe()
	testenv.Check(c, err)
	testenv.Check(c, cmd.Start())
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		c.Log(lines.Text())
		if strings.Contains(lines.Text(), "closed network connection") {
			c.Error("The interruption is reported as an error of the connection.")
		}
		if strings.Contains(lines.Text(), "writes to itself") {
			testenv.Mentions(c, c.kubectl("get", "pods", "-l=app.kubernetes.io/name=rdma-test"), "Running")
			testenv.Check(c, cmd.Process.Signal(os.Interrupt))
		}
	}
	testenv.Fails(c, cmd.Wait(), "exit status 1")
	c.wantNoTestPods()
	testenv.Equal(c, "the guest afterwards", before, c.inGuest(describe))
	r := c.reportIn(dir)
	testenv.Equal(c, "the outcome", []string{"incomplete", "it was interrupted"}, []string{string(r.Outcome), r.Stopped})
}

// qualifyOnSchedule runs the CronJob's pod once, with the rights that the chart gives it.
func qualifyOnSchedule(c cluster) {
	const namespace = "--namespace=" + lab.Namespace
	c.kubectl("create", "job", "once", "--from=cronjob/railyard-qualify", namespace)
	defer c.kubectl("delete", "job", "once", namespace)
	var state string
	c.eventuallyMentions(func() (_ string, err error) {
		state, err = c.lab.Kubectl(c.Context(), "", "get", "pods", "-l=job-name=once", namespace, "-o=jsonpath={.items[*].status.containerStatuses[*].state}")
		return state, err
	}, "terminated")
	log := c.kubectl("logs", "job/once", namespace)
	c.Log(log)
	testenv.Mentions(c, state, `"exitCode":0`)
	testenv.Mentions(c, log, "(rail 1) writes to itself", "passed: 1 node")
	testenv.Equal(c, "a right is missing", false, strings.Contains(log, "forbidden"))
	testenv.Mentions(c, c.kubectl("auth", "can-i", "patch", "rdmanodes", "--as=system:serviceaccount:"+lab.Namespace+":railyard-qualify"), "yes")
	c.wantNoTestPods()
}

// qualifyPlantedFaults plants faults that no status shows. Each rail keeps two sound NICs.
func qualifyPlantedFaults(c cluster) {
	// The cable of node-1's rail 0 leads nowhere, and the switch port of node-3's rail 2 has too small an MTU.
	// The loose end is still in the gateway's namespace, and Linux would answer ARP for the gateway on any interface.
	c.inFabric("link set n1-tap1 nomaster arp off\nlink set n3-tap3 mtu 1300")
	_, err := c.lab.InGuest(2, "modprobe sch_tbf; tc qdisc add dev rail1 root tbf rate 100kbit burst 3000 limit 1000000")
	testenv.Check(c, err)
	c.wantRailsInService()

	r, dir, err := c.qualify("--up-to=fabric --cordon", func(line string) {
		// The setting changes while a pod has the NIC.
		if strings.Contains(line, "node-3: checking "+guestRails[1].nic) {
			if _, err := c.lab.InGuest(3, "ip link set rail1 txqueuelen 777"); err != nil {
				c.Error(err)
			}
		}
	})
	testenv.Equal(c, "failures", []string{
		"node-1 0 attach gateway", "node-3 1 attach host restored", "node-1 0 fabric ping", "node-2 1 fabric bandwidth", "node-3 2 fabric MTU",
	}, qualifyChecks(r, qualified.Inspect, qualified.Failed))
	page, readErr := os.ReadFile(filepath.Join(dir, "report.html"))
	testenv.Check(c, readErr)
	testenv.Mentions(c, string(page), "the queue length of rail1 changed", "slow: ", "packets of 1500 bytes do not")
	c.wantNoTestPods()

	var cordoned []string
	for node := 1; node <= qualifyGuests; node++ {
		var found v1alpha1.RDMANode
		testenv.Check(c, c.get(lab.NameOfNode(node), &found))
		for _, cordon := range found.Spec.Cordons {
			i := slices.IndexFunc(found.Status.NICs, func(nic v1alpha1.NICStatus) bool { return nic.PCIAddress == cordon.NIC })
			cordoned = append(cordoned, fmt.Sprint(found.Name, " ", found.Status.NICs[i].Netdevs, " ", cordon.FailedTest))
		}
	}
	testenv.Equal(c, "cordons", []string{"node-1 [rail0] true", "node-2 [rail1] true", "node-3 [rail2] true"}, cordoned)
	testenv.Fails(c, err, "failed")
}
