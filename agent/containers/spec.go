package containers

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cgroups"
	"skiff/agent/images"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// buildSpec turns the CRI's description of a container into the OCI's.
func (r *Runtime) buildSpec(c *container, box *sandbox, rootfs string, image images.Config, config *runtimeapi.ContainerConfig) (*specs.Spec, error) {
	host, err := r.host()
	if err != nil {
		return nil, err
	}
	security := config.Linux.SecurityContext
	user, home, err := resolveUser(rootfs, image.User, security)
	if err != nil {
		return nil, err
	}
	// A score below the agent's own takes a capability that it may lack.
	oomScore := max(int(config.Linux.Resources.GetOomScoreAdj()), host.minOOMScore)
	spec := &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: rootfs, Readonly: security.ReadonlyRootfs},
		Process: &specs.Process{
			Terminal:        config.Tty,
			User:            user,
			Args:            commandLine(image, config),
			Env:             environment(image, config, box.Hostname, home),
			Cwd:             filepath.Join("/", cmp.Or(config.WorkingDir, image.WorkingDir)),
			NoNewPrivileges: security.NoNewPrivs,
			OOMScoreAdj:     &oomScore,
			Rlimits:         []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: host.openFiles, Hard: host.openFiles}},
		},
		Linux: &specs.Linux{
			CgroupsPath:   c.Cgroup,
			Resources:     resources(config.Linux.Resources, host.swapAccounted),
			Sysctl:        box.Sysctls,
			MaskedPaths:   security.MaskedPaths,
			ReadonlyPaths: security.ReadonlyPaths,
		},
	}
	if len(spec.Process.Args) == 0 {
		return nil, errors.New("no command specified")
	}
	if err := r.addNamespaces(spec, box, security); err != nil {
		return nil, err
	}
	if err := r.addMounts(spec, c, box, image, config); err != nil {
		return nil, err
	}
	if err := r.confine(spec, security, host); err != nil {
		return nil, err
	}
	return spec, errors.Join(addDevices(spec, config.Devices), addNamedDevices(spec, config))
}

func commandLine(image images.Config, config *runtimeapi.ContainerConfig) []string {
	switch {
	case len(config.Command) > 0:
		return slices.Concat(config.Command, config.Args)
	case len(image.Entrypoint) == 1 && image.Entrypoint[0] == "": // Docker's way to clear it
		image.Entrypoint = nil
	}
	if len(config.Args) > 0 {
		return slices.Concat(image.Entrypoint, config.Args)
	}
	return slices.Concat(image.Entrypoint, image.Cmd)
}

func environment(image images.Config, config *runtimeapi.ContainerConfig, hostname, home string) []string {
	all := []string{"PATH=" + defaultPath, "HOSTNAME=" + hostname, "HOME=" + home}
	if config.Tty {
		all = append(all, "TERM=xterm")
	}
	all = append(all, image.Env...)
	for _, variable := range config.Envs {
		all = append(all, variable.Key+"="+string(variable.Value))
	}
	var env []string
	position := map[string]int{}
	for _, entry := range all {
		name, _, _ := strings.Cut(entry, "=")
		if i, seen := position[name]; seen {
			env[i] = entry
		} else {
			position[name] = len(env)
			env = append(env, entry)
		}
	}
	return env
}

func stopSignal(config *runtimeapi.ContainerConfig, image images.Image) (unix.Signal, error) {
	name := cmp.Or(image.Config.StopSignal, "SIGTERM")
	if config.StopSignal != runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT {
		name = strings.NewReplacer("SIGNAL_", "", "PLUS", "+", "MINUS", "-").Replace(config.StopSignal.String())
	}
	return parseSignal(name)
}

func parseSignal(name string) (unix.Signal, error) {
	const firstRealTime, lastRealTime = 34, 64
	full := "SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")
	aliases := map[string]unix.Signal{"SIGCLD": unix.SIGCHLD, "SIGIOT": unix.SIGABRT, "SIGPOLL": unix.SIGIO}
	if signal := cmp.Or(unix.SignalNum(full), aliases[full]); signal != 0 {
		return signal, nil
	}
	base, offset := 0, name
	if rest, found := strings.CutPrefix(full, "SIGRTMIN"); found {
		base, offset = firstRealTime, cmp.Or(rest, "0")
	} else if rest, found := strings.CutPrefix(full, "SIGRTMAX"); found {
		base, offset = lastRealTime, cmp.Or(rest, "0")
	}
	if number, err := strconv.Atoi(offset); err == nil && base+number > 0 && base+number <= lastRealTime {
		return unix.Signal(base + number), nil
	}
	return 0, fmt.Errorf("unknown stop signal %q", name)
}

func resources(wanted *runtimeapi.LinuxContainerResources, swapAccounted bool) *specs.LinuxResources {
	// The OCI runtime adds /dev/null and the other harmless devices.
	limits := &specs.LinuxResources{CPU: &specs.LinuxCPU{Cpus: wanted.GetCpusetCpus(), Mems: wanted.GetCpusetMems()}, Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}}
	if shares := wanted.GetCpuShares(); shares > 0 {
		limits.CPU.Shares = new(uint64(shares))
	}
	if quota := wanted.GetCpuQuota(); quota > 0 {
		limits.CPU.Quota, limits.CPU.Period = &quota, new(uint64(cmp.Or(wanted.CpuPeriod, cgroups.CPUPeriod)))
	}
	if memory := wanted.GetMemoryLimitInBytes(); memory > 0 {
		limits.Memory = &specs.LinuxMemory{Limit: &memory}
		if swapAccounted {
			limits.Memory.Swap = new(cmp.Or(wanted.MemorySwapLimitInBytes, memory)) // memory and swap together, so by default no swap
		}
	}
	for _, huge := range wanted.GetHugepageLimits() {
		limits.HugepageLimits = append(limits.HugepageLimits, specs.LinuxHugepageLimit{Pagesize: huge.PageSize, Limit: huge.Limit})
	}
	if cgroups.Unified() {
		limits.Unified = maps.Clone(wanted.GetUnified())
	}
	return limits
}

func (r *Runtime) addNamespaces(spec *specs.Spec, box *sandbox, security *runtimeapi.LinuxContainerSecurityContext) error {
	add := func(kind specs.LinuxNamespaceType, path string) {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind, Path: path})
	}
	add(specs.MountNamespace, "")
	if box.RootID != 0 {
		add(specs.UserNamespace, filepath.Join(r.sandboxDir(box.PodUID), "user"))
		spec.Linux.UIDMappings, spec.Linux.GIDMappings = idMappings(box), idMappings(box)
	}
	if !box.HostNetwork {
		add(specs.NetworkNamespace, filepath.Join(r.sandboxDir(box.PodUID), "net"))
		add(specs.UTSNamespace, "")
		spec.Hostname = box.Hostname
	}
	if !box.HostIPC {
		add(specs.IPCNamespace, filepath.Join(r.sandboxDir(box.PodUID), "ipc"))
	}
	if cgroups.Unified() && !security.Privileged {
		add(specs.CgroupNamespace, "")
	}
	switch options := security.NamespaceOptions; options.GetPid() {
	case runtimeapi.NamespaceMode_NODE:
	case runtimeapi.NamespaceMode_CONTAINER:
		add(specs.PIDNamespace, "")
	default:
		holder, err := r.running(cmp.Or(options.GetTargetId(), box.InitID))
		if err != nil {
			return fmt.Errorf("join PID namespace: %w", err)
		}
		add(specs.PIDNamespace, fmt.Sprintf("/proc/%d/ns/pid", holder.PID))
	}
	return nil
}
