package translate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubectl/pkg/util/qos"
	"k8s.io/utils/ptr"

	"skiff/agent/cgroups"
	"skiff/agent/cri"
	"skiff/agent/images"
)

const (
	seccompProfileDir    = "/var/lib/kubelet/seccomp"
	nodeCriticalPriority = 2_000_001_000
)

var (
	maskedPaths = strings.Fields(`/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats
		/proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware`)
	readOnlyPaths = strings.Fields(`/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger`)
)

// Container describes one run of a container, all but its mounts.
func Container(pod *corev1.Pod, container *corev1.Container, attempt int32, image images.Image, env Env, capacity corev1.ResourceList) (*runtimeapi.ContainerConfig, error) {
	security, err := securityContext(pod, container, image.Config.User)
	if err != nil {
		return nil, fmt.Errorf("%w (pod: \"%s_%s(%s)\", container: %s)", err, pod.Name, pod.Namespace, pod.UID, container.Name)
	}
	config := &runtimeapi.ContainerConfig{
		Metadata:   &runtimeapi.ContainerMetadata{Name: container.Name, Attempt: uint32(attempt)},
		Image:      &runtimeapi.ImageSpec{Image: image.ID, UserSpecifiedImage: container.Image},
		Command:    env.ExpandAll(container.Command),
		Args:       env.ExpandAll(container.Args),
		WorkingDir: container.WorkingDir,
		LogPath:    filepath.Join(container.Name, strconv.Itoa(int(attempt))+".log"),
		Stdin:      container.Stdin,
		StdinOnce:  container.StdinOnce,
		Tty:        container.TTY,
		Linux:      &runtimeapi.LinuxContainerConfig{SecurityContext: security, Resources: Resources(pod, container, capacity)},
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: name, Value: []byte(env[name])})
	}
	if container.Lifecycle != nil && container.Lifecycle.StopSignal != nil {
		name := "SIGNAL_" + strings.NewReplacer("+", "PLUS", "-", "MINUS").Replace(string(*container.Lifecycle.StopSignal))
		config.StopSignal = runtimeapi.Signal(runtimeapi.Signal_value[name])
	}
	return config, nil
}

// Mount describes how a container sees the volume at hostPath.
func Mount(mount corev1.VolumeMount, hostPath string, readOnly bool, runtime cri.Info) *runtimeapi.Mount {
	return &runtimeapi.Mount{
		ContainerPath:     mount.MountPath,
		HostPath:          hostPath,
		Readonly:          mount.ReadOnly || readOnly,
		RecursiveReadOnly: RecursivelyReadOnly(mount, runtime),
		MountOptions:      mount.BindMountOptions,
		Propagation: map[corev1.MountPropagationMode]runtimeapi.MountPropagation{
			corev1.MountPropagationHostToContainer: runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER,
			corev1.MountPropagationBidirectional:   runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL,
		}[ptr.Deref(mount.MountPropagation, "")],
	}
}

// RecursivelyReadOnly reports whether the mounts below this one are read-only too.
func RecursivelyReadOnly(mount corev1.VolumeMount, runtime cri.Info) bool {
	mode := ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled)
	return mount.ReadOnly && (mode == corev1.RecursiveReadOnlyEnabled || mode == corev1.RecursiveReadOnlyIfPossible && runtime.Handlers[""].RecursiveReadOnly)
}

func containerLimits(pod *corev1.Pod, container *corev1.Container) cgroups.Limits {
	own, shared := container.Resources, ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{})
	limits := cgroups.Limits{
		RequestedMilliCPU: own.Requests.Cpu().MilliValue(),
		MilliCPU:          cmp.Or(own.Limits.Cpu().MilliValue(), shared.Limits.Cpu().MilliValue()),
		MemoryBytes:       cmp.Or(own.Limits.Memory().Value(), shared.Limits.Memory().Value()),
	}
	if _, requested := own.Requests[corev1.ResourceCPU]; !requested {
		limits.RequestedMilliCPU = limits.MilliCPU
	}
	return limits
}

// Resources is a container's share of the node.
func Resources(pod *corev1.Pod, container *corev1.Container, capacity corev1.ResourceList) *runtimeapi.LinuxContainerResources {
	limits := containerLimits(pod, container)
	resources := &runtimeapi.LinuxContainerResources{
		CpuShares:          limits.Shares(),
		CpuQuota:           limits.Quota(),
		CpuPeriod:          cgroups.CPUPeriod,
		MemoryLimitInBytes: limits.MemoryBytes,
		// Out of memory, a container dies whole and is restarted. Only cgroup v2 can do that.
		Unified: map[string]string{"memory.oom.group": "1"},
	}
	for size, limit := range hugePageLimits(capacity, container.Resources.Limits, ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{}).Limits) {
		resources.HugepageLimits = append(resources.HugepageLimits, &runtimeapi.HugepageLimit{PageSize: size, Limit: limit})
	}
	switch class := qos.GetPodQOS(pod); {
	case class == corev1.PodQOSGuaranteed || ptr.Deref(pod.Spec.Priority, 0) >= nodeCriticalPriority:
		resources.OomScoreAdj = -997
	case class == corev1.PodQOSBestEffort:
		resources.OomScoreAdj = 1000
	default:
		resources.OomScoreAdj = min(max(1000-1000*container.Resources.Requests.Memory().Value()/capacity.Memory().Value(), 3), 999)
	}
	return resources
}

