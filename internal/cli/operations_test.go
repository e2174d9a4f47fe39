package cli_test

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"railyard.dev/railyard/internal/testenv"
)

func TestThePictureInTheREADMEIsCurrent(t *testing.T) {
	picture, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs/dgx-a100.svg"))
	testenv.Check(t, err)
	testenv.Equal(t, "the picture", string(picture), mustRun(t, "", "topology --machine dgx-a100 -o svg"))
}

func TestANameStaysTextInThePictureAndOnTheTerminal(t *testing.T) {
	m, dir := testenv.Machine(t, "p4d"), t.TempDir()
	const name = "<a>&\x1b[31m"
	renamed := m.Sysfs()
	for path, file := range m.Sysfs().MapFS {
		delete(renamed.MapFS, path)
		file.Data = []byte(strings.ReplaceAll(string(file.Data), "efa_0", name))
		renamed.MapFS[strings.ReplaceAll(path, "efa_0", name)] = file
	}
	testenv.Check(t, os.CopyFS(dir, renamed))
	var picture struct {
		Texts []string `xml:"text"`
	}
	testenv.Check(t, xml.Unmarshal([]byte(mustRun(t, "", "topology -o svg --sysfs "+dir)), &picture))
	testenv.Mentions(t, strings.Join(picture.Texts, "\n"), "<a>&")
	testenv.Equal(t, "has an escape", false, strings.Contains(mustRun(t, "", "topology --sysfs "+dir), "\x1b"))
}

func TestDoctorFailsOnlyForAFault(t *testing.T) {
	testenv.Mentions(t, mustRun(t, "", "doctor --machine hgx-h100"), "unchecked", "ok ")
	output, err := run("", "doctor --machine hgx-h100 --down mlx5_0 -o json")
	testenv.Fails(t, err, "fault")
	testenv.Mentions(t, output, `"level": "fault"`, "0000:14:00.0", "check the cable")
}

// The archive is as a release wrote it, and must never change.
func TestAReleasedCaptureStillSimulates(t *testing.T) {
	const capture = " --capture testdata/capture-0.1.0.tar.gz"
	testenv.Mentions(t, mustRun(t, "", "topology"+capture), "PortErrors", "storage")
	testenv.Mentions(t, mustRun(t, "", "simulate --gpus 4"+capture), "allocated", "0000:05:00.0", "PXB")
}
