// Package blockdev readies a block device for mounting without ever destroying data.
//
// Start at [Device.Prepare]. A device is formatted only after each of its bytes has been
// read as zero. No signature is not proof enough: a database's raw data has none.
package blockdev

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skiff/agent/mounts"
)

// DefaultKind is the file system of a volume that names none.
const DefaultKind = "ext4"

// tools are a file system's programs.
type tools struct {
	debianPackage string
	// format and grow come before the device, or with growsMount before the mount point.
	format, grow []string
	growsMount   bool
}

// No blocks are reserved for root, since a volume is all its pods'.
var extTools = tools{debianPackage: "e2fsprogs", format: []string{"-q", "-m0"}, grow: []string{"resize2fs"}}

var kinds = map[string]tools{
	"ext2": extTools, "ext3": extTools, "ext4": extTools,
	"xfs":   {debianPackage: "xfsprogs", format: []string{"-q"}, grow: []string{"xfs_growfs", "-d"}, growsMount: true},
	"btrfs": {debianPackage: "btrfs-progs", format: []string{"-q"}, grow: []string{"btrfs", "filesystem", "resize", "max"}, growsMount: true},
}

// Device is a block device that is to hold a file system of some kind.
type Device struct {
	Path, Kind string
	Helpers    mounts.Helpers
	// Note tells the user of a step that matters, or may take long.
	Note func(reason, message string)
}

// Prepare checks the device's file system, or with mayFormat makes one on a blank device.
// It reports whether the device can be written. The caller keeps other calls off the device.
func (d Device) Prepare(ctx context.Context, mayFormat bool) (writable bool, err error) {
	programs, known := kinds[d.Kind]
	if !known {
		return false, fmt.Errorf("fsType %q is not one of ext2, ext3, ext4, xfs and btrfs", d.Kind)
	}
	found, writable, err := d.examine(ctx, mayFormat)
	if err != nil {
		return false, err
	}
	// Stopped halfway, these would leave the device worse than they found it.
	ctx = context.WithoutCancel(ctx)
	if !found {
		if _, _, err := d.Helpers.Run(ctx, "mkfs."+d.Kind, slices.Concat(programs.format, []string{d.Path})...); err != nil {
			return false, fmt.Errorf("format %s: %w", d.Path, err)
		}
		d.Note("Formatted", fmt.Sprintf("Formatted the blank device %s as %s", d.Path, d.Kind))
	}
	return writable, d.check(ctx, writable)
}

// examine succeeds only if the device has the file system, or is blank and can be formatted.
func (d Device) examine(ctx context.Context, mayFormat bool) (found, writable bool, err error) {
	file, err := os.OpenFile(d.Path, os.O_RDONLY|unix.O_EXCL|unix.O_DIRECT, 0)
	if errors.Is(err, unix.EBUSY) {
		return false, false, fmt.Errorf("%s is in use: it is mounted elsewhere, or is part of another device", d.Path)
	}
	if err != nil {
		return false, false, fmt.Errorf("%s cannot be read: %w", d.Path, err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Seek(0, io.SeekEnd)
	if err == nil && size == 0 {
		err = errors.New("its size is 0")
	}
	locked, lockErr := unix.IoctlGetUint32(int(file.Fd()), unix.BLKROGET)
	if err = errors.Join(err, lockErr); err != nil {
		return false, false, fmt.Errorf("%s cannot be read: %w", d.Path, err)
	}
	writable = locked == 0
	if found, err = d.identify(ctx); err != nil || found {
		return found, writable, err
	}
	if !mayFormat || !writable {
		return false, false, fmt.Errorf("%s has no file system, and a read-only volume is not formatted", d.Path)
	}
	if err := mounts.Need("mkfs."+d.Kind, kinds[d.Kind].debianPackage); err != nil {
		return false, false, err
	}
	return false, true, d.proveBlank(ctx, file, size)
}

// identify reports whether the device has the file system. Any other signature is an error.
func (d Device) identify(ctx context.Context) (bool, error) {
	const nothingFound = 2
	if err := mounts.Need("blkid", "util-linux"); err != nil {
		return false, err
	}
	output, code, err := d.Helpers.Run(ctx, "blkid", "--probe", "--output", "export", d.Path)
	if err != nil && code != nothingFound {
		return false, fmt.Errorf("cannot tell what %s holds, so it is left alone: %w", d.Path, err)
	}
	tags := map[string]string{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		tags[name] = value
	}
	switch {
	case tags["PTTYPE"] != "":
		return false, fmt.Errorf("%s has a partition table (%s), so it is left alone; name one of its partitions", d.Path, tags["PTTYPE"])
	case tags["TYPE"] != "" && tags["TYPE"] != d.Kind:
		return false, fmt.Errorf("%s holds %s and the volume's fsType is %s, so it is left alone", d.Path, tags["TYPE"], d.Kind)
	}
	return tags["TYPE"] != "", nil
}

func (d Device) proveBlank(ctx context.Context, file *os.File, size int64) (err error) {
	const chunk = 4 << 20
	// Direct reads need an aligned buffer. Its second half stays zero, to compare with.
	memory, err := unix.Mmap(-1, 0, 2*chunk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unix.Munmap(memory)) }()
	for offset := int64(0); offset < size; offset += chunk {
		if offset == 1<<30 {
			d.Note("CheckingBlank", fmt.Sprintf("Reading all %d GiB of %s, to be sure that it is blank before it is formatted", size>>30, d.Path))
		}
		part := memory[:min(chunk, size-offset)]
		if _, err := file.ReadAt(part, offset); err != nil {
			return fmt.Errorf("%s cannot be read, so it is left alone: %w", d.Path, err)
		}
		if !bytes.Equal(part, memory[chunk:][:len(part)]) {
			first := offset + int64(len(part)-len(bytes.TrimLeft(part, "\x00")))
			return fmt.Errorf("%s has no file system but holds data (at byte %d), so it is left alone; if that data may go, run mkfs.%s on it yourself", d.Path, first, d.Kind)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// check makes the repairs that are safe without a person. XFS and Btrfs make theirs as they
// are mounted, and refuse the mount if they cannot.
func (d Device) check(ctx context.Context, writable bool) error {
	const repaired, repairedAndCached = 1, 2
	if !strings.HasPrefix(d.Kind, "ext") {
		return nil
	}
	if err := mounts.Need("e2fsck", extTools.debianPackage); err != nil {
		return err
	}
	how := map[bool]string{true: "-p", false: "-n"}[writable]
	output, code, err := d.Helpers.Run(ctx, "e2fsck", how, d.Path)
	if code > 0 && code&^(repaired|repairedAndCached) == 0 {
		d.Note("Repaired", fmt.Sprintf("Repaired the file system on %s: %s", d.Path, mounts.LastLines(output)))
	} else if err != nil {
		return fmt.Errorf("the file system on %s failed its check, and needs fsck by hand: %w", d.Path, err)
	}
	return nil
}

// Grow has the mounted file system fill the device.
func (d Device) Grow(ctx context.Context, mountPoint string) error {
	programs, subject := kinds[d.Kind], d.Path
	if programs.growsMount {
		subject = mountPoint
	}
	if err := mounts.Need(programs.grow[0], programs.debianPackage); err != nil {
		return err
	}
	_, _, err := d.Helpers.Run(context.WithoutCancel(ctx), programs.grow[0], slices.Concat(programs.grow[1:], []string{subject})...)
	return err
}
