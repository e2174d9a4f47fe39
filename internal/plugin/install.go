//go:build linux

package plugin

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// installHook copies the hook to the host, and returns its path there. It
// replaces the file by renaming, since a container may be starting.
func installHook(source, dir string) (string, error) {
	binary, err := os.ReadFile(source)
	if err != nil {
		return "", fmt.Errorf("read the hook: %w", err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("install the hook: %w", err)
	}
	path := filepath.Join(dir, "railyard-hook")
	if err := renameio.WriteFile(path, binary, 0o755, renameio.WithTempDir(dir)); err != nil {
		return "", fmt.Errorf("install the hook: %w", err)
	}
	if err := unix.Access(path, unix.X_OK); err != nil {
		return "", fmt.Errorf("the hook cannot be run from %s: set --hook-dir to a directory that is not mounted noexec: %w", dir, err)
	}
	return path, nil
}
