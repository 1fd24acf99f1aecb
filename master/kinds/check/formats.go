package check

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	netutils "k8s.io/utils/net"
)

// The format checks report whether the value passed.

// DNSLabel requires an RFC 1123 label.
func (a At) DNSLabel(value string) bool {
	return IsDNSLabel(value) || a.Problems(value, validation.IsDNS1123Label(value))
}

// IsDNSLabel reports whether value is an RFC 1123 label. It spares the names
// that every pod has the cost of the library's regular expressions.
func IsDNSLabel(value string) bool {
	for i := range len(value) {
		if c := value[i]; (c < 'a' || c > 'z') && (c < '0' || c > '9') && (c != '-' || i == 0 || i == len(value)-1) {
			return false
		}
	}
	return value != "" && len(value) <= validation.DNS1123LabelMaxLength
}

// DNSSubdomain requires an RFC 1123 subdomain, the form of most object names.
func (a At) DNSSubdomain(value string) bool {
	return IsDNSLabel(value) || a.Problems(value, validation.IsDNS1123Subdomain(value))
}

// RequiredDNSLabel is DNSLabel, but reports an empty value as missing.
func (a At) RequiredDNSLabel(value string) bool { return a.NotEmpty(value) && a.DNSLabel(value) }

// RequiredDNSSubdomain is DNSSubdomain, but reports an empty value as missing.
func (a At) RequiredDNSSubdomain(value string) bool {
	return a.NotEmpty(value) && a.DNSSubdomain(value)
}

// OptionalDNSLabel is DNSLabel for a field that may be empty.
func (a At) OptionalDNSLabel(value string) bool { return value == "" || a.DNSLabel(value) }

// OptionalDNSSubdomain is DNSSubdomain for a field that may be empty.
func (a At) OptionalDNSSubdomain(value string) bool { return value == "" || a.DNSSubdomain(value) }

// QualifiedName requires the form of a label key.
func (a At) QualifiedName(value string) bool { return a.Problems(value, content.IsLabelKey(value)) }

// LabelValue requires the form of a label value.
func (a At) LabelValue(value string) bool { return a.Problems(value, content.IsLabelValue(value)) }

// PortName requires an IANA service name.
func (a At) PortName(value string) bool { return a.Problems(value, validation.IsValidPortName(value)) }

// DataKey requires a key of a ConfigMap or Secret.
func (a At) DataKey(value string) bool { return a.Problems(value, validation.IsConfigMapKey(value)) }

// PathSegment requires text that can stand for itself in a URL path.
func (a At) PathSegment(value string) bool {
	return a.Problems(value, content.IsPathSegmentName(value))
}

// RequiredPathSegment is PathSegment, but reports an empty value as missing.
func (a At) RequiredPathSegment(value string) bool { return a.NotEmpty(value) && a.PathSegment(value) }

// IP requires an address. As upstream does for its older fields, it lets
// ambiguous spellings pass; those get a warning.
func (a At) IP(value string) bool {
	errs := validation.IsValidIPForLegacyField(a.path, value, false, nil)
	a.Add(errs)
	return len(errs) == 0
}

// CIDR is IP for an address range.
func (a At) CIDR(value string) bool {
	errs := validation.IsValidCIDRForLegacyField(a.path, value, false, nil)
	a.Add(errs)
	return len(errs) == 0
}

// Protocol requires TCP, UDP or SCTP.
func (a At) Protocol(protocol corev1.Protocol) {
	OneOf(a, protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
}

// Labels checks a map of labels.
func (a At) Labels(labels map[string]string) { a.Add(metavalidation.ValidateLabels(labels, a.path)) }

// Annotations checks a map of annotations.
func (a At) Annotations(annotations map[string]string) {
	a.Add(apivalidation.ValidateAnnotations(annotations, a.path))
}

// Selector checks a label selector, which may be nil.
func (a At) Selector(selector *metav1.LabelSelector) {
	a.Add(metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, a.path))
}

// Conditions checks a list of standard conditions.
func (a At) Conditions(conditions []metav1.Condition) {
	a.Add(metavalidation.ValidateConditions(conditions, a.path))
}

// NoBacksteps refuses a file path with a ".." in it.
func (a At) NoBacksteps(value string) {
	if strings.Contains(value, "..") && slices.Contains(strings.Split(value, "/"), "..") {
		a.Invalid(value, "must not contain '..'")
	}
}

// DescendingPath requires a file path that stays below its starting directory.
func (a At) DescendingPath(value string) {
	if path.IsAbs(value) {
		a.Invalid(value, "must be a relative path")
	}
	a.NoBacksteps(value)
}

// VolumeFile requires the path of a file that the node writes into a volume.
// Names that start with ".." are kept for its atomic updates.
func (a At) VolumeFile(value string) {
	a.NotEmpty(value)
	a.DescendingPath(value)
	if strings.HasPrefix(value, "..") && !strings.HasPrefix(value, "../") {
		a.Invalid(value, "must not start with '..'")
	}
}