// hugePageLimits has a limit for each size that the node has, by the kernel's
// name for it. That is from the first list which has the size, or else zero.
func hugePageLimits(capacity corev1.ResourceList, lists ...corev1.ResourceList) map[string]uint64 {
	limits := map[string]uint64{}
	for name := range capacity {
		if size, huge := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix); huge {
			size = strings.TrimSuffix(size, "i") + "B"
			limits[size] = 0
			for _, list := range slices.Backward(lists) {
				if limit, found := list[name]; found {
					limits[size] = uint64(limit.Value())
				}
			}
		}
	}
	return limits
}

func podSecurity(pod *corev1.Pod) corev1.PodSecurityContext {
	return ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
}

// effectiveSecurity fills a container's settings in from its pod's.
func effectiveSecurity(pod *corev1.Pod, container *corev1.Container) corev1.SecurityContext {
	own, shared := ptr.Deref(container.SecurityContext, corev1.SecurityContext{}), podSecurity(pod)
	own.RunAsUser, own.RunAsGroup = cmp.Or(own.RunAsUser, shared.RunAsUser), cmp.Or(own.RunAsGroup, shared.RunAsGroup)
	own.RunAsNonRoot = cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot)
	own.SELinuxOptions = cmp.Or(own.SELinuxOptions, shared.SELinuxOptions)
	own.SeccompProfile = cmp.Or(own.SeccompProfile, shared.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	own.AppArmorProfile = cmp.Or(own.AppArmorProfile, annotatedAppArmor(pod, container.Name), shared.AppArmorProfile)
	return own
}

func annotatedAppArmor(pod *corev1.Pod, container string) *corev1.AppArmorProfile {
	value := pod.Annotations[corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+container]
	if name, local := strings.CutPrefix(value, corev1.DeprecatedAppArmorBetaProfileNamePrefix); local {
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	}
	return map[string]*corev1.AppArmorProfile{
		corev1.DeprecatedAppArmorBetaProfileRuntimeDefault: {Type: corev1.AppArmorProfileTypeRuntimeDefault},
		corev1.DeprecatedAppArmorBetaProfileNameUnconfined: {Type: corev1.AppArmorProfileTypeUnconfined},
	}[value]
}

func securityContext(pod *corev1.Pod, container *corev1.Container, imageUser string) (*runtimeapi.LinuxContainerSecurityContext, error) {
	own, shared := effectiveSecurity(pod, container), podSecurity(pod)
	if ptr.Deref(own.RunAsNonRoot, false) {
		if err := checkNonRoot(own.RunAsUser, imageUser); err != nil {
			return nil, err
		}
	}
	security := &runtimeapi.LinuxContainerSecurityContext{
		NamespaceOptions:   namespaces(pod),
		Privileged:         ptr.Deref(own.Privileged, false),
		ReadonlyRootfs:     ptr.Deref(own.ReadOnlyRootFilesystem, false),
		NoNewPrivs:         !ptr.Deref(own.AllowPrivilegeEscalation, true),
		SupplementalGroups: slices.Clone(shared.SupplementalGroups),
		Capabilities:       &runtimeapi.Capability{},
		Seccomp:            &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault},
	}
	if own.RunAsUser != nil {
		security.RunAsUser = &runtimeapi.Int64Value{Value: *own.RunAsUser}
	}
	if own.RunAsGroup != nil {
		security.RunAsGroup = &runtimeapi.Int64Value{Value: *own.RunAsGroup}
	}
	if shared.FSGroup != nil {
		security.SupplementalGroups = append(security.SupplementalGroups, *shared.FSGroup)
	}
	if ptr.Deref(shared.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict {
		security.SupplementalGroupsPolicy = runtimeapi.SupplementalGroupsPolicy_Strict
	}
	if ptr.Deref(own.ProcMount, "") != corev1.UnmaskedProcMount {
		security.MaskedPaths, security.ReadonlyPaths = maskedPaths, readOnlyPaths
	}
	if own.Capabilities != nil {
		for _, name := range own.Capabilities.Add {
			security.Capabilities.AddCapabilities = append(security.Capabilities.AddCapabilities, string(name))
		}
		for _, name := range own.Capabilities.Drop {
			security.Capabilities.DropCapabilities = append(security.Capabilities.DropCapabilities, string(name))
		}
	}
	switch profile := own.SeccompProfile; profile.Type {
	case corev1.SeccompProfileTypeUnconfined:
		security.Seccomp.ProfileType = runtimeapi.SecurityProfile_Unconfined
	case corev1.SeccompProfileTypeLocalhost:
		security.Seccomp.ProfileType = runtimeapi.SecurityProfile_Localhost
		security.Seccomp.LocalhostRef = filepath.Join(seccompProfileDir, ptr.Deref(profile.LocalhostProfile, ""))
	}
	switch profile := ptr.Deref(own.AppArmorProfile, corev1.AppArmorProfile{}); profile.Type {
	case corev1.AppArmorProfileTypeUnconfined:
		security.Apparmor = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined}
	case corev1.AppArmorProfileTypeLocalhost:
		security.Apparmor = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: ptr.Deref(profile.LocalhostProfile, "")}
	}
	return security, nil
}

func checkNonRoot(runAsUser *int64, imageUser string) error {
	if runAsUser != nil {
		if *runAsUser == 0 {
			return errors.New("container's runAsUser breaks non-root policy")
		}
		return nil
	}
	name, _, _ := strings.Cut(imageUser, ":")
	uid, err := strconv.ParseInt(cmp.Or(name, "0"), 10, 32)
	if err != nil {
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", name)
	}
	if uid == 0 {
		return errors.New("container has runAsNonRoot and image will run as root")
	}
	return nil
}
