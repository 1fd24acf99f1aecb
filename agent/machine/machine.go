// Package machine measures the computer that the agent runs on.
package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"skiff/internal/version"
)

// largestDiskReserve keeps a large disk from counting as full with much left.
const largestDiskReserve = 2 << 30

// Disk is in bytes, and in files.
type Disk struct{ Total, Available, Inodes, FreeInodes int64 }

// Reserve is the space that pods may not take.
func (d Disk) Reserve() int64 { return min(d.Total/10, largestDiskReserve) }

// ShortOfSpace reports whether the reserve is being used.
func (d Disk) ShortOfSpace() bool { return d.Available < d.Reserve() }

// ShortOfInodes is never true of a file system that does not count them.
func (d Disk) ShortOfInodes() bool { return d.FreeInodes < d.Inodes/20 }

// ReadDisk measures the file system that holds path.
func ReadDisk(path string) (Disk, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Disk{}, fmt.Errorf("measure %s: %w", path, err)
	}
	return Disk{Total: int64(stat.Blocks) * stat.Frsize, Available: int64(stat.Bavail) * stat.Frsize, Inodes: int64(stat.Files), FreeInodes: int64(stat.Ffree)}, nil
}

// CPUNanoseconds is the time that all processors have been busy since the boot.
func CPUNanoseconds() (int64, error) {
	const tick = 10_000_000
	var user, nice, system, idle, waiting, interrupts, deferred int64
	err := scan("/proc/stat", "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &interrupts, &deferred)
	return (user + nice + system + interrupts + deferred) * tick, err
}

// Tasks counts processes and threads.
type Tasks struct{ Running, Limit int64 }

// Short reports whether few more can be made. Pods alone stop at nine tenths.
func (t Tasks) Short() bool { return t.Running > t.Limit/20*19 }

// ReadTasks counts the machine's tasks.
func ReadTasks() (tasks Tasks, err error) {
	var load string
	var runnable, pids, threads int64
	err = errors.Join(scan("/proc/loadavg", "%s %s %s %d/%d", &load, &load, &load, &runnable, &tasks.Running),
		scan("/proc/sys/kernel/pid_max", "%d", &pids), scan("/proc/sys/kernel/threads-max", "%d", &threads))
	tasks.Limit = min(pids, threads)
	return tasks, err
}

func scan(path, format string, into ...any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if _, err := fmt.Sscanf(string(text), format, into...); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// Resources is what the machine has, and how much of that pods may ask for.
func Resources(dataDir string, maxPods int, reserved corev1.ResourceList) (capacity, allocatable corev1.ResourceList, err error) {
	memory, err := ReadMemory()
	if err != nil {
		return nil, nil, err
	}
	disk, err := ReadDisk(dataDir)
	if err != nil {
		return nil, nil, err
	}
	list := func(memory, disk int64) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
			corev1.ResourcePods:             *resource.NewQuantity(int64(maxPods), resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(memory, resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(disk, resource.BinarySI),
		}
	}
	hugePages, hugeBytes, err := readHugePages()
	if err != nil {
		return nil, nil, err
	}
	capacity, allocatable = list(memory.Total, disk.Total), list(memory.Total-MemoryReserve-hugeBytes, disk.Total-disk.Reserve())
	if allocatable.Memory().Sign() <= 0 {
		return nil, nil, fmt.Errorf("this machine has %s of memory, which leaves none for pods", capacity.Memory())
	}
	maps.Copy(capacity, hugePages)
	maps.Copy(allocatable, hugePages.DeepCopy())
	for name, amount := range reserved {
		left := allocatable[name]
		if left.Sub(amount); left.Sign() <= 0 || amount.Sign() < 0 {
			return nil, nil, fmt.Errorf("cannot reserve %s of %s: this machine has %s", &amount, name, allocatable.Name(name, resource.DecimalSI))
		}
		allocatable[name] = left
	}
	return capacity, allocatable, nil
}

// Info describes the machine. What it does not tell is left empty.
func Info() corev1.NodeSystemInfo {
	read := func(path string) string {
		text, _ := os.ReadFile(path)
		return strings.TrimSpace(string(text))
	}
	info := corev1.NodeSystemInfo{
		MachineID:       read("/etc/machine-id"),
		SystemUUID:      read("/sys/class/dmi/id/product_uuid"),
		BootID:          read("/proc/sys/kernel/random/boot_id"),
		KernelVersion:   read("/proc/sys/kernel/osrelease"),
		KubeletVersion:  version.Kubernetes,
		OperatingSystem: runtime.GOOS,
		Architecture:    runtime.GOARCH,
	}
	for line := range strings.Lines(read("/etc/os-release")) {
		if name, found := strings.CutPrefix(line, "PRETTY_NAME="); found {
			info.OSImage = strings.Trim(name, "\"'\n")
		}
	}
	return info
}

// ResolvConf is the machine's resolver settings, as they work from inside a pod.
func ResolvConf() (string, error) {
	text, err := os.ReadFile("/etc/resolv.conf")
	// That is systemd-resolved, which answers only on the machine's own loopback.
	if strings.Contains(string(text), "nameserver 127.0.0.53") {
		text, err = os.ReadFile("/run/systemd/resolve/resolv.conf")
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(text), err
}

// HasAppArmor reports whether profiles can be loaded and applied.
func HasAppArmor() bool {
	if _, err := os.Stat("/sys/kernel/security/apparmor"); err != nil {
		return false
	}
	_, err := exec.LookPath("apparmor_parser")
	return err == nil
}

// HasSELinux reports whether files and processes have labels that matter.
func HasSELinux() bool {
	_, err := os.Stat("/sys/fs/selinux/enforce")
	return err == nil
}
