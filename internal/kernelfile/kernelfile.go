//go:build linux

// Package kernelfile reads and writes the small files of sysfs and procfs, of which a pod's start
// touches hundreds. It takes half the system calls of os.ReadFile, which also tries to poll them.
package kernelfile

import (
	"cmp"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Read returns a file's contents.
func Read(path string) ([]byte, error) {
	return ReadAt(unix.AT_FDCWD, path)
}

// ReadAt takes a path that is relative to an open directory.
func ReadAt(dir int, path string) ([]byte, error) {
	fd, err := unix.Openat(dir, path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd) //nolint:errcheck // It was only read.
	var data []byte
	for {
		var chunk [256]byte
		n, err := unix.Read(fd, chunk[:])
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		// These files fill the buffer unless they end.
		if data = append(data, chunk[:n]...); n < len(chunk) {
			return data, nil
		}
	}
}

// Write sets a file that exists.
func Write(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		err = cmp.Or(err, unix.Close(fd))
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}
