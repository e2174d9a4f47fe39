//go:build linux

package plugin

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"reflect"
	"sync/atomic"

	"k8s.io/klog/v2"

	"railyard.dev/railyard/internal/publish"
	"railyard.dev/railyard/internal/store"
	"railyard.dev/railyard/pkg/inventory"
	"railyard.dev/railyard/pkg/topology"
)

// memory is what the plugin must know again after a restart or a reboot.
type memory struct {
	hardware kept[hardware]
	devices  kept[publish.Ledger]
}

// hardware is the stored form of a layout: what was there, not how it was paired.
type hardware struct {
	GPUs []inventory.PCIFunction `json:"gpus"`
	NICs []knownNIC              `json:"nics"`
}

type knownNIC struct {
	NIC      inventory.NIC `json:"nic"`
	RateMbps int           `json:"rateMbps"`
}

func loadMemory(ctx context.Context, dir string) *memory {
	m := &memory{}
	m.hardware.load(ctx, filepath.Join(dir, "hardware.json"))
	m.devices.load(ctx, filepath.Join(dir, "devices.json"))
	return m
}

func (m *memory) layout() *topology.Layout {
	known := m.hardware.value.Load()
	layout := &topology.Layout{}
	for _, gpu := range known.GPUs {
		layout.GPUs = append(layout.GPUs, topology.GPU{PCIFunction: gpu})
	}
	for _, nic := range known.NICs {
		layout.NICs = append(layout.NICs, topology.NIC{NIC: nic.NIC, KnownRateMbps: nic.RateMbps})
	}
	return layout
}

func (m *memory) setLayout(layout *topology.Layout) error {
	var known hardware
	for _, gpu := range layout.GPUs {
		known.GPUs = append(known.GPUs, gpu.PCIFunction)
	}
	for _, nic := range layout.NICs {
		nic.VFs = nil
		known.NICs = append(known.NICs, knownNIC{NIC: nic.NIC, RateMbps: nic.KnownRateMbps})
	}
	return m.hardware.set(known)
}

// ledger must not be changed.
func (m *memory) ledger() publish.Ledger {
	return *m.devices.value.Load()
}

func (m *memory) setLedger(ledger publish.Ledger) error {
	return m.devices.set(ledger)
}

// kept is a value that is written to its file whenever it changes.
type kept[T any] struct {
	path  string
	value atomic.Pointer[T]
}

// load starts afresh from a file that cannot be read. The hardware is still
// there to be scanned, and claim records still guard the devices in use.
func (k *kept[T]) load(ctx context.Context, path string) {
	value, err := store.Load[T](path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		klog.FromContext(ctx).Error(errors.Join(err, store.SetAside(path)), "Starting without a state file")
		value = *new(T)
	}
	k.path = path
	k.value.Store(&value)
}

func (k *kept[T]) set(value T) error {
	if reflect.DeepEqual(&value, k.value.Load()) {
		return nil
	}
	if err := store.Save(k.path, value); err != nil {
		return err
	}
	k.value.Store(&value)
	return nil
}
