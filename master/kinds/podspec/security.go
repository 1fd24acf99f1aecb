package podspec

import (
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

var sysctlName = sync.OnceValue(func() *regexp.Regexp {
	const segment = `[a-z0-9]([-_a-z0-9]*[a-z0-9])?`
	return regexp.MustCompile(`^` + segment + `([./]` + segment + `)*$`)
})

func unixID(at check.At, id *int64) { check.OptionalBetween(at, id, 0, math.MaxInt32) }

func (s *subject) ownUsers() bool { return s.HostUsers != nil && !*s.HostUsers }

func (s *subject) security() {
	if s.HostPID && ptr.Deref(s.ShareProcessNamespace, false) {
		s.at.Field("securityContext", "shareProcessNamespace").Invalid(true, "ShareProcessNamespace and HostPID cannot both be enabled")
	}
	if s.ownUsers() {
		const detail = "when `hostUsers` is false"
		s.at.Field("hostNetwork").ForbidIf(s.HostNetwork, detail)
		s.at.Field("HostPID").ForbidIf(s.HostPID, detail)
		s.at.Field("HostIPC").ForbidIf(s.HostIPC, detail)
		for c := range allContainers(s.PodSpec) {
			c.in(s.at).Field("volumeDevices").ForbidIf(len(c.VolumeDevices) > 0, detail)
		}
	}
	s.hostProcess()
	context := s.SecurityContext
	if context == nil {
		return
	}
	at := s.at.Field("securityContext")
	unixID(at.Field("fsGroup"), context.FSGroup)
	unixID(at.Field("runAsUser"), context.RunAsUser)
	unixID(at.Field("runAsGroup"), context.RunAsGroup)
	for i := range context.SupplementalGroups {
		unixID(at.Field("supplementalGroups").Index(i), &context.SupplementalGroups[i])
	}
	check.OptionalOneOf(at.Field("fsGroupChangePolicy"), context.FSGroupChangePolicy, corev1.FSGroupChangeAlways, corev1.FSGroupChangeOnRootMismatch)
	check.OptionalOneOf(at.Field("supplementalGroupsPolicy"), context.SupplementalGroupsPolicy, corev1.SupplementalGroupsPolicyMerge, corev1.SupplementalGroupsPolicyStrict)
	check.OptionalOneOf(at.Field("seLinuxChangePolicy"), context.SELinuxChangePolicy, corev1.SELinuxChangePolicyMountOption, corev1.SELinuxChangePolicyRecursive)
	profiles(at, context.SeccompProfile, context.AppArmorProfile)
	windowsOptions(at, context.WindowsOptions)
	s.sysctls(at.Field("sysctls"), context.Sysctls)
}

func (s *subject) sysctls(list check.At, settings []corev1.Sysctl) {
	seen := check.Seen[string]{}
	for i, setting := range settings {
		at := list.Index(i).Field("name")
		switch {
		case !at.NotEmpty(setting.Name):
		case len(setting.Name) > 253 || !sysctlName().MatchString(setting.Name):
			at.Invalid(setting.Name, "must be a kernel parameter's name of at most 253 characters, such as net.core.somaxconn")
		default:
			seen.Once(at, setting.Name)
		}
		switch namespace, _, _ := sysctl.GetNamespace(setting.Name); {
		case s.HostNetwork && namespace == sysctl.NetNamespace:
			at.Invalid(setting.Name, "may not be specified when 'hostNetwork' is true")
		case s.HostIPC && namespace == sysctl.IPCNamespace:
			at.Invalid(setting.Name, "may not be specified when 'hostIPC' is true")
		}
	}
}

func (s *subject) containerSecurity(at check.At, context *corev1.SecurityContext) {
	if context == nil {
		return
	}
	unixID(at.Field("runAsUser"), context.RunAsUser)
	unixID(at.Field("runAsGroup"), context.RunAsGroup)
	check.OptionalOneOf(at.Field("procMount"), context.ProcMount, corev1.DefaultProcMount, corev1.UnmaskedProcMount)
	if ptr.Deref(context.ProcMount, "") == corev1.UnmaskedProcMount && !s.ownUsers() {
		at.Field("procMount").Invalid(corev1.UnmaskedProcMount, "`hostUsers` must be false to use `Unmasked`")
	}
	if !ptr.Deref(context.AllowPrivilegeEscalation, true) {
		if ptr.Deref(context.Privileged, false) {
			at.Invalid(context, "cannot set `allowPrivilegeEscalation` to false and `privileged` to true")
		}
		if context.Capabilities != nil && slices.Contains(context.Capabilities.Add, "CAP_SYS_ADMIN") {
			at.Invalid(context, "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN")
		}
	}
	profiles(at, context.SeccompProfile, context.AppArmorProfile)
	windowsOptions(at, context.WindowsOptions)
}

// operatingSystem refuses the settings that belong to another system than the one named.
func (s *subject) operatingSystem() {
	at := s.at.Field("os")
	if !at.Field("name").NotEmpty(string(s.OS.Name)) || !check.OneOf(at, s.OS.Name, corev1.Linux, corev1.Windows) {
		return
	}
	windows := s.OS.Name == corev1.Windows
	only := func(at check.At, linux map[string]bool, hasWindowsOptions bool) {
		detail := "cannot be set for a " + string(s.OS.Name) + " pod"
		at.Field("windowsOptions").ForbidIf(!windows && hasWindowsOptions, detail)
		for _, name := range slices.Sorted(maps.Keys(linux)) {
			at.Field(name).ForbidIf(windows && linux[name], detail)
		}
	}
	only(s.at, map[string]bool{"hostUsers": s.HostUsers != nil, "hostPID": s.HostPID, "hostIPC": s.HostIPC,
		"shareProcessNamespace": s.ShareProcessNamespace != nil}, false)
	if c := s.SecurityContext; c != nil {
		only(s.at.Field("securityContext"), map[string]bool{
			"appArmorProfile": c.AppArmorProfile != nil, "seLinuxOptions": c.SELinuxOptions != nil, "seccompProfile": c.SeccompProfile != nil,
			"fsGroup": c.FSGroup != nil, "fsGroupChangePolicy": c.FSGroupChangePolicy != nil, "sysctls": len(c.Sysctls) > 0,
			"runAsUser": c.RunAsUser != nil, "runAsGroup": c.RunAsGroup != nil, "supplementalGroups": c.SupplementalGroups != nil,
			"supplementalGroupsPolicy": c.SupplementalGroupsPolicy != nil, "seLinuxChangePolicy": c.SELinuxChangePolicy != nil,
		}, c.WindowsOptions != nil)
	}
	for container := range allContainers(s.PodSpec) {
		if c := container.SecurityContext; c != nil {
			only(container.in(s.at).Field("securityContext"), map[string]bool{
				"appArmorProfile": c.AppArmorProfile != nil, "seLinuxOptions": c.SELinuxOptions != nil, "seccompProfile": c.SeccompProfile != nil,
				"capabilities": c.Capabilities != nil, "readOnlyRootFilesystem": c.ReadOnlyRootFilesystem != nil, "privileged": c.Privileged != nil,
				"allowPrivilegeEscalation": c.AllowPrivilegeEscalation != nil, "procMount": c.ProcMount != nil,
				"runAsUser": c.RunAsUser != nil, "runAsGroup": c.RunAsGroup != nil,
			}, c.WindowsOptions != nil)
		}
	}
}

// hostProcess requires that all of a Windows pod's containers run on the host, or none.
func (s *subject) hostProcess() {
	var ofPod *bool
	if s.SecurityContext != nil && s.SecurityContext.WindowsOptions != nil {
		ofPod = s.SecurityContext.WindowsOptions.HostProcess
	}
	var onHost, total int
	for c := range allContainers(s.PodSpec) {
		setting := ofPod
		if context := c.SecurityContext; context != nil && context.WindowsOptions != nil && context.WindowsOptions.HostProcess != nil {
			setting = context.WindowsOptions.HostProcess
			if ofPod != nil && *ofPod != *setting {
				c.in(s.at).Field("securityContext", "windowsOptions", "hostProcess").Invalid(*setting, "must match the pod's hostProcess")
			}
		}
		total++
		onHost += check.Count(ptr.Deref(setting, false))
	}
	if onHost > 0 && onHost < total {
		s.at.Invalid("", "if one container is a hostProcess container, all must be")
	}
	if onHost > 0 && !s.HostNetwork {
		s.at.Field("hostNetwork").Invalid(false, "must be true for a pod with hostProcess containers")
	}
}

func windowsOptions(context check.At, options *corev1.WindowsSecurityContextOptions) {
	if options == nil {
		return
	}
	at := context.Field("windowsOptions")
	if name := options.GMSACredentialSpecName; name != nil {
		at.Field("gmsaCredentialSpecName").DNSSubdomain(*name)
	}
	if spec := options.GMSACredentialSpec; spec != nil && (*spec == "" || len(*spec) > 64<<10) {
		at.Field("gmsaCredentialSpec").Invalid("", "must hold between 1 byte and 64 KiB")
	}
	if name := options.RunAsUserName; name != nil && !isWindowsUser(*name) {
		at.Field("runAsUserName").Invalid(*name, `must be a Windows user name, as USER or DOMAIN\USER`)
	}
}

var windowsDomain = sync.OnceValue(func() *regexp.Regexp {
	const netBIOS, label = `[^\\/:*?"<>|.][^\\/:*?"<>|]{0,14}`, `[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`
	return regexp.MustCompile(`^(` + netBIOS + `|` + label + `(\.` + label + `)*)$`)
})

func isWindowsUser(name string) bool {
	domain, user, hasDomain := strings.Cut(name, `\`)
	if !hasDomain {
		user = name
	} else if len(domain) > 255 || !windowsDomain().MatchString(domain) {
		return false
	}
	return !strings.ContainsFunc(name, unicode.IsControl) && len(user) <= 104 &&
		strings.Trim(user, ". ") != "" && !strings.ContainsAny(user, `"/\:;|=,+*?<>@[]`)
}
