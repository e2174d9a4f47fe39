//go:build linux

package plugin

import (
	"bytes"
	"errors"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"railyard.dev/railyard/api/v1alpha1"
)

// removeLeftovers deletes the temporary files of writes that an earlier plugin was killed in.
func removeLeftovers(options Options) (err error) {
	for _, pattern := range []string{".*.json*", "claims/.*.json*", "claims/*.new", "bin/.railyard-*"} {
		paths, _ := filepath.Glob(filepath.Join(string(options.dir()), pattern))
		for _, path := range paths {
			err = errors.Join(err, os.Remove(path))
		}
	}
	// The CDI library gives every driver's temporary files such a name, and fills them at once.
	paths, _ := filepath.Glob(filepath.Join(options.CDIDir, "spec.*.tmp"))
	for _, path := range paths {
		if text, readErr := os.ReadFile(path); readErr == nil && (len(text) == 0 || bytes.Contains(text, []byte(v1alpha1.DriverName))) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// removeDeadSockets deletes those of earlier pods that were killed, which the kubelet would keep trying.
func removeDeadSockets(options Options) {
	for _, pattern := range []string{filepath.Join(options.registryDir(), v1alpha1.DriverName+"-*reg.sock"), filepath.Join(string(options.dir()), "dra-*.sock")} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if conn, err := net.Dial("unix", path); err == nil {
				conn.Close()
			} else if errors.Is(err, unix.ECONNREFUSED) {
				_ = os.Remove(path)
			}
		}
	}
}
