package podspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

// retiredNodeLabels maps each label that nodes no longer get to its successor.
var retiredNodeLabels = map[string]string{
	"beta.kubernetes.io/arch":                  corev1.LabelArchStable,
	"beta.kubernetes.io/os":                    corev1.LabelOSStable,
	"beta.kubernetes.io/instance-type":         corev1.LabelInstanceTypeStable,
	"failure-domain.beta.kubernetes.io/region": corev1.LabelTopologyRegion,
	"failure-domain.beta.kubernetes.io/zone":   corev1.LabelTopologyZone,
	"node-role.kubernetes.io/master":           "node-role.kubernetes.io/control-plane",
}

// WithCurrentLabels returns a copy of an affinity that names the successors of retired labels.
func WithCurrentLabels(affinity *corev1.VolumeNodeAffinity) *corev1.VolumeNodeAffinity {
	affinity = affinity.DeepCopy()
	for _, term := range ptr.Deref(affinity.Required, corev1.NodeSelector{}).NodeSelectorTerms {
		for i, requirement := range term.MatchExpressions {
			term.MatchExpressions[i].Key = cmp.Or(retiredNodeLabels[requirement.Key], requirement.Key)
		}
	}
	return affinity
}

// Advice collects warnings, each about one field.
type Advice []string

// Add warns about the field at path.
func (a *Advice) Add(path *field.Path, format string, args ...any) {
	*a = append(*a, path.String()+": "+fmt.Sprintf(format, args...))
}

// IP warns about an ambiguous spelling, if value is an address at all.
func (a *Advice) IP(path *field.Path, value string) {
	if netutils.ParseIPSloppy(value) != nil {
		*a = append(*a, validation.GetWarningsForIP(path, value)...)
	}
}

// CIDR warns about an ambiguous spelling of a valid range.
func (a *Advice) CIDR(path *field.Path, value string) {
	*a = append(*a, validation.GetWarningsForCIDR(path, strings.TrimSpace(value))...)
}

// NodeLabel warns about a label that is deprecated.
func (a *Advice) NodeLabel(path *field.Path, key string) {
	if successor, retired := retiredNodeLabels[key]; retired {
		a.Add(path, "%s is deprecated; use %q instead", key, successor)
	}
}

// NodeSelectorTerm warns about the deprecated labels in a term.
func (a *Advice) NodeSelectorTerm(path *field.Path, term corev1.NodeSelectorTerm) {
	for i, requirement := range term.MatchExpressions {
		a.NodeLabel(path.Child("matchExpressions").Index(i).Child("key"), requirement.Key)
	}
}

// Warnings points out what is valid but probably not meant. The path is the
// template's, or nil for a pod.
func Warnings(path *field.Path, annotations map[string]string, spec *corev1.PodSpec) []string {
	var advice Advice
	if len(annotations) > 0 {
		advice.annotations(path.Child("metadata", "annotations"), annotations, spec, path == nil)
	}
	path = path.Child("spec")
	advice.placement(path, spec)
	advice.volumes(path, spec.Volumes)
	advice.references(path, spec)
	advice.ports(path, spec)
	for c := range allContainers(spec) {
		advice.container(path.Child(c.list).Index(c.index), c.Container)
	}
	if grace := spec.TerminationGracePeriodSeconds; grace != nil && *grace < 0 {
		advice.Add(path.Child("terminationGracePeriodSeconds"), "a negative value is treated as 1")
	}
	return advice
}

func (a *Advice) annotations(path *field.Path, annotations map[string]string, spec *corev1.PodSpec, isPod bool) {
	replaced := func(key, successor string, unheeded bool) {
		if _, found := annotations[key]; found && unheeded {
			a.Add(path.Key(key), "deprecated; use the %q field instead", successor)
		}
	}
	replaced("scheduler.alpha.kubernetes.io/critical-pod", "priorityClassName", true)
	replaced("security.alpha.kubernetes.io/sysctls", "sysctls", true)
	replaced("security.alpha.kubernetes.io/unsafe-sysctls", "sysctls", true)
	replaced(seccompPodKey, "seccompProfile", spec.SecurityContext.SeccompProfile == nil)
	for c := range allContainers(spec) {
		replaced(seccompPrefix+c.Name, "seccompProfile", c.SecurityContext == nil || c.SecurityContext.SeccompProfile == nil)
		// A pod's annotation has by now been copied to its container.
		own := c.SecurityContext != nil && c.SecurityContext.AppArmorProfile != nil
		replaced(appArmorPrefix+c.Name, "appArmorProfile", isPod && own || appArmorOf(spec, c) == nil)
	}
}

