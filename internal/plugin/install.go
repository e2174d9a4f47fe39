//go:build linux

package plugin

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// install copies a program to the host, and returns its path there. It
// replaces the file by renaming, since a container may be starting.
func install(source, dir string) (string, error) {
	binary, err := os.ReadFile(source)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", source, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", fmt.Errorf("install %s: %w", source, err)
	}
	path := filepath.Join(dir, filepath.Base(source))
	if err := renameio.WriteFile(path, binary, 0o755, renameio.WithTempDir(dir)); err != nil {
		return "", fmt.Errorf("install %s: %w", source, err)
	}
	if err := unix.Access(path, unix.X_OK); err != nil {
		return "", fmt.Errorf("programs cannot be run from %s: set --hook-dir to a directory that is not mounted noexec: %w", dir, err)
	}
	return path, nil
}
