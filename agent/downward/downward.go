// Package downward answers a pod's questions about itself, for variables and files.
package downward

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubectl/pkg/util/fieldpath"
	"k8s.io/kubectl/pkg/util/resource"

	"skiff/internal/ranges"
)

// Field returns one of the pod's fields. Addresses come from its status.
func Field(pod *corev1.Pod, path string) (string, error) {
	switch path {
	case "metadata.labels":
		return lines(pod.Labels), nil
	case "metadata.annotations":
		return lines(pod.Annotations), nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "spec.nodeName":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return pod.Spec.ServiceAccountName, nil
	case "status.hostIP":
		return pod.Status.HostIP, nil
	case "status.hostIPs":
		var addresses []string
		for _, listed := range pod.Status.HostIPs {
			addresses = append(addresses, listed.IP)
		}
		return strings.Join(addresses, ","), nil
	case "status.podIP":
		return pod.Status.PodIP, nil
	case "status.podIPs":
		return ranges.OfPod(&pod.Status).String(), nil
	default:
		return fieldpath.ExtractFieldPathAsString(pod, path)
	}
}

func lines(values map[string]string) string {
	var all []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		all = append(all, fmt.Sprintf("%s=%q", key, values[key]))
	}
	return strings.Join(all, "\n")
}

// Resource returns a request or limit of the selected container, or else of the
// named one. With no limit of its own, that of the pod or the node applies.
func Resource(pod *corev1.Pod, containerName string, selector *corev1.ResourceFieldSelector, allocatable corev1.ResourceList) (string, error) {
	containerName = cmp.Or(selector.ContainerName, containerName)
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Name != containerName {
			continue
		}
		limits := allocatable.DeepCopy()
		for _, narrower := range []*corev1.ResourceRequirements{pod.Spec.Resources, &container.Resources} {
			if narrower != nil {
				for name, limit := range narrower.Limits {
					if !limit.IsZero() {
						limits[name] = limit
					}
				}
			}
		}
		container.Resources.Limits = limits
		return resource.ExtractContainerResourceValue(selector, &container)
	}
	return "", fmt.Errorf("container %s not found", containerName)
}