func (a *Advice) placement(path *field.Path, spec *corev1.PodSpec) {
	const matchesNothing = "a null labelSelector results in matching no pod"
	if len(spec.NodeSelector) > 0 {
		for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
			a.NodeLabel(path.Child("nodeSelector").Key(key), key)
		}
	}
	for i, constraint := range spec.TopologySpreadConstraints {
		path := path.Child("topologySpreadConstraints").Index(i)
		a.NodeLabel(path.Child("topologyKey"), constraint.TopologyKey)
		if constraint.LabelSelector == nil {
			a.Add(path.Child("labelSelector"), matchesNothing)
		}
	}
	for _, term := range affinityTerms(spec.Affinity) {
		if term.LabelSelector == nil {
			a.Add(path.Child("affinity", term.path, "labelSelector"), matchesNothing)
		}
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return
	}
	path = path.Child("affinity", "nodeAffinity")
	for i, term := range requiredTerms(*spec.Affinity) {
		a.NodeSelectorTerm(path.Child(required, "nodeSelectorTerms").Index(i), term)
	}
	for i, term := range spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		path := path.Child(preferred).Index(i).Child("preference")
		a.NodeSelectorTerm(path, term.Preference)
		for j, requirement := range term.Preference.MatchExpressions {
			for k, value := range requirement.Values {
				if len(validation.IsValidLabelValue(value)) > 0 {
					a.Add(path.Child("matchExpressions").Index(j).Child("values").Index(k), "%q is not a valid label value, so no node matches it", value)
				}
			}
		}
	}
}

// RetiredDriver warns if name is set, as a volume source that Kubernetes has dropped.
func (a *Advice) RetiredDriver(path *field.Path, name string, set bool) {
	if set {
		a.Add(path.Child(name), "this volume type is deprecated and no longer works")
	}
}

func (a *Advice) volumes(spec *field.Path, volumes []corev1.Volume) {
	for i := range volumes {
		v, path := &volumes[i], spec.Child("volumes").Index(i)
		a.RetiredDriver(path, "photonPersistentDisk", v.PhotonPersistentDisk != nil)
		a.RetiredDriver(path, "gitRepo", v.GitRepo != nil)
		a.RetiredDriver(path, "scaleIO", v.ScaleIO != nil)
		a.RetiredDriver(path, "flocker", v.Flocker != nil)
		a.RetiredDriver(path, "storageOS", v.StorageOS != nil)
		a.RetiredDriver(path, "quobyte", v.Quobyte != nil)
		a.RetiredDriver(path, "glusterfs", v.Glusterfs != nil)
		a.RetiredDriver(path, "cephfs", v.CephFS != nil)
		a.RetiredDriver(path, "rbd", v.RBD != nil)
		a.files(path, &v.VolumeSource)
		if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
			a.Claim(path.Child("ephemeral", "volumeClaimTemplate", "spec"), &v.Ephemeral.VolumeClaimTemplate.Spec)
		}
	}
}

// files warns about a volume in which one file would hide another.
func (a *Advice) files(path *field.Path, v *corev1.VolumeSource) {
	files := make([]string, 0, 4)
	keys := func(items []corev1.KeyToPath) {
		for _, item := range items {
			files = append(files, item.Path)
		}
	}
	downward := func(items []corev1.DownwardAPIVolumeFile) {
		for _, item := range items {
			files = append(files, item.Path)
		}
	}
	switch {
	case v.ConfigMap != nil:
		keys(v.ConfigMap.Items)
	case v.Secret != nil:
		keys(v.Secret.Items)
	case v.DownwardAPI != nil:
		downward(v.DownwardAPI.Items)
	case v.Projected != nil:
		for i, source := range v.Projected.Sources {
			switch {
			case source.ConfigMap != nil:
				keys(source.ConfigMap.Items)
			case source.Secret != nil:
				keys(source.Secret.Items)
			case source.DownwardAPI != nil:
				downward(source.DownwardAPI.Items)
			case source.ServiceAccountToken != nil:
				files = append(files, source.ServiceAccountToken.Path)
			case source == corev1.VolumeProjection{}:
				a.Add(path.Child("projected", "sources").Index(i), "names no source")
			}
		}
	}
	for i := range files {
		files[i] += "/" // so that a directory sorts just before what is in it
	}
	slices.Sort(files)
	for i := 1; i < len(files); i++ {
		if strings.HasPrefix(files[i], files[i-1]) {
			a.Add(path, "overlapping paths: %q with %q", strings.TrimSuffix(files[i], "/"), strings.TrimSuffix(files[i-1], "/"))
		}
	}
}

