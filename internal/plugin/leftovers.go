//go:build linux

package plugin

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"railyard.dev/railyard/api/v1alpha1"
)

// removeLeftovers deletes the temporary files of writes that an earlier plugin was killed in.
func removeLeftovers(options Options) (err error) {
	dir := string(options.dir())
	for _, pattern := range []string{".*.json*", "claims/.*.json*", "claims/*.new", "bin/.railyard-*"} {
		paths, _ := filepath.Glob(filepath.Join(dir, pattern))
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
