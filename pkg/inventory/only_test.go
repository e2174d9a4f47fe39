package inventory_test

import (
	"testing"

	"railyard.dev/railyard/internal/testenv"
	"railyard.dev/railyard/pkg/inventory"
)

func TestScanOnlyReadsItsFunctionsAsScanDoes(t *testing.T) {
	sysfs := testenv.Machine(t, "mixed").WithVFs(3).Sysfs()
	whole := testenv.Scan(t, sysfs)
	for _, pf := range whole.NICs {
		vf := pf.VFs[1]
		some, err := inventory.ScanOnly(sysfs, pf.Address, vf.Address)
		testenv.Check(t, err)
		testenv.Equal(t, "the VF, in its place", vf, some.Function(pf.Address).VFs[1])
		testenv.Equal(t, "its PF's interfaces", pf.NetdevNames(), some.Function(pf.Address).NetdevNames())
		testenv.Equal(t, "rdma_cm", whole.ConnectionManager, some.ConnectionManager)
		testenv.Equal(t, "another VF's RDMA devices", nil, some.Function(pf.Address).VFs[0].RDMADevices)
	}
}