// Claim warns about a claim's sizes.
func (a *Advice) Claim(spec *field.Path, claim *corev1.PersistentVolumeClaimSpec) {
	a.WholeBytes(spec.Child("resources", "requests"), claim.Resources.Requests, corev1.ResourceStorage)
	a.WholeBytes(spec.Child("resources", "limits"), claim.Resources.Limits, corev1.ResourceStorage)
}

// WholeBytes warns about a size such as 100m, which was surely meant as 100M.
func (a *Advice) WholeBytes(path *field.Path, list corev1.ResourceList, names ...corev1.ResourceName) {
	for _, name := range names {
		if size, found := list[name]; found && size.MilliValue()%1000 != 0 {
			a.Add(path.Key(string(name)), "fractional byte value %q is invalid, must be an integer", size.String())
		}
	}
}

func (a *Advice) references(path *field.Path, spec *corev1.PodSpec) {
	addresses, secrets := check.Seen[string]{}, check.Seen[string]{}
	for i, alias := range spec.HostAliases {
		path := path.Child("hostAliases").Index(i).Child("ip")
		if !addresses.Add(alias.IP) {
			a.Add(path, "duplicate ip %q", alias.IP)
		}
		a.IP(path, alias.IP)
	}
	for i, secret := range spec.ImagePullSecrets {
		path := path.Child("imagePullSecrets").Index(i).Child("name")
		if !secrets.Add(secret.Name) {
			a.Add(path, "duplicate name %q", secret.Name)
		}
		if secret.Name == "" {
			a.Add(path, "the name is empty")
		}
	}
	for i := 0; spec.DNSConfig != nil && i < len(spec.DNSConfig.Nameservers); i++ {
		a.IP(path.Child("dnsConfig", "nameservers").Index(i), spec.DNSConfig.Nameservers[i])
	}
}

func (a *Advice) container(path *field.Path, c *corev1.Container) {
	a.WholeBytes(path.Child("resources", "limits"), c.Resources.Limits, corev1.ResourceMemory, corev1.ResourceEphemeralStorage)
	a.WholeBytes(path.Child("resources", "requests"), c.Resources.Requests, corev1.ResourceMemory, corev1.ResourceEphemeralStorage)
	defined := check.Seen[string]{}
	for i, variable := range c.Env {
		if !defined.Add(variable.Name) && !strings.Contains(variable.Value, "$("+variable.Name+")") {
			a.Add(path.Child("env").Index(i), "hides previous definition of %q, which may be dropped when using apply", variable.Name)
		}
	}
}

func (a *Advice) ports(spec *field.Path, pod *corev1.PodSpec) {
	type socket struct {
		number   int32
		protocol corev1.Protocol
		hostIP   string
		hostPort int32
	}
	sockets, names, published := check.Seen[socket]{}, check.Seen[string]{}, map[socket]bool{}
	for c := range allContainers(pod) {
		for i, port := range c.Ports {
			path := spec.Child(c.list).Index(c.index).Child("ports").Index(i)
			if port.HostIP != "" && port.HostPort == 0 {
				a.Add(path, "hostIP has no effect without hostPort")
			}
			if !sockets.Add(socket{port.ContainerPort, port.Protocol, port.HostIP, port.HostPort}) {
				a.Add(path, "duplicate port definition")
			}
			if onHost, found := published[socket{number: port.ContainerPort, protocol: port.Protocol}]; found && onHost != (port.HostPort != 0) {
				a.Add(path, "overlapping port definition: only one of them has a hostPort")
			}
			published[socket{number: port.ContainerPort, protocol: port.Protocol}] = port.HostPort != 0
			if port.Name != "" && !names.Add(port.Name) {
				a.Add(path, "duplicate port name %q; Services and probes that use it reach the first", port.Name)
			}
		}
	}
}
