//go:build linux

package hook

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const maxImageFile = 64 << 10

// MergeImageFiles adds to each file under dir the image's file of the same path,
// which it is about to hide. Where both set a name, the image's line is kept.
func MergeImageFiles(dir string, ociState io.Reader) error {
	image, err := openImage(ociState)
	if err != nil {
		return fmt.Errorf("open the container's root: %w", err)
	}
	defer image.Close()
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		theirs := readRegular(image, name)
		ours, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || theirs == "" {
			return err
		}
		// The file is mounted already, so it is rewritten in place.
		return os.WriteFile(filepath.Join(dir, name), []byte(merge(string(ours), theirs)), 0o644)
	})
}

func openImage(ociState io.Reader) (*os.Root, error) {
	var state containerState
	var spec struct {
		Root struct {
			Path string `json:"path"`
		} `json:"root"`
	}
	if err := json.NewDecoder(ociState).Decode(&state); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(state.Bundle, "config.json"))
	if err == nil {
		err = json.Unmarshal(text, &spec)
	}
	if err != nil {
		return nil, err
	}
	if !filepath.IsAbs(spec.Root.Path) {
		spec.Root.Path = filepath.Join(state.Bundle, spec.Root.Path)
	}
	return os.OpenRoot(spec.Root.Path)
}

// readRegular follows no link out of the image, and opens no device or pipe in it.
func readRegular(image *os.Root, name string) string {
	if info, err := image.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxImageFile {
		return ""
	}
	file, err := image.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxImageFile))
	return string(text)
}

// merge puts our lines first, as those after a [section] of UCX's hold only on some machines.
func merge(ours, theirs string) string {
	set := map[string]bool{}
	for line := range strings.Lines(theirs) {
		if strings.HasPrefix(line, "[") {
			break
		}
		name, _, _ := strings.Cut(line, "=")
		set[strings.TrimSpace(name)] = true
	}
	var merged strings.Builder
	for line := range strings.Lines(ours) {
		if name, _, _ := strings.Cut(line, "="); !set[name] {
			merged.WriteString(line)
		}
	}
	return merged.String() + theirs
}
