// Package inventory reads a machine's GPUs, RDMA NICs and PCIe tree from sysfs.
//
// It reads nothing else, so it works as well on a copy of sysfs, on any
// operating system and without privileges.
package inventory
