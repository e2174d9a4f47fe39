//go:build linux

package main

import (
	"os"
	"strings"
)

// setting finds a value as NCCL and UCX do: in the environment, else in the first line of their files that has it.
func setting(name string) string {
	if value, ok := os.LookupEnv(name); ok {
		return value
	}
	for _, path := range []string{"/etc/nccl.conf", "/etc/ucx/ucx.conf", "/etc/libfabric.conf"} {
		text, _ := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if value, ok := strings.CutPrefix(line, name+"="); ok {
				return strings.TrimSuffix(value, "\n")
			}
		}
	}
	return "(unset)"
}
