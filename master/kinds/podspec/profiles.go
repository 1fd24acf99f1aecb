package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

// Seccomp and AppArmor profiles can each be named by a field or by an older annotation.
const (
	seccompPodKey   = "seccomp.security.alpha.kubernetes.io/pod"
	seccompPrefix   = "container.seccomp.security.alpha.kubernetes.io/"
	appArmorPrefix  = "container.apparmor.security.beta.kubernetes.io/"
	localhostPrefix = "localhost/"
)

func profiles(context check.At, seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile) {
	if seccomp != nil {
		at := context.Field("seccompProfile")
		check.RequiredOneOf(at.Field("type"), seccomp.Type, corev1.SeccompProfileTypeLocalhost, corev1.SeccompProfileTypeRuntimeDefault, corev1.SeccompProfileTypeUnconfined)
		if file := at.Field("localhostProfile"); hasLocalProfile(file, seccomp.Type == corev1.SeccompProfileTypeLocalhost, seccomp.LocalhostProfile) {
			file.DescendingPath(*seccomp.LocalhostProfile)
		}
	}
	if appArmor != nil {
		at := context.Field("appArmorProfile")
		known := check.RequiredOneOf(at.Field("type"), appArmor.Type, corev1.AppArmorProfileTypeLocalhost, corev1.AppArmorProfileTypeRuntimeDefault, corev1.AppArmorProfileTypeUnconfined)
		if file := at.Field("localhostProfile"); known && hasLocalProfile(file, appArmor.Type == corev1.AppArmorProfileTypeLocalhost, appArmor.LocalhostProfile) {
			name := *appArmor.LocalhostProfile
			if strings.TrimSpace(name) != name {
				file.Invalid(name, "must not be padded with whitespace")
			}
			file.NotEmpty(name)
			file.MaxLength(len(name), 4095)
		}
	}
}

func hasLocalProfile(at check.At, wanted bool, name *string) bool {
	if !wanted && name != nil {
		at.Invalid(*name, "can only be set when the type is Localhost")
	}
	return wanted && !at.RequireIf(name == nil, "must be set when the type is Localhost")
}

// annotatedProfile translates an annotation's value into a profile's type and file.
func annotatedProfile(value string) (profileType string, file *string) {
	if name, local := strings.CutPrefix(value, localhostPrefix); local {
		return "Localhost", &name
	}
	switch value {
	case "unconfined":
		return "Unconfined", nil
	case "runtime/default", "docker/default":
		return "RuntimeDefault", nil
	}
	return "", nil
}

func profileAnnotation(at check.At, key, value string, spec *corev1.PodSpec) {
	if key == seccompPodKey || strings.HasPrefix(key, seccompPrefix) {
		if profileType, file := annotatedProfile(value); profileType == "" {
			at.Field(key).Invalid(value, "must be a valid seccomp profile")
		} else if file != nil {
			at.Field(key).DescendingPath(*file)
		}
	}
	name, isAppArmor := strings.CutPrefix(key, appArmorPrefix)
	if !isAppArmor {
		return
	}
	found := false
	for c := range allContainers(spec) {
		found = found || c.Name == name
	}
	if !found {
		at.Key(key).Invalid(name, "container not found")
	}
	if profileType, _ := annotatedProfile(value); value != "" && (profileType == "" || value == "docker/default") {
		at.Key(key).Invalid(value, "invalid AppArmor profile name")
	}
}

// ValidateProfilesMatch requires a new pod's annotations and fields to name the same profiles.
func ValidateProfilesMatch(root check.At, pod *corev1.Pod) {
	(&subject{PodSpec: &pod.Spec, at: root.Field("spec")}).profilesMatch(pod.Annotations)
}

func (s *subject) profilesMatch(annotations map[string]string) {
	if len(annotations) == 0 {
		return
	}
	match := func(at check.At, key, fieldType string, fieldFile *string) {
		const detail = "must match the annotation "
		value, found := annotations[key]
		profileType, file := annotatedProfile(value)
		if !found || fieldType != "Localhost" && fieldType != "Unconfined" && fieldType != "RuntimeDefault" {
			return
		}
		if !at.Field("type").ForbidIf(profileType != fieldType, detail+key) {
			at.Field("localhostProfile").ForbidIf(file != nil && !ptr.Equal(file, fieldFile), detail+key)
		}
	}
	if s.SecurityContext != nil && s.SecurityContext.SeccompProfile != nil {
		p := s.SecurityContext.SeccompProfile
		match(s.at.Field("securityContext", "seccompProfile"), seccompPodKey, string(p.Type), p.LocalhostProfile)
	}
	for c := range allContainers(s.PodSpec) {
		if c.SecurityContext != nil && c.SecurityContext.SeccompProfile != nil {
			p := c.SecurityContext.SeccompProfile
			match(c.in(s.at).Field("securityContext", "seccompProfile"), seccompPrefix+c.Name, string(p.Type), p.LocalhostProfile)
		}
		if p := appArmorOf(s.PodSpec, c); p != nil && !isWindows(s.PodSpec) {
			match(c.in(s.at).Field("securityContext", "appArmorProfile"), appArmorPrefix+c.Name, string(p.Type), p.LocalhostProfile)
		}
	}
}

func isWindows(spec *corev1.PodSpec) bool { return spec.OS != nil && spec.OS.Name == corev1.Windows }

// appArmorOf returns the profile that fields give a container, if any.
func appArmorOf(spec *corev1.PodSpec, c container) *corev1.AppArmorProfile {
	if c.SecurityContext != nil && c.SecurityContext.AppArmorProfile != nil {
		return c.SecurityContext.AppArmorProfile
	}
	if spec.SecurityContext != nil {
		return spec.SecurityContext.AppArmorProfile
	}
	return nil
}

// AdoptAppArmorAnnotations copies a new pod's annotated profiles into its containers' fields.
func AdoptAppArmorAnnotations(pod *corev1.Pod) {
	if len(pod.Annotations) == 0 || isWindows(&pod.Spec) {
		return
	}
	for c := range allContainers(&pod.Spec) {
		profileType, file := annotatedProfile(pod.Annotations[appArmorPrefix+c.Name])
		if profileType == "" || c.SecurityContext != nil && c.SecurityContext.AppArmorProfile != nil {
			continue
		}
		profile := &corev1.AppArmorProfile{Type: corev1.AppArmorProfileType(profileType), LocalhostProfile: file}
		valid := len(check.Run(func(at check.At) { profiles(at, nil, profile) })) == 0
		if valid && !check.Equal(profile, appArmorOf(&pod.Spec, c)) {
			context := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
			context.AppArmorProfile = profile
			c.SecurityContext = &context
		}
	}
}