// DriverName requires the name of a storage or device driver.
func (a At) DriverName(value string) {
	a.NotEmpty(value)
	a.MaxLength(len(value), 63)
	a.Problems(value, validation.IsDNS1123Subdomain(strings.ToLower(value)))
}

// SignerName requires a domain followed by a path, as in example.com/my-signer.
func (a At) SignerName(value string) {
	if !a.NotEmpty(value) {
		return
	}
	domain, name, _ := strings.Cut(value, "/")
	if strings.Count(value, "/") != 1 {
		a.Invalid(value, "must be a fully qualified domain and path of the form 'example.com/signer-name'")
		return
	}
	a.MaxLength(len(domain), validation.DNS1123SubdomainMaxLength)
	for label := range strings.SplitSeq(domain, ".") {
		a.DNSLabel(label)
	}
	if !strings.Contains(domain, ".") {
		a.Invalid(domain, "should be a domain with at least two segments separated by dots")
	}
	for segment := range strings.SplitSeq(name, ".") {
		a.DNSSubdomain(segment)
	}
	// Room for a domain, then a namespace and an object name.
	a.MaxLength(len(value), 2*validation.DNS1123SubdomainMaxLength+validation.DNS1123LabelMaxLength+2)
}

// QualifiedFinalizer requires a domain on every finalizer that is not built in.
func (a At) QualifiedFinalizer(name string) {
	builtIn := name == string(corev1.FinalizerKubernetes) || name == metav1.FinalizerOrphanDependents ||
		name == metav1.FinalizerDeleteDependents
	if !builtIn && !strings.Contains(name, "/") {
		a.Invalid(name, "name is neither a standard finalizer name nor is it fully qualified")
	}
}

// TemplateMeta checks the metadata of a template that holds only labels and annotations.
func (a At) TemplateMeta(meta *metav1.ObjectMeta) {
	a.Field("annotations").Annotations(meta.Annotations)
	a.Field("labels").Labels(meta.Labels)
	for _, other := range []struct {
		name string
		set  bool
	}{
		{"name", meta.Name != ""}, {"generateName", meta.GenerateName != ""}, {"namespace", meta.Namespace != ""},
		{"selfLink", meta.SelfLink != ""}, {"uid", meta.UID != ""}, {"resourceVersion", meta.ResourceVersion != ""}, //nolint:staticcheck // a client can still send selfLink
		{"generation", meta.Generation != 0}, {"creationTimestamp", !meta.CreationTimestamp.IsZero()},
		{"deletionTimestamp", meta.DeletionTimestamp != nil}, {"deletionGracePeriodSeconds", meta.DeletionGracePeriodSeconds != nil},
		{"ownerReferences", meta.OwnerReferences != nil}, {"finalizers", meta.Finalizers != nil},
		{"managedFields", len(meta.ManagedFields) > 0},
	} {
		a.Field(other.name).ForbidIf(other.set, "cannot be set")
	}
}

// PrefixedAnnotations checks annotations whose keys must all have a domain.
func (a At) PrefixedAnnotations(annotations map[string]string) {
	a.Annotations(annotations)
	for key := range annotations {
		if !strings.Contains(key, "/") {
			a.Invalid(key, "must be a domain-prefixed key, such as example.com/name")
		}
	}
}

// RoutableIP requires an address to which a Service may send traffic.
func (a At) RoutableIP(value string) {
	if !a.IP(value) {
		return
	}
	switch ip := netutils.ParseIPSloppy(value); {
	case ip.IsUnspecified():
		a.Invalidf(value, "may not be unspecified (%s)", value)
	case ip.IsLoopback():
		a.Invalid(value, "may not be in the loopback range (127.0.0.0/8, ::1/128)")
	case ip.IsLinkLocalUnicast():
		a.Invalid(value, "may not be in the link-local range (169.254.0.0/16, fe80::/10)")
	case ip.IsLinkLocalMulticast():
		a.Invalid(value, "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)")
	}
}

// Hostname requires a DNS name that cannot be taken for an address.
func (a At) Hostname(value string) {
	a.DNSSubdomain(value)
	if netutils.ParseIPSloppy(value) != nil {
		a.Invalid(value, "must be a DNS name, not an IP address")
	}
}

// Optional applies a format check to a field that may be unset.
func Optional(at At, value *string, format func(At, string) bool) {
	if value != nil {
		format(at, *value)
	}
}

// JSONObject requires a JSON object.
func (a At) JSONObject(raw []byte) {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(raw, &object); len(raw) > 0 && err != nil {
		a.Invalid("<value omitted>", "must be a valid JSON object")
	} else {
		a.RequireIf(object == nil, "")
	}
}
