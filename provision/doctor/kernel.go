//go:build linux

package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skiff/internal/enclosure"
	"skiff/internal/links"
)

// Volatile overlays came with 5.10.
var oldestKernel = []int{5, 10}

const moduleRemedy = "install the running kernel's modules (on Ubuntu: linux-modules-extra), or reboot if the kernel was upgraded"

func checkKernel(context.Context) Finding {
	text, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	release, version := strings.TrimSpace(string(text)), []int{0, 0}
	if _, err := fmt.Sscanf(release, "%d.%d", &version[0], &version[1]); err != nil || slices.Compare(version, oldestKernel) < 0 {
		return Finding{Severity: Problem, Text: "Linux " + release + " is too old", Remedy: fmt.Sprintf("boot Linux %d.%d or later", oldestKernel[0], oldestKernel[1])}
	}
	var lacking []string
	err := inSpareNetwork(func() error {
		for _, link := range []netlink.Link{
			&netlink.Veth{LinkAttrs: links.Attributes("veth", 0), PeerName: "peer"},
			&netlink.Bridge{LinkAttrs: links.Attributes("bridge", 0)},
			&netlink.Vxlan{LinkAttrs: links.Attributes("vxlan", 0), VxlanId: 1},
		} {
			if netlink.LinkAdd(link) != nil {
				lacking = append(lacking, link.Type()+" links")
			}
		}
		return nil
	})
	if err != nil {
		return Finding{Severity: Problem, Text: "cannot create namespaces: " + err.Error(), Remedy: "use a real or virtual machine, or a privileged container"}
	}
	if fd, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC); err != nil || unix.Close(fd) != nil {
		lacking = append(lacking, "overlayfs")
	}
	if _, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); err != nil {
		lacking = append(lacking, "seccomp")
	}
	if len(lacking) > 0 {
		return Finding{Severity: Problem, Text: "it lacks " + strings.Join(lacking, ", "), Remedy: moduleRemedy}
	}
	return fine("Linux %s, with namespaces, overlayfs, seccomp, and veth, bridge and VXLAN links", release)
}

// inSpareNetwork runs a trial in a network namespace that ends with it.
func inSpareNetwork(trial func() error) error {
	return enclosure.OnSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		return trial()
	})
}

// trialRules use each extension that Service rules cannot do without.
const trialRules = `*nat
-A PREROUTING -p tcp -m addrtype --dst-type LOCAL -m statistic --mode random --probability 0.5 -j DNAT --to-destination 192.0.2.1:1
-A POSTROUTING -m mark --mark 1/1 -j MASQUERADE
-A OUTPUT -j MARK --or-mark 1
COMMIT
*filter
-A FORWARD -m conntrack --ctstate INVALID -j REJECT
COMMIT
`

func checkIptables(ctx context.Context) Finding {
	if _, err := exec.LookPath("iptables-restore"); err != nil {
		return fine("not tried, since it is not installed")
	}
	var complaint []byte
	err := inSpareNetwork(func() (err error) {
		restore := exec.CommandContext(ctx, "iptables-restore", "--wait")
		restore.Stdin = strings.NewReader(trialRules)
		complaint, err = restore.CombinedOutput()
		return err
	})
	if err != nil {
		return Finding{Severity: Problem, Text: fmt.Sprintf("a trial of NAT rules failed: %v: %s", err, strings.TrimSpace(string(complaint))), Remedy: moduleRemedy}
	}
	return fine("NAT and connection tracking work")
}

func checkCgroups(context.Context) Finding {
	version := 1
	if cgroups.IsCgroup2UnifiedMode() {
		version = 2
	}
	present, err := cgroups.GetAllSubsystems()
	if err != nil {
		return Finding{Severity: Problem, Text: err.Error(), Remedy: "mount cgroups at /sys/fs/cgroup"}
	}
	lacking := slices.DeleteFunc([]string{"cpu", "memory", "pids"}, func(name string) bool { return slices.Contains(present, name) })
	if len(lacking) > 0 {
		return Finding{
			Severity: Problem, Text: "these controllers are off: " + strings.Join(lacking, ", "),
			Remedy: "add cgroup_enable=" + lacking[0] + " to the kernel's command line and reboot; in a container, delegate them to it",
		}
	}
	return fine("v%d, with cpu, memory and pids", version)
}
