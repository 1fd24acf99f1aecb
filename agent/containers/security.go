package containers

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cgroups"
)

var (
	// capabilityNames is in the kernel's order.
	capabilityNames = strings.Fields(`CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP
		LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO
		SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE
		AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON
		BPF CHECKPOINT_RESTORE`)
	defaultCapabilities = strings.Fields(`CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP
		NET_BIND_SERVICE NET_RAW SYS_CHROOT MKNOD AUDIT_WRITE SETFCAP`)
)

// hostLimits is the most that the agent itself can give a container.
type hostLimits struct {
	capabilities  []string
	minOOMScore   int
	openFiles     uint64
	swapAccounted bool
}

func readHostLimits() (hostLimits, error) {
	host := hostLimits{minOOMScore: -1000, swapAccounted: cgroups.SwapAccounted()}
	for number, name := range capabilityNames {
		if held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(number), 0, 0, 0); err == nil && held == 1 {
			host.capabilities = append(host.capabilities, name)
		}
	}
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return host, err
	}
	host.openFiles = min(files.Max, 1<<20) // some programs size tables by it
	if slices.Contains(host.capabilities, "SYS_RESOURCE") {
		return host, nil
	}
	own, err := os.ReadFile("/proc/self/oom_score_adj")
	if err == nil {
		host.minOOMScore, err = strconv.Atoi(strings.TrimSpace(string(own)))
	}
	return host, err
}

// confine sets the container's capabilities, devices and system call filter.
func (r *Runtime) confine(spec *specs.Spec, security *runtimeapi.LinuxContainerSecurityContext, host hostLimits) error {
	wanted := security.Capabilities
	if security.Privileged {
		wanted = &runtimeapi.Capability{AddCapabilities: []string{"ALL"}}
	}
	granted, err := capabilities(wanted, host.capabilities)
	if err != nil {
		return err
	}
	spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: granted, Effective: granted, Permitted: granted}
	if spec.Process.ApparmorProfile, err = appArmorProfile(security); err != nil {
		return err
	}
	if !security.Privileged {
		return r.filters.apply(spec, security.Seccomp)
	}
	spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths = nil, nil
	spec.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
	if slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return m.Destination == "/dev" && m.Type == "bind" }) {
		return nil
	}
	spec.Linux.Devices, err = hostDevices()
	return err
}

// capabilities applies ALL first and names after, additions before drops.
func capabilities(wanted *runtimeapi.Capability, available []string) ([]string, error) {
	plain := func(names []string) (result []string) {
		for _, name := range names {
			result = append(result, strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
		}
		return result
	}
	add, drop := plain(wanted.GetAddCapabilities()), plain(wanted.GetDropCapabilities())
	for _, name := range slices.Concat(add, drop) {
		if name != "ALL" && !slices.Contains(capabilityNames, name) {
			return nil, fmt.Errorf("securityContext.capabilities: there is no capability %q", name)
		}
		if name != "ALL" && !slices.Contains(drop, name) && !slices.Contains(available, name) {
			return nil, fmt.Errorf("securityContext.capabilities: this node cannot grant %s, which its agent lacks", name)
		}
	}
	granted := []string{}
	for _, name := range available {
		byDefault := !slices.Contains(drop, "ALL") && (slices.Contains(add, "ALL") || slices.Contains(defaultCapabilities, name))
		if (byDefault || slices.Contains(add, name)) && !slices.Contains(drop, name) {
			granted = append(granted, "CAP_"+name)
		}
	}
	return granted, nil
}
