//go:build linux

// Package dump retries netlink dumps that the kernel interrupted.
package dump

import (
	"errors"

	"github.com/vishvananda/netlink"
)

const attempts = 20

// Whole returns a dump during which nothing changed. The kernel flags any other
// as interrupted, since it may lack entries.
func Whole[T any](list func() ([]T, error)) ([]T, error) {
	var err error
	for range attempts {
		var entries []T
		if entries, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			return entries, err
		}
	}
	return nil, err
}
