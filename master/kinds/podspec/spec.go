package podspec

import (
	"encoding/json"
	"iter"
	"math"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/volumes"
)

// The three lists that hold a pod's containers.
const (
	initContainers      = "initContainers"
	regularContainers   = "containers"
	ephemeralContainers = "ephemeralContainers"
)

// container is a container together with its place in the spec.
type container struct {
	*corev1.Container
	list  string
	index int
}

func (c container) in(spec check.At) check.At { return spec.Field(c.list).Index(c.index) }

func (c container) isSidecar() bool { return c.list == initContainers && IsSidecar(c.Container) }

// IsSidecar reports whether an init container runs for the life of its pod.
func IsSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// allContainers yields the regular, then the init, then the ephemeral containers.
func allContainers(spec *corev1.PodSpec) iter.Seq[container] {
	return func(yield func(container) bool) {
		for i := range spec.Containers {
			if !yield(container{&spec.Containers[i], regularContainers, i}) {
				return
			}
		}
		for i := range spec.InitContainers {
			if !yield(container{&spec.InitContainers[i], initContainers, i}) {
				return
			}
		}
		for i := range spec.EphemeralContainers {
			if !yield(container{(*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon), ephemeralContainers, i}) {
				return
			}
		}
	}
}

// subject is a spec being checked, with what its containers may refer to.
type subject struct {
	*corev1.PodSpec
	at      check.At
	isPod   bool
	volumes map[string]*corev1.VolumeSource
	claims  check.Seen[string]
}

// ValidatePod checks a pod's annotations and spec.
func ValidatePod(root check.At, pod *corev1.Pod) {
	ValidateAnnotations(root.Field("metadata", "annotations"), pod.Annotations, &pod.Spec)
	s := subject{PodSpec: &pod.Spec, at: root.Field("spec"), isPod: true}
	s.validate(pod.Name)
	for c := range allContainers(&pod.Spec) {
		if strings.TrimSpace(c.Image) != c.Image {
			c.in(s.at).Field("image").Invalid(c.Image, "must not have leading or trailing whitespace")
		}
	}
	if _, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; isMirror || pod.Spec.ServiceAccountName != "" {
		return
	}
	for i, volume := range pod.Spec.Volumes {
		for j := 0; volume.Projected != nil && j < len(volume.Projected.Sources); j++ {
			s.at.Field("volumes").Index(i).Field("projected", "sources").Index(j).Field("serviceAccountToken").
				ForbidIf(volume.Projected.Sources[j].ServiceAccountToken != nil, "must not be specified when serviceAccountName is not set")
		}
	}
}

// ValidateTemplate checks the template from which a controller makes pods.
func ValidateTemplate(at check.At, template *corev1.PodTemplateSpec) {
	at.Field("labels").Labels(template.Labels)
	at.Field("annotations").Annotations(template.Annotations)
	ValidateAnnotations(at.Field("annotations"), template.Annotations, &template.Spec)
	s := subject{PodSpec: &template.Spec, at: at.Field("spec")}
	s.validate("")
	s.profilesMatch(template.Annotations)
	s.at.Field(ephemeralContainers).ForbidIf(len(s.EphemeralContainers) > 0, "ephemeral containers not allowed in pod template")
}

