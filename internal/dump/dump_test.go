//go:build linux

package dump_test

import (
	"testing"

	"github.com/vishvananda/netlink"

	"railyard.dev/railyard/internal/dump"
	"railyard.dev/railyard/internal/testenv"
)

func TestAPartialDumpIsNeverReturned(t *testing.T) {
	interruptedFor := func(calls int) func() ([]string, error) {
		return func() ([]string, error) {
			if calls--; calls >= 0 {
				return []string{"a"}, netlink.ErrDumpInterrupted
			}
			return []string{"a", "b"}, nil
		}
	}
	entries, err := dump.Whole(interruptedFor(3))
	testenv.Check(t, err)
	testenv.Equal(t, "entries", []string{"a", "b"}, entries)

	entries, err = dump.Whole(interruptedFor(1000))
	testenv.Fails(t, err, "incomplete")
	testenv.Equal(t, "entries", nil, entries)
}
