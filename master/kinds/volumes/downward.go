package volumes

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/kinds/check"
)

var (
	// envFields and fileFields are the pod fields that a variable and a file can show.
	envFields = []string{"metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName",
		"status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"}
	fileFields = []string{"metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"}
	// otherFields are known to the downward API, but shown by neither.
	otherFields = []string{"spec.restartPolicy", "spec.schedulerName", "status.phase"}

	cpuDivisors  = []string{"1m", "1"}
	byteDivisors = []string{"1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"}
)

func downwardFile(at check.At, file *corev1.DownwardAPIVolumeFile) {
	at.Field("path").VolumeFile(file.Path)
	switch {
	case file.FieldRef != nil:
		fieldRef(at.Field("fieldRef"), file.FieldRef, fileFields)
		if file.ResourceFieldRef != nil {
			at.Invalid("resource", "fieldRef and resourceFieldRef can not be specified simultaneously")
		}
	case file.ResourceFieldRef != nil:
		if ref := at.Field("resourceFieldRef"); ref.Field("containerName").NotEmpty(file.ResourceFieldRef.ContainerName) {
			ValidateResourceRef(ref, file.ResourceFieldRef)
		} else {
			divisor(ref, file.ResourceFieldRef)
		}
	default:
		at.Required("one of fieldRef and resourceFieldRef is required")
	}
	fileMode(at.Field("mode"), file.Mode)
	fileOwner(at.Field("user"), file.User)
}

// ValidateEnvFieldRef checks a variable's reference to a field of its pod.
func ValidateEnvFieldRef(at check.At, ref *corev1.ObjectFieldSelector) { fieldRef(at, ref, envFields) }

func fieldRef(at check.At, ref *corev1.ObjectFieldSelector, supported []string) {
	path, name := at.Field("fieldPath"), ref.FieldPath
	if !at.Field("apiVersion").NotEmpty(ref.APIVersion) || !path.NotEmpty(name) {
		return
	}
	if name == "spec.host" { // the first name of nodeName
		name = "spec.nodeName"
	}
	collection, key, subscripted := strings.Cut(strings.TrimSuffix(name, "']"), "['")
	subscripted = subscripted && strings.HasSuffix(name, "']")
	switch {
	case ref.APIVersion != "v1":
		path.Invalidf(name, "pods have no version %s", ref.APIVersion)
	case subscripted && collection == "metadata.annotations":
		at.QualifiedName(strings.ToLower(key))
	case subscripted && collection == "metadata.labels":
		at.QualifiedName(key)
	case slices.Contains(envFields, name) || slices.Contains(fileFields, name) || slices.Contains(otherFields, name):
		check.OneOf(path, name, supported...)
	default:
		path.Invalid(name, "field label not supported: "+name)
	}
}

// ValidateResourceRef checks a reference to a container's request or limit.
func ValidateResourceRef(at check.At, ref *corev1.ResourceFieldSelector) {
	if !strings.HasPrefix(ref.Resource, "limits.hugepages-") && !strings.HasPrefix(ref.Resource, "requests.hugepages-") {
		check.RequiredOneOf(at.Field("resource"), ref.Resource, "limits.cpu", "limits.ephemeral-storage", "limits.memory",
			"requests.cpu", "requests.ephemeral-storage", "requests.memory")
	}
	divisor(at, ref)
}

func divisor(at check.At, ref *corev1.ResourceFieldSelector) {
	bound, name, _ := strings.Cut(ref.Resource, ".")
	amount := ref.Divisor // a copy, since String writes to it
	if amount.IsZero() || bound != "limits" && bound != "requests" {
		return
	}
	supported := byteDivisors
	if name == "cpu" {
		supported = cpuDivisors
	} else if name != "memory" && name != "ephemeral-storage" && !check.IsHugePages(corev1.ResourceName(name)) {
		return
	}
	if !slices.Contains(supported, amount.String()) {
		at.Field("divisor").Invalidf(amount.String(), "must be one of %s for %s", strings.Join(supported, ", "), name)
	}
}