func (s *subject) validate(podName string) {
	at := s.at
	s.volumes = volumes.Validate(at.Field("volumes"), s.Volumes, podName)
	s.resourceClaims()
	s.containers()
	s.podResources()
	s.security()
	s.scheduling()
	s.names()
	s.dns()
	check.RequiredOneOf(at.Field("restartPolicy"), s.RestartPolicy, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	check.OptionalBetween(at.Field("activeDeadlineSeconds"), s.ActiveDeadlineSeconds, 1, math.MaxInt32)
	for i, gate := range s.ReadinessGates {
		at.Field("readinessGates").Index(i).Field("conditionType").QualifiedName(string(gate.ConditionType))
	}
	if s.Overhead != nil {
		ValidateOverhead(at.Field("overhead"), s.Overhead)
	}
	if s.OS != nil {
		s.operatingSystem()
	}
}

func (s *subject) names() {
	s.at.Field("serviceAccountName").OptionalDNSSubdomain(s.ServiceAccountName)
	s.at.Field("nodeName").OptionalDNSSubdomain(s.NodeName)
	s.at.Field("priorityClassName").OptionalDNSSubdomain(s.PriorityClassName)
	s.at.Field("hostname").OptionalDNSLabel(s.Hostname)
	s.at.Field("subdomain").OptionalDNSLabel(s.Subdomain)
	if s.RuntimeClassName != nil {
		s.at.Field("runtimeClassName").DNSSubdomain(*s.RuntimeClassName)
	}
	if name := s.HostnameOverride; name != nil {
		at := s.at.Field("hostnameOverride")
		at.ForbidIf(ptr.Deref(s.SetHostnameAsFQDN, false), "may not be specified when setHostnameAsFQDN is true")
		at.ForbidIf(s.HostNetwork, "may not be specified when hostNetwork is true")
		at.MaxLength(len(*name), 64)
		at.DNSSubdomain(*name)
	}
}

func (s *subject) dns() {
	check.RequiredOneOf(s.at.Field("dnsPolicy"), s.DNSPolicy, corev1.DNSClusterFirstWithHostNet, corev1.DNSClusterFirst, corev1.DNSDefault, corev1.DNSNone)
	for i, alias := range s.HostAliases {
		at := s.at.Field("hostAliases").Index(i)
		at.Field("ip").IP(alias.IP)
		for j, name := range alias.Hostnames {
			at.Field("hostnames").Index(j).DNSSubdomain(name)
		}
	}
	at, config, onItsOwn := s.at.Field("dnsConfig"), s.DNSConfig, s.DNSPolicy == corev1.DNSNone
	if config == nil {
		at.RequireIf(onItsOwn, "must provide `dnsConfig` when `dnsPolicy` is None")
		return
	}
	servers, searches := at.Field("nameservers"), at.Field("searches")
	if servers.RequireIf(onItsOwn && len(config.Nameservers) == 0, "must provide at least one DNS nameserver when `dnsPolicy` is None") {
		return
	}
	if len(config.Nameservers) > 3 {
		servers.Invalid(config.Nameservers, "must not have more than 3 nameservers")
	}
	for i, server := range config.Nameservers {
		servers.Index(i).IP(server)
	}
	if len(config.Searches) > 32 || len(strings.Join(config.Searches, " ")) > 2048 {
		searches.Invalid(config.Searches, "must not have more than 32 search paths or 2048 characters")
	}
	for i, domain := range config.Searches {
		if domain != "." {
			searches.Index(i).Problems(domain, validation.IsDNS1123SubdomainWithUnderscore(strings.TrimSuffix(domain, ".")))
		}
	}
	for i, option := range config.Options {
		at.Field("options").Index(i).RequireIf(option.Name == "", "must have a name")
	}
}

func (s *subject) resourceClaims() {
	if len(s.ResourceClaims) > 0 {
		s.claims = check.Seen[string]{}
	}
	for i, claim := range s.ResourceClaims {
		at := s.at.Field("resourceClaims").Index(i)
		if name := at.Field("name"); name.NotEmpty(claim.Name) && s.claims.Once(name, claim.Name) {
			name.DNSLabel(claim.Name)
		}
		if (claim.ResourceClaimName == nil) == (claim.ResourceClaimTemplateName == nil) {
			at.Invalid(claim, "must specify exactly one of resourceClaimName and resourceClaimTemplateName")
		}
		if name := claim.ResourceClaimName; name != nil {
			at.Field("resourceClaimName").DNSSubdomain(*name)
		}
		if name := claim.ResourceClaimTemplateName; name != nil {
			at.Field("resourceClaimTemplateName").DNSSubdomain(*name)
		}
	}
}

// ValidateAnnotations checks the annotations that stand in for fields of a pod.
func ValidateAnnotations(at check.At, annotations map[string]string, spec *corev1.PodSpec) {
	for key, value := range annotations {
		switch {
		case key == corev1.MirrorPodAnnotationKey && spec.NodeName == "":
			at.Key(key).Invalid(value, "must set spec.nodeName if mirror pod annotation is set")
		case key == corev1.TolerationsAnnotationKey && value != "":
			var tolerations []corev1.Toleration
			if err := json.Unmarshal([]byte(value), &tolerations); err != nil {
				at.Invalid(key, err.Error())
			} else {
				ValidateTolerations(at.Field(key), tolerations)
			}
		case key == corev1.PodDeletionCost:
			_, err := strconv.ParseInt(value, 10, 32)
			if err != nil || value[0] == '+' || value[0] == '0' && value != "0" {
				at.Key(key).Invalid(value, "must be a 32bit integer")
			}
		default:
			profileAnnotation(at, key, value, spec)
		}
	}
}
