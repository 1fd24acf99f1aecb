//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

func (s podSpace) mountRun(program string, args ...string) string {
	s.Helper()
	output, err := harness.Run(exec.CommandContext(s.Context(), program, args...))
	s.check(err)
	return output
}

// mountRefused checks that a pod is told why it cannot have a device, and that no byte of it changes.
func mountRefused(why, volume string, prepare func(podSpace, loopDevice)) func(podSpace) {
	return func(s podSpace) {
		loop := s.mountLoop(16)
		prepare(s, loop)
		s.check(loop.handle.Sync())
		before := s.readFile(loop.image)
		s.mountVolume("data", strings.ReplaceAll(volume, "DEVICE", loop.path))
		s.create("p", mountUser("data"))
		s.awaitEvent(why)
		s.remove("p")
		if s.readFile(loop.image) != before {
			s.Error("the device was written to")
		}
	}
}

func mountDeviceCases(c *harness.Cluster) podCases {
	const plain = `local: {path: DEVICE}`
	write := func(offset int64, data string) func(podSpace, loopDevice) {
		return func(s podSpace, loop loopDevice) {
			_, err := loop.handle.WriteAt([]byte(data), offset)
			s.check(err)
		}
	}
	return podCases{
		"blank-device-is-formatted-once": func(s podSpace) {
			loop := s.mountLoop(16)
			identity := func() string {
				return s.mountRun("blkid", "--probe", "-o", "value", "-s", "UUID", "-s", "TYPE", loop.path)
			}
			s.mountVolume("data", `{local: {path: `+loop.path+`}, mountOptions: [noatime]}`)
			for _, name := range []string{"one", "two"} {
				s.create(name, mountUser("data", "securityContext: {runAsUser: 1000, fsGroup: 3000}"))
			}
			s.await("one", harness.PodReady)
			s.await("two", harness.PodReady)
			s.contains("mounts", s.shell("one", "echo kept >/v/f; grep ' /v ' /proc/mounts"), " ext4 ", "noatime")
			first := identity()
			s.remove("one")
			s.equal("the other pod's view", s.shell("two", "cat /v/f"), "kept\n")
			s.remove("two")

			// As a power cut leaves it.
			s.mountRun("debugfs", "-w", "-R", "ssv state 0", loop.path)
			s.mountRun("debugfs", "-w", "-R", "sif /f links_count 2", loop.path)
			s.start("three", mountUser("data"))
			s.equal("the file", s.shell("three", "cat /v/f; stat -c %h /v/f"), "kept\n1\n")
			s.equal("the file system", identity(), first)
			s.awaitEvent("Repaired: ")
			s.equal("formats", strconv.Itoa(strings.Count(s.events(), "Formatted: ")), "1")
		},
		"device-grows": func(s podSpace) {
			// Growing ext4 while it is mounted takes a capability that a container's root may lack.
			loop := s.mountLoop(300)
			s.mountVolume("data", `{local: {path: `+loop.path+`, fsType: xfs}}`)
			s.start("p", mountUser("data"))
			before := s.mountCapacities(podNode)["data"]
			s.check(errors.Join(os.Truncate(loop.image, 600<<20), unix.IoctlSetInt(int(loop.handle.Fd()), unix.LOOP_SET_CAPACITY, 0)))
			s.mountGrow("data", "2Gi")
			s.mountAwaitSize("data", "2Gi")
			if after := s.mountCapacities(podNode)["data"]; before == 0 || after < before+250<<20 {
				s.Errorf("the capacity went from %d to %d", before, after)
			}
			s.remove("p")
		},
		"busy-mount-is-named-and-retried": func(s podSpace) {
			volume := s.mountVolume("data", `local: {path: `+s.mountLoop(16).path+`}`)
			path := fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~local-volume/%s", s.start("p", mountUser("data")).UID, volume.Name)
			s.shell("p", "echo kept >/v/f")
			held, err := os.Open(fmt.Sprintf("/proc/%d/root%s/f", c.Daemon(podNode, "agent"), path))
			s.check(err)
			s.check(s.pods().Delete(s.Context(), "p", metav1.DeleteOptions{}))
			s.awaitEvent(fmt.Sprintf("FailedUnMount: UnmountVolume.TearDown failed for volume %q : %s is busy", volume.Name, path))
			s.equal("the file", s.readFile(held.Name()), "kept\n")
			s.check(held.Close())
			s.awaitGone("p")
		},
		"data-in-the-last-byte": mountRefused("holds data (at byte 16777215)", plain, write(16<<20-1, "x")),
		"partition-table":       mountRefused("has a partition table (dos)", plain, write(446, "\x00\x00\x02\x00\x83\x00\x03\x00\x00\x08\x00\x00\x00\x10\x00\x00"+strings.Repeat("\x00", 48)+"\x55\xaa")),
		"another-file-system": mountRefused("holds ext2 and the volume's fsType is ext4", plain, func(s podSpace, loop loopDevice) {
			s.mountRun("mkfs.ext2", "-q", loop.path)
		}),
		"damaged-file-system": func(s podSpace) {
			loop := s.mountLoop(16)
			s.mountRun("mkfs.ext4", "-q", loop.path)
			s.mountRun("debugfs", "-w", "-R", "clri <2>", loop.path)
			s.mountRun("debugfs", "-w", "-R", "ssv state 0", loop.path)
			s.mountVolume("data", `local: {path: `+loop.path+`}`)
			s.create("p", mountUser("data"))
			s.awaitEvent("failed its check, and needs fsck by hand")
		},
		"unreadable-device": mountRefused("cannot be read", plain, func(s podSpace, loop loopDevice) {
			s.check(errors.Join(os.Truncate(loop.image, 0), unix.IoctlSetInt(int(loop.handle.Fd()), unix.LOOP_SET_CAPACITY, 0)))
		}),
		"device-in-use": mountRefused("is in use", plain, func(s podSpace, loop loopDevice) {
			owner, err := os.OpenFile(loop.path, os.O_RDONLY|unix.O_EXCL, 0)
			s.check(err)
			s.Cleanup(func() { s.check(owner.Close()) })
		}),
		"blank-but-read-only": mountRefused("a read-only volume is not formatted", `{local: {path: DEVICE}, accessModes: [ReadOnlyMany]}`, write(0, "")),
		"fs-type-is-no-path":  mountRefused(`fsType "../sh" is not one of`, `local: {path: DEVICE, fsType: ../sh}`, write(0, "")),
	}
}
